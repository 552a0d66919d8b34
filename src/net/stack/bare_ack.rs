//! Bare ACK segments that are built here rather than by smoltcp: the reply to a FIN in TIME-WAIT,
//! and the one that `ack_tracker` injects.

use heapless::Vec;
use smoltcp::iface::SocketSet;
use smoltcp::phy::{ChecksumCapabilities, Medium};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, Ipv4Packet, Ipv4Repr, TCP_HEADER_LEN, TcpControl,
    TcpPacket, TcpRepr, TcpSeqNumber,
};

use super::link::RxFrame;

const PACKET_LEN: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;
type Frame = Vec<u8, { ETHERNET_HEADER_LEN + PACKET_LEN }>;

/// Acknowledges the frame if it is a valid FIN. It needs no connection state, since the FIN carries
/// both sequence numbers.
pub fn ack_fin(rx: &mut dyn RxFrame) -> Option<()> {
    let (mut link, mut ip, fin) = parse(rx).filter(|(.., tcp)| tcp.control == TcpControl::Fin)?;
    if let [to, from, ..] = link.as_chunks_mut::<6>().0 {
        core::mem::swap(to, from);
    }
    (ip.src_addr, ip.dst_addr, ip.hop_limit) = (ip.dst_addr, ip.src_addr, 64);
    let ack = TcpRepr {
        src_port: fin.dst_port,
        dst_port: fin.src_port,
        seq_number: fin.ack_number?,
        ack_number: Some(fin.seq_number + fin.segment_len()),
        window_len: 0,
        ..fin
    };
    let frame = emit(link, ip, ack)?;
    rx.reply(&frame);
    Some(())
}

/// Delivers only the frame's acknowledgement, as a bare ACK with the sequence number `seq`.
#[cold]
pub fn deliver_at(rx: &mut dyn RxFrame, seq: TcpSeqNumber, set: &mut SocketSet) -> Option<()> {
    let (link, ip, tcp) = parse(rx)?;
    let frame = emit(
        link,
        ip,
        TcpRepr {
            seq_number: seq,
            ..tcp
        },
    )?;
    rx.deliver_bytes(&frame, set);
    Some(())
}

/// The frame's link, IP and TCP headers, if its checksums are right.
fn parse(rx: &dyn RxFrame) -> Option<(Frame, Ipv4Repr, TcpRepr<'_>)> {
    let device = rx.capabilities();
    let link_len = if device.medium == Medium::Ethernet {
        ETHERNET_HEADER_LEN
    } else {
        0
    };
    let (link, packet) = rx.bytes().split_at_checked(link_len)?;
    let packet = Ipv4Packet::new_checked(packet).ok()?;
    let ip = Ipv4Repr::parse(&packet, &device.checksum).ok()?;
    let segment = TcpPacket::new_checked(packet.payload()).ok()?;
    let tcp = TcpRepr::parse(
        &segment,
        &ip.src_addr.into(),
        &ip.dst_addr.into(),
        &device.checksum,
    );
    Some((Frame::from_slice(link).ok()?, ip, tcp.ok()?))
}

/// Appends an IP header and a bare ACK (no other flags, options or data) to a link header.
fn emit(mut frame: Frame, ip: Ipv4Repr, tcp: TcpRepr) -> Option<Frame> {
    let tcp = TcpRepr {
        control: TcpControl::None,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
        ..tcp
    };
    let (ip, checksums) = (
        Ipv4Repr {
            payload_len: TCP_HEADER_LEN,
            ..ip
        },
        ChecksumCapabilities::default(),
    );
    let mut packet = [0; PACKET_LEN];
    ip.emit(&mut Ipv4Packet::new_unchecked(&mut packet), &checksums);
    let mut segment = TcpPacket::new_unchecked(&mut packet[IPV4_HEADER_LEN..]);
    tcp.emit(
        &mut segment,
        &ip.src_addr.into(),
        &ip.dst_addr.into(),
        &checksums,
    );
    frame.extend_from_slice(&packet).ok().map(|()| frame)
}
