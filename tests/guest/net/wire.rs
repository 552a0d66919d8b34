//! A loopback device written against the public API. A test may filter or inject its frames.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use gobare::net::smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use gobare::net::smoltcp::time::Instant;
use gobare::net::smoltcp::wire::{
    EthernetAddress, HardwareAddress, IpProtocol, Ipv4Packet, Ipv4Repr,
};
use gobare::net::{self, Address, Config, Ipv4Addr};
use gobare::sync::Mutex;

pub const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// On the same network, but it sends only the frames that a test injects.
pub const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
pub const MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);
const MAX_FRAME: usize = 1514;

/// Turns a frame that was sent into those that arrive.
type Filter = Box<dyn FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send>;

pub struct State {
    frames: VecDeque<Vec<u8>>,
    filter: Option<Filter>,
    /// How many more frames it will take.
    pub room: usize,
    pub polls: usize,
    /// It arrives whenever nothing else does.
    flood: Option<Vec<u8>>,
    /// How many frames it has delivered.
    pub received: usize,
    /// Buffers for frames, from [`preallocate`].
    spares: Vec<Vec<u8>>,
}

pub static WIRE: Mutex<State> = Mutex::new(State {
    frames: VecDeque::new(),
    filter: None,
    room: usize::MAX,
    polls: 0,
    flood: None,
    received: 0,
    spares: Vec::new(),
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

pub fn set_flood(frame: Option<Vec<u8>>) {
    WIRE.lock().flood = frame;
    net::notify();
}

/// Lets it carry frames without allocating, if there is no filter.
pub fn preallocate() {
    const FRAMES: usize = 100;
    let mut wire = WIRE.lock();
    wire.frames.reserve(FRAMES);
    wire.spares = (0..FRAMES).map(|_| Vec::with_capacity(MAX_FRAME)).collect();
}

/// A bare IP packet with a datagram from [`OTHER`].
pub fn datagram(port: u16, payload: &[u8]) -> Vec<u8> {
    // A checksum of 0 means none.
    let header = [9, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    let mut packet = [&[0; 20], header.as_flattened(), payload].concat();
    let ip = Ipv4Repr {
        src_addr: OTHER,
        dst_addr: OWN,
        next_header: IpProtocol::Udp,
        payload_len: packet.len() - 20,
        hop_limit: 64,
    };
    ip.emit(
        &mut Ipv4Packet::new_unchecked(&mut packet),
        &Default::default(),
    );
    packet
}

/// A bare IP packet with a SYN from [`OTHER`], whose checksums are wrong.
pub fn bad_syn(port: u16) -> Vec<u8> {
    let mut packet = datagram(port, &[0; 12]);
    (packet[9], packet[32], packet[33]) = (IpProtocol::Tcp.into(), 5 << 4, 2);
    packet
}

pub struct Received(Vec<u8>);
pub struct Room;

impl Device for Wire {
    type RxToken<'a> = Received;
    type TxToken<'a> = Room;

    fn receive(&mut self, now: Instant) -> Option<(Received, Room)> {
        let room = self.transmit(now)?;
        let wire = &mut *WIRE.lock();
        let frame = wire.frames.pop_front().or_else(|| {
            let (flood, mut frame) = (wire.flood.as_ref()?, wire.spares.pop().unwrap_or_default());
            frame.clone_from(flood);
            Some(frame)
        })?;
        wire.received += 1;
        Some((Received(frame), room))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room> {
        let mut wire = WIRE.lock();
        wire.polls += 1;
        (wire.room > 0).then_some(Room)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = self.0;
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        let spares = &mut WIRE.lock().spares;
        if spares.len() < spares.capacity() {
            spares.push(mem::take(&mut self.0));
        }
    }
}

impl phy::TxToken for Room {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut frame = WIRE.lock().spares.pop().unwrap_or_default();
        frame.clear();
        frame.resize(len, 0);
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
