//! Peers that stall, or send duplicate or malformed segments. The test writes their segments.

use alloc::vec;
use alloc::vec::Vec;

use gobare::chan::{self, Receiver};
use gobare::net::smoltcp::phy::ChecksumCapabilities;
use gobare::net::smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, TcpSeqNumber};
use gobare::net::{self, Error, TcpListener, TcpStream};
use gobare::time::{Duration, sleep};

use super::wire::{self, OTHER, OWN};
use super::{assert_carries, listen, noise, pair};
use crate::support::{Rng, ms};

const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Header {
    flags: u8,
    seq: i32,
    ack: i32,
}

/// Starts the network, and gives the headers of what it sends to [`OTHER`].
fn start() -> Receiver<Header> {
    wire::start_on_ip();
    let (sent, headers) = chan::unbounded();
    wire::set_filter(move |frame| {
        let ip = Ipv4Packet::new_checked(&frame[..]).unwrap();
        if ip.dst_addr() == OTHER && ip.next_header() == IpProtocol::Tcp {
            let tcp = TcpPacket::new_checked(ip.payload()).unwrap();
            assert!(ip.verify_checksum() && tcp.verify_checksum(&OWN.into(), &OTHER.into()));
            let _ = sent.send(Header {
                flags: ip.payload()[13],
                seq: tcp.seq_number().0,
                ack: tcp.ack_number().0,
            });
        }
        (ip.dst_addr() == OWN).then_some(frame)
    });
    headers
}

fn segment(port: u16, Header { flags, seq, ack }: Header, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&[0; 40], payload].concat();
    let ip = Ipv4Repr {
        src_addr: OTHER,
        dst_addr: OWN,
        next_header: IpProtocol::Tcp,
        payload_len: 20 + payload.len(),
        hop_limit: 64,
    };
    ip.emit(
        &mut Ipv4Packet::new_unchecked(&mut frame),
        &ChecksumCapabilities::default(),
    );
    frame[33] = flags;
    let mut tcp = TcpPacket::new_unchecked(&mut frame[20..]);
    tcp.set_src_port(port);
    tcp.set_dst_port(80);
    tcp.set_seq_number(TcpSeqNumber(seq));
    tcp.set_ack_number(TcpSeqNumber(ack));
    tcp.set_header_len(20);
    tcp.set_window_len(1000);
    tcp.fill_checksum(&OTHER.into(), &OWN.into());
    frame
}

fn send(port: u16, flags: u8, seq: i32, ack: i32) {
    wire::inject(segment(port, Header { flags, seq, ack }, &[]));
}

/// Opens a connection from `port`, and gives the server's first sequence number. The peer's is 1.
fn open(listener: &TcpListener, sent: &Receiver<Header>, port: u16) -> (TcpStream, i32) {
    sent.try_iter().for_each(drop);
    send(port, SYN, 0, 0);
    let answer = sent
        .iter()
        .find(|header| header.flags == SYN | ACK)
        .unwrap();
    let first = answer.seq.wrapping_add(1);
    send(port, ACK, 1, first);
    (listener.accept().unwrap().0, first)
}

#[gobare::test(cores = 1, icount)]
fn stalled_handshakes_give_way_and_expire() {
    let _sent = start();
    let listener = TcpListener::bind_with_backlog("0.0.0.0:80", 8).unwrap();
    (1..=20).for_each(|port| send(port, SYN, 0, 0));
    sleep(ms(1100));
    assert_eq!((net::stats().connections, net::stats().refused), (8, 12));
    let (client, server) = pair(&listener);
    assert_carries(&client, &server);
    sleep(Duration::from_secs(20));
    assert_eq!(net::stats().connections, 2);
    assert_eq!(listener.accept_timeout(ms(1)).err(), Some(Error::TimedOut));
}

#[gobare::test(cores = 1, icount)]
fn a_repeated_fin_is_acknowledged_after_the_buffers_are_gone() {
    let (sent, listener) = (start(), listen());
    let (server, first) = open(&listener, &sent, 1);
    drop(server);
    assert_eq!(sent.recv().unwrap().flags, FIN | ACK);
    let past_fin = first.wrapping_add(1);
    for _ in 0..2 {
        send(1, FIN | ACK, 1, past_fin);
        assert_eq!(
            sent.recv(),
            Ok(Header {
                flags: ACK,
                seq: past_fin,
                ack: 2
            })
        );
        sleep(Duration::from_secs(5));
        assert_eq!(net::stats().buffer_memory, 0);
    }
    let (_server, another) = open(&listener, &sent, 1);
    assert_ne!(another, first);
}

#[gobare::test(cores = 1, icount)]
fn an_acknowledgement_counts_from_either_side_of_a_closed_window() {
    let (sent, listener) = (start(), listen());
    let (server, first) = open(&listener, &sent, 1);
    server.set_write_timeout(Some(ms(100))).unwrap();
    const BUFFER: i32 = 16 << 10;
    for seq in (1..=BUFFER).step_by(1024) {
        let header = Header {
            flags: ACK,
            seq,
            ack: first,
        };
        wire::inject(segment(1, header, &[0; 1024]));
    }
    sleep(ms(50));
    let next = 1 + BUFFER;
    assert_eq!(sent.try_iter().last().unwrap().ack, next);

    let mut ack = first;
    for (seq, outcome) in [
        (next + 1000, Ok(())),
        (next - 1000, Ok(())),
        // Too far outside the window to be accepted.
        (next + 100_000, Err(Error::TimedOut)),
    ] {
        server.write_all(b"ping").unwrap();
        ack = ack.wrapping_add(4);
        send(1, ACK, seq, ack);
        assert_eq!(server.flush(), outcome, "at {seq}");
    }
}

#[gobare::test(cores = 1, icount)]
fn a_peer_that_never_closes_is_reset_a_minute_after_we_have() {
    let (sent, listener) = (start(), listen());
    let (server, first) = open(&listener, &sent, 1);
    drop(server);
    for _ in 0..59 {
        send(1, ACK, 1, first.wrapping_add(1));
        sleep(Duration::from_secs(1));
    }
    assert_eq!(net::stats().connections, 1);
    sleep(Duration::from_secs(2));
    assert_eq!(net::stats().connections, 0);
    assert_eq!(sent.try_iter().last().unwrap().flags, RST | ACK);
}

#[gobare::test(cores = 1, icount)]
fn nonsense_harms_no_other_connection() {
    let (sent, listener) = (start(), listen());
    let ((client, server), mut rng) = (pair(&listener), Rng::new(2));
    let payload = noise(3, 1400);
    for port in 1..=150 {
        let (victim, first) = open(&listener, &sent, port);
        victim.write_all(&payload[..rng.below(1400)]).unwrap();
        let _kept = (port % 2 == 0).then_some(victim);
        let mut seq = 1;
        for _ in 0..40 {
            let flags = [
                ACK,
                ACK,
                ACK,
                ACK,
                ACK,
                ACK,
                FIN | ACK,
                rng.word() as u8 & !SYN,
            ][rng.below(8)];
            let near = [0, 0, 0, -1, 1, 700, 16_000, rng.word() as i32];
            let [ahead, acked] = [(); 2].map(|()| near[rng.below(near.len())]);
            let len = [0, 1, 1400][rng.below(3)];
            let header = Header {
                flags,
                seq: ahead.wrapping_add(seq),
                ack: first.wrapping_add(acked),
            };
            let mut frame = segment(port, header, &payload[..len]);
            seq += if ahead == 0 { len as i32 } else { 0 };
            match rng.below(10) {
                0 => frame.truncate(rng.below(frame.len())),
                1 => frame[rng.below(40)] = rng.word() as u8,
                2 => frame = vec![rng.word() as u8; rng.below(100)],
                _ => {}
            }
            wire::inject(frame);
        }
        assert_carries(&client, &server);
        sleep(ms(100));
    }
    sleep(Duration::from_secs(130));
    assert_carries(&server, &client);
    assert_eq!(net::stats().connections, 2);
}
