//! Connections in TIME-WAIT. smoltcp would keep their buffers, so that a server which closes first
//! would soon reach its limit. All that is needed is the flow, to acknowledge a repeated FIN and to
//! ignore stragglers.

use alloc::collections::BTreeSet;
use core::mem;

use smoltcp::phy::Medium;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN, Ipv4Packet, Ipv4Repr,
    TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr,
};

use super::frame::Flow;
use super::link::Arrival;

/// A flow is remembered for one generation or two.
const GENERATION: Duration = Duration::from_secs(10);
const MOST_IN_A_GENERATION: usize = 4096;

#[derive(Default)]
pub struct TimeWait {
    young: BTreeSet<Flow>,
    old: BTreeSet<Flow>,
    pub next: Option<Instant>,
}

impl TimeWait {
    pub fn add(&mut self, flow: Flow, now: Instant) {
        if self.young.len() == MOST_IN_A_GENERATION {
            self.age(now);
        }
        self.young.insert(flow);
        self.next.get_or_insert(now + GENERATION);
    }

    pub fn has(&self, flow: Flow) -> bool {
        self.young.contains(&flow) || self.old.contains(&flow)
    }

    pub fn age(&mut self, now: Instant) {
        self.old = mem::take(&mut self.young);
        self.next = (!self.old.is_empty()).then_some(now + GENERATION);
    }
}

/// Acknowledges the segment if it is a sound FIN. The numbers to use are in the segment itself.
pub fn acknowledge_fin(arrival: &mut dyn Arrival) -> Option<()> {
    let checksums = arrival.capabilities().checksum.clone();
    let is_ethernet = arrival.capabilities().medium == Medium::Ethernet;
    let ip_start = if is_ethernet { ETHERNET_HEADER_LEN } else { 0 };
    let packet = Ipv4Packet::new_checked(&arrival.bytes()[ip_start..]).ok()?;
    let ip = Ipv4Repr::parse(&packet, &checksums).ok()?;
    let (peer, own) = (ip.src_addr.into(), ip.dst_addr.into());
    let segment = TcpPacket::new_checked(packet.payload()).ok()?;
    let fin = TcpRepr::parse(&segment, &peer, &own, &checksums).ok()?;
    if fin.control != TcpControl::Fin {
        return None;
    }
    let ack = TcpRepr {
        src_port: fin.dst_port,
        dst_port: fin.src_port,
        control: TcpControl::None,
        seq_number: fin.ack_number?,
        ack_number: Some(fin.seq_number + fin.segment_len()),
        window_len: 0,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    };
    let ip = Ipv4Repr {
        src_addr: ip.dst_addr,
        dst_addr: ip.src_addr,
        payload_len: TCP_HEADER_LEN,
        hop_limit: 64,
        ..ip
    };
    let tcp_start = ip_start + IPV4_HEADER_LEN;
    arrival.answer(tcp_start + TCP_HEADER_LEN, &mut |asked, answer| {
        if is_ethernet {
            let asked = EthernetFrame::new_unchecked(asked);
            let mut answer = EthernetFrame::new_unchecked(&mut *answer);
            answer.set_dst_addr(asked.src_addr());
            answer.set_src_addr(asked.dst_addr());
            answer.set_ethertype(EthernetProtocol::Ipv4);
        }
        ip.emit(
            &mut Ipv4Packet::new_unchecked(&mut answer[ip_start..]),
            &checksums,
        );
        ack.emit(
            &mut TcpPacket::new_unchecked(&mut answer[tcp_start..]),
            &own,
            &peer,
            &checksums,
        );
    });
    Some(())
}
