//! TCP and UDP over IPv4, shaped like `std::net`. A call that must wait parks only its goroutine.
//!
//! ```no_run
//! # #![no_std]
//! # #![no_main]
//! use gobare::{go, net::{self, TcpListener}};
//!
//! #[gobare::main]
//! fn main() -> net::Result<()> {
//!     let listener = TcpListener::bind("0.0.0.0:7")?;
//!     loop {
//!         let (stream, _) = listener.accept()?;
//!         go(move || -> net::Result<()> {
//!             let mut buffer = [0; 512];
//!             while let count @ 1.. = stream.read(&mut buffer)? {
//!                 stream.write_all(&buffer[..count])?;
//!             }
//!             Ok(())
//!         });
//!     }
//! }
//! ```
//!
//! The first socket starts the network on the machine's virtio card. Call [`start`] before that for
//! other settings, or [`start_on`] for another card.
//!
//! While a goroutine above [`Priority::Normal`](crate::Priority::Normal) waits in a call, its socket's
//! frames and retransmissions are handled at its priority. All other traffic is Normal work. Finding
//! and handling those frames is limited to about 200 µs of each millisecond for each such priority, so no
//! peer can take a core by flooding.
#![forbid(unsafe_code)]

mod address;
mod budget;
mod config;
mod entropy;
mod error;
mod listener;
mod poller;
mod stack;
mod stream;
mod udp;
mod wait;
mod waiters;

pub use core::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use core::time::Duration;

pub use address::ToSocketAddr;
pub use config::{Address, Config};
pub use error::{Error, Result};
pub use listener::TcpListener;
pub use poller::notify;
pub use smoltcp;
use smoltcp::phy::Device;
use smoltcp::wire::HardwareAddress;
use stack::{Link, Stack};
pub use stack::{Stats, stats};
pub use stream::{Shutdown, TcpStream};
pub use udp::UdpSocket;

use crate::drivers::virtio;
use crate::sync::{Mutex, MutexGuard, OnceLock};

static STACK: OnceLock<Mutex<Stack>> = OnceLock::new();

/// Starts the network on the machine's first virtio card. It does not wait for an address.
pub fn start(config: Config) -> Result<()> {
    launch(config, |seed| {
        let card = virtio::NetCard::open_with(notify).map_err(|error| match error {
            virtio::Error::NoDevice => Error::NoDevice,
            virtio::Error::Unusable(cause) => Error::Device(cause),
        })?;
        let address = card.mac_address();
        Link::new(card, address.into(), seed)
    })
}

/// Starts the network on any smoltcp device, whose driver calls [`notify`] when a frame arrives.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::net::smoltcp::{phy::{Loopback, Medium}, wire::HardwareAddress};
/// use gobare::net::{self, Config, TcpListener, TcpStream};
///
/// # #[gobare::main]
/// # fn main() -> net::Result<()> {
/// let config = Config::new().address("127.0.0.1/8".parse()?);
/// net::start_on(Loopback::new(Medium::Ip), HardwareAddress::Ip, config)?;
///
/// let listener = TcpListener::bind("127.0.0.1:80")?;
/// TcpStream::connect("127.0.0.1:80")?.write_all(b"hello")?;
/// let mut greeting = [0; 5];
/// listener.accept()?.0.read_exact(&mut greeting)?;
/// assert_eq!(&greeting, b"hello");
/// # Ok(())
/// # }
/// ```
pub fn start_on(
    device: impl Device + Send + 'static,
    address: impl Into<HardwareAddress>,
    config: Config,
) -> Result<()> {
    launch(config, |seed| Link::new(device, address.into(), seed))
}

/// The machine's address. With DHCP this waits for a lease, for at most `timeout` if there is one.
pub fn address(timeout: Option<Duration>) -> Result<Address> {
    stack::wait_for_address(start_if_needed()?, wait::deadline(timeout))
}

fn launch(config: Config, open: impl FnOnce(u64) -> Result<Link>) -> Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    if STACK.get().is_some() {
        return Err(Error::AlreadyStarted);
    }
    let config = config.resolve()?;
    let mut random = entropy::Random::new();
    let stack = Stack::new(open(random.next())?, &config, random)?;
    poller::start()?;
    STACK.get_or_init(|| Mutex::new(stack));
    Ok(())
}

/// The stack, after starting it if nothing has.
fn start_if_needed() -> Result<&'static Mutex<Stack>> {
    match STACK.get().map_or_else(|| start(Config::new()), |_| Ok(())) {
        Ok(()) | Err(Error::AlreadyStarted) => Ok(started()),
        Err(error) => Err(error),
    }
}

/// The stack. The caller has a socket or is a poller, so it has been started or is about to be.
fn started() -> &'static Mutex<Stack> {
    STACK.wait()
}

fn lock_started() -> MutexGuard<'static, Stack> {
    started().lock()
}
