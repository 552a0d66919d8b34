//! DHCP leases, from a fake server.

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gobare::net::smoltcp::phy::{ChecksumCapabilities, Medium};
use gobare::net::smoltcp::wire::{
    DhcpMessageType, DhcpPacket, DhcpRepr, IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr,
};
use gobare::net::{self, Address, Config, Error, Ipv4Addr, TcpStream};
use gobare::time::{Duration, sleep};

use super::urgent::without_normal;
use super::wire::{self, MAC, OTHER, OWN, Wire};
use super::{assert_carries, listen, pair};
use crate::support::{go_parked, ms};

const HEADERS: usize = 14 + 20 + 8;
static SERVER_IS_UP: AtomicBool = AtomicBool::new(false);

/// The server's answer, if the frame is a client's request.
fn answer(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = DhcpPacket::new_checked(frame.get(HEADERS..)?).ok()?;
    let request = DhcpRepr::parse(&packet).ok()?;
    let is_first = request.message_type == DhcpMessageType::Discover;
    let reply = DhcpRepr {
        message_type: if is_first {
            DhcpMessageType::Offer
        } else {
            DhcpMessageType::Ack
        },
        your_ip: OWN,
        server_identifier: Some(OTHER),
        router: Some(OTHER),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        lease_duration: Some(600),
        ..request
    };
    let (len, checksums) = (reply.buffer_len(), ChecksumCapabilities::default());
    // The request's Ethernet header is a broadcast already.
    let mut answer = [&frame[..14], &vec![0; 28 + len]].concat();
    let (src_addr, dst_addr) = (OTHER, Ipv4Addr::BROADCAST);
    let ip = Ipv4Repr {
        src_addr,
        dst_addr,
        next_header: IpProtocol::Udp,
        payload_len: 8 + len,
        hop_limit: 64,
    };
    ip.emit(
        &mut Ipv4Packet::new_unchecked(&mut answer[14..]),
        &checksums,
    );
    let fill = |payload: &mut [u8]| reply.emit(&mut DhcpPacket::new_unchecked(payload)).unwrap();
    let mut udp = UdpPacket::new_unchecked(&mut answer[34..]);
    UdpRepr {
        src_port: 67,
        dst_port: 68,
    }
    .emit(
        &mut udp,
        &src_addr.into(),
        &dst_addr.into(),
        len,
        fill,
        &checksums,
    );
    Some(answer)
}

#[gobare::test(cores = 1, icount)]
fn calls_wait_for_a_lease_and_connections_end_with_it() {
    wire::set_filter(|frame| {
        answer(&frame)
            .filter(|_| SERVER_IS_UP.load(Relaxed))
            .or(Some(frame))
    });
    net::start_on(Wire(Medium::Ethernet), MAC, Config::new()).unwrap();
    let listener = listen();
    assert_eq!(net::address(Some(ms(100))), Err(Error::TimedOut));
    let caller = go_parked(|| TcpStream::connect((OWN, 80)));

    SERVER_IS_UP.store(true, Relaxed);
    let (client, (server, _)) = (caller.join().unwrap(), listener.accept().unwrap());
    assert_eq!(
        net::address(None),
        Ok(Address {
            gateway: Some(OTHER),
            ..wire::address()
        })
    );
    sleep(Duration::from_secs(2000));
    assert_carries(&client, &server);

    SERVER_IS_UP.store(false, Relaxed);
    assert_eq!(server.read(&mut [0]), Err(Error::ConnectionAborted));
    SERVER_IS_UP.store(true, Relaxed);
    let (client, server) = pair(&listener);
    assert_carries(&client, &server);
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_caller_gets_its_lease_while_normal_goroutines_cannot_run() {
    wire::set_filter(|frame| answer(&frame));
    let address = without_normal(|| {
        net::start_on(Wire(Medium::Ethernet), MAC, Config::new()).unwrap();
        net::address(Some(ms(20)))
    });
    assert_eq!(address.map(|address| address.ip), Ok(OWN));
}
