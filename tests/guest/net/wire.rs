//! A device from outside the crate: what it sends comes back, unless the test interferes.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;

use gobare::net::smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use gobare::net::smoltcp::time::Instant;
use gobare::net::smoltcp::wire::{EthernetAddress, HardwareAddress};
use gobare::net::{self, Address, Config, Ipv4Addr};
use gobare::sync::Mutex;

pub const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// On the same network, but only the test speaks for it.
pub const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
pub const MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);

/// Turns a frame that was sent into those that arrive.
type Meddler = Box<dyn FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send>;

pub struct State {
    frames: VecDeque<Vec<u8>>,
    meddler: Option<Meddler>,
    /// How many more frames it will take.
    pub room: usize,
    pub polls: usize,
}

pub static WIRE: Mutex<State> = Mutex::new(State {
    frames: VecDeque::new(),
    meddler: None,
    room: usize::MAX,
    polls: 0,
});

pub struct Wire(pub Medium);

/// Starts the network on Ethernet.
pub fn start() {
    start_with(Config::new());
}

pub fn start_with(config: Config) {
    net::start_on(Wire(Medium::Ethernet), MAC, config.address(address())).unwrap();
}

/// Starts the network on bare IP, where a test can speak for a peer without ARP.
pub fn start_on_ip() {
    let config = Config::new().address(address());
    net::start_on(Wire(Medium::Ip), HardwareAddress::Ip, config).unwrap();
}

pub fn address() -> Address {
    Address {
        ip: OWN,
        prefix_len: 24,
        gateway: None,
    }
}

pub fn meddle<F: IntoIterator<Item = Vec<u8>>>(
    mut meddler: impl FnMut(Vec<u8>) -> F + Send + 'static,
) {
    WIRE.lock().meddler = Some(Box::new(move |frame| Vec::from_iter(meddler(frame))));
}

pub fn inject(frame: Vec<u8>) {
    WIRE.lock().frames.push_back(frame);
    net::notify();
}

pub fn set_room(frames: usize) {
    WIRE.lock().room = frames;
    net::notify();
}

pub struct Received(Vec<u8>);
pub struct Room;

impl Device for Wire {
    type RxToken<'a> = Received;
    type TxToken<'a> = Room;

    fn receive(&mut self, now: Instant) -> Option<(Received, Room)> {
        let room = self.transmit(now)?;
        Some((Received(WIRE.lock().frames.pop_front()?), room))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room> {
        let mut wire = WIRE.lock();
        wire.polls += 1;
        (wire.room > 0).then_some(Room)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = self.0;
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Room {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut frame = vec![0; len];
        let outcome = fill(&mut frame);
        let wire = &mut *WIRE.lock();
        wire.room = wire.room.saturating_sub(1);
        match &mut wire.meddler {
            Some(meddler) => wire.frames.extend(meddler(frame)),
            None => wire.frames.push_back(frame),
        }
        outcome
    }
}
