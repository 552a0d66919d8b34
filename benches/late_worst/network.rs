//! Floods of frames on a pretend card.
//!
//! A parked reader has a poller of its own priority sort the flood. With a Highest reader the probe is
//! that poller's equal, and so waits for the frame in hand, as it would for any running equal. That
//! load has no listener, since a handshake's buffers take longer to allocate than the bound allows.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::irq::Interrupt;
use gobare::net::smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use gobare::net::smoltcp::time::Instant;
use gobare::net::smoltcp::wire::{HardwareAddress, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket};
use gobare::net::{self, Config, Error, Ipv4Addr, TcpListener, UdpSocket};
use gobare::time::{Duration, sleep};
use gobare::{Builder, Priority, platform, scope};

use crate::Load;

pub const LOADS: &[Load] = &[
    Load::Fixed("flood", || with_listener(|| flood(None))),
    Load::Fixed("flood_parked_higher", || {
        with_listener(|| flood(Some(Priority::Higher)))
    }),
    Load::Fixed("flood_parked_highest", || flood(Some(Priority::Highest))),
];

const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
const MTU: usize = 1500;

const CLOSED_PORT: u16 = 1;
const OPEN_PORT: u16 = 2;
const READERS_PORT: u16 = 3;
const PEER_PORTS: u16 = 100;

const BURSTS: u32 = 20;
/// More than the stack can set aside.
const BURST_FRAMES: usize = 400;
const BURST_PERIOD: Duration = Duration::from_millis(1);

/// How many frames the card holds.
static PENDING: AtomicUsize = AtomicUsize::new(0);

fn with_listener(load: fn()) {
    start();
    let _listener = TcpListener::bind((OWN, OPEN_PORT)).unwrap();
    load();
}

/// Floods every port but that of a reader, which is parked at `reader` if there is one.
fn flood(reader: Option<Priority>) {
    start();
    let line = Interrupt::claim(platform::find_device("arm,pl061").unwrap(), 0).unwrap();
    let interrupt = line.attach(net::notify);
    let _unread = UdpSocket::bind((OWN, OPEN_PORT)).unwrap();
    let socket = UdpSocket::bind((OWN, READERS_PORT)).unwrap();
    socket
        .set_read_timeout(Some(BURST_PERIOD * BURSTS))
        .unwrap();
    scope(|scope| {
        if let Some(priority) = reader {
            let read = || assert_eq!(socket.recv(&mut []), Err(Error::TimedOut));
            Builder::new()
                .priority(priority)
                .go_scoped(scope, read)
                .unwrap();
        }
        for _ in 0..BURSTS {
            PENDING.store(BURST_FRAMES, Relaxed);
            interrupt.raise();
            sleep(BURST_PERIOD);
        }
        PENDING.store(0, Relaxed);
    });
}

fn start() {
    let from =
        |peer_port| [CLOSED_PORT, OPEN_PORT].map(|port| [datagram(port), syn(peer_port, port)]);
    let card = Card {
        frames: (1..=PEER_PORTS).flat_map(from).flatten().collect(),
        sent: [0; MTU],
    };
    let config = Config::new().address("192.0.2.1/24".parse().unwrap());
    let started = net::start_on(card, HardwareAddress::Ip, config);
    assert!(matches!(started, Ok(()) | Err(Error::AlreadyStarted)));
}

fn datagram(port: u16) -> Vec<u8> {
    // A checksum of 0 means none.
    let header = [9, port, MTU as u16 - 20, 0].map(u16::to_be_bytes);
    packet(
        IpProtocol::Udp,
        &[header.as_flattened(), &[0; MTU - 28]].concat(),
    )
}

fn syn(peer_port: u16, port: u16) -> Vec<u8> {
    let mut segment = TcpPacket::new_unchecked([0; 20]);
    segment.set_src_port(peer_port);
    segment.set_dst_port(port);
    segment.set_header_len(20);
    segment.set_syn(true);
    segment.fill_checksum(&PEER.into(), &OWN.into());
    packet(IpProtocol::Tcp, segment.as_ref())
}

fn packet(next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; 20], payload].concat();
    let ip = Ipv4Repr {
        src_addr: PEER,
        dst_addr: OWN,
        next_header,
        payload_len: payload.len(),
        hop_limit: 64,
    };
    ip.emit(
        &mut Ipv4Packet::new_unchecked(&mut bytes),
        &Default::default(),
    );
    bytes
}

/// It receives its frames in turn, and what it sends is lost.
struct Card {
    frames: Vec<Vec<u8>>,
    sent: [u8; MTU],
}

struct Received<'a>(&'a [u8]);
struct Room<'a>(&'a mut [u8]);

impl Device for Card {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Room<'_>)> {
        let pending = PENDING.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
        let frame = &self.frames[pending.ok()? % self.frames.len()];
        Some((Received(frame), Room(&mut self.sent)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        Some(Room(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        fill(&mut self.0[..len])
    }
}
