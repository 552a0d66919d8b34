//! A loopback device written against the public API. A test may filter or inject its frames.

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
/// On the same network, but it sends only the frames that a test injects.
pub const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
pub const MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);

/// Turns a frame that was sent into those that arrive.
type Filter = Box<dyn FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send>;

pub struct State {
    frames: VecDeque<Vec<u8>>,
    filter: Option<Filter>,
    /// How many more frames it will take.
    pub room: usize,
    pub polls: usize,
}

pub static WIRE: Mutex<State> = Mutex::new(State {
    frames: VecDeque::new(),
    filter: None,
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

/// Starts the network on bare IP, where a test can inject a peer's packets without ARP.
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

pub fn set_filter<F: IntoIterator<Item = Vec<u8>>>(
    mut filter: impl FnMut(Vec<u8>) -> F + Send + 'static,
) {
    WIRE.lock().filter = Some(Box::new(move |frame| Vec::from_iter(filter(frame))));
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
        match &mut wire.filter {
            Some(filter) => wire.frames.extend(filter(frame)),
            None => wire.frames.push_back(frame),
        }
        outcome
    }
}
