//! Datagrams.

use gobare::net::{Error, SocketAddr, UdpSocket};
use gobare::time::{Duration, Instant, sleep};

use super::noise;
use super::wire::{self, OTHER, OWN, WIRE};
use crate::support::{go_parked, ms};

fn bind() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, (OWN, port).into())
}

#[gobare::test(cores = 1, icount)]
fn datagrams_keep_their_bounds_and_sender() {
    wire::start();
    let ((sender, from), (receiver, to)) = (bind(), bind());
    let (clone, mut buffer) = (receiver.clone(), [0; 1500]);
    let waiting = go_parked(move || clone.recv_from(&mut [0; 8]));
    sender.send_to(b"first", to).unwrap();
    assert_eq!(waiting.join(), Ok((5, from)));

    let largest = noise(0, 1472);
    for datagram in [&b""[..], b"cut short", &largest] {
        assert_eq!(sender.send_to(datagram, to), Ok(datagram.len()));
    }
    assert_eq!(
        sender.send_to(&[0; 1473], to),
        Err(Error::MessageTooLong(1472))
    );
    assert_eq!(receiver.recv(&mut buffer), Ok(0));
    assert_eq!(receiver.peek_from(&mut buffer), Ok((9, from)));
    assert_eq!(receiver.recv(&mut buffer[..3]), Ok(3));
    assert_eq!(receiver.recv(&mut buffer), Ok(1472));
    assert_eq!(buffer[..1472], largest);

    sender
        .send_to(b"to all", ([192, 0, 2, 255], to.port()))
        .unwrap();
    assert_eq!(receiver.recv_from(&mut buffer), Ok((6, from)));
}

#[gobare::test(cores = 1, icount)]
fn a_connected_socket_hears_only_its_peer() {
    wire::start();
    let ((socket, own), (peer, peers), (stranger, _)) = (bind(), bind(), bind());
    assert_eq!(socket.send(b"x"), Err(Error::NotConnected));
    socket.connect(peers).unwrap();
    socket.set_read_timeout(Some(ms(10))).unwrap();
    stranger.send_to(b"stranger", own).unwrap();
    peer.send_to(b"peer", own).unwrap();
    assert_eq!(socket.recv(&mut [0; 16]), Ok(4));
    assert_eq!(socket.recv(&mut [0; 16]), Err(Error::TimedOut));
    socket.send(b"reply").unwrap();
    assert_eq!(peer.recv_from(&mut [0; 16]), Ok((5, own)));
}

#[gobare::test(cores = 1, icount)]
fn an_absent_host_holds_up_no_other_datagram() {
    wire::start();
    let (socket, own) = bind();
    socket.send_to(b"resolves", own).unwrap();
    let began = Instant::now();
    for _ in 0..100 {
        socket.send_to(b"lost", (OTHER, 9)).unwrap();
    }
    socket.send_to(b"next", own).unwrap();
    assert_eq!([(); 2].map(|()| socket.recv(&mut [0; 16])), [Ok(8), Ok(4)]);
    assert!(began.elapsed() < ms(10));

    sleep(Duration::from_secs(5));
    let polls = WIRE.lock().polls;
    sleep(Duration::from_secs(60));
    assert_eq!(WIRE.lock().polls, polls, "it has not given up");
}

#[gobare::test(cores = 1, icount)]
fn a_sender_waits_for_room_in_the_device() {
    wire::start();
    let (socket, own) = bind();
    wire::set_room(0);
    let clone = socket.clone();
    let sender = go_parked(move || clone.send_to(b"late", own));
    wire::set_room(usize::MAX);
    assert_eq!(sender.join(), Ok(4));
    assert_eq!(socket.recv(&mut [0; 16]), Ok(4));
}
