//! Parses just enough of a frame to find its socket. smoltcp validates the rest.

use core::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::Medium;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket, TcpSeqNumber, UdpPacket,
};

/// A peer's address and port, and a local port: one word, so that tables compare it quickly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow(u64);

impl Flow {
    pub const MIN: Self = Self(0);

    pub fn new(local_port: u16, peer: SocketAddrV4) -> Self {
        let ports = u64::from(peer.port()) << 16 | u64::from(local_port);
        Self(u64::from(peer.ip().to_bits()) << 32 | ports)
    }

    pub fn local_port(self) -> u16 {
        self.0 as u16
    }

    pub fn peer(self) -> SocketAddrV4 {
        SocketAddrV4::new(
            Ipv4Addr::from_bits((self.0 >> 32) as u32),
            (self.0 >> 16) as u16,
        )
    }
}

pub struct Segment {
    pub flow: Flow,
    pub to: Ipv4Addr,
    pub seq: TcpSeqNumber,
    pub ack: Option<TcpSeqNumber>,
    /// Whether it is an initial SYN: one without ACK or RST.
    pub is_syn: bool,
    pub is_rst: bool,
}

pub enum Kind {
    Tcp(Segment),
    Udp(Flow),
    Arp,
    Other,
}

impl Kind {
    #[inline]
    pub fn of(frame: &[u8], medium: Medium) -> Self {
        let kind = || {
            if medium != Medium::Ethernet {
                return Self::of_packet(frame);
            }
            let frame = EthernetFrame::new_checked(frame).ok()?;
            match frame.ethertype() {
                EthernetProtocol::Ipv4 => Self::of_packet(frame.payload()),
                EthernetProtocol::Arp => Some(Self::Arp),
                _ => None,
            }
        };
        kind().unwrap_or(Self::Other)
    }

    fn of_packet(packet: &[u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_checked(packet).ok()?;
        let flow = |from, to| Flow::new(to, SocketAddrV4::new(ip.src_addr(), from));
        match ip.next_header() {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                Some(Self::Tcp(Segment {
                    flow: flow(tcp.src_port(), tcp.dst_port()),
                    to: ip.dst_addr(),
                    seq: tcp.seq_number(),
                    ack: tcp.ack().then(|| tcp.ack_number()),
                    is_syn: tcp.syn() && !tcp.ack() && !tcp.rst(),
                    is_rst: tcp.rst(),
                }))
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                Some(Self::Udp(flow(udp.src_port(), udp.dst_port())))
            }
            _ => None,
        }
    }
}
