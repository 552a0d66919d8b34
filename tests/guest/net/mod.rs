//! The network, over a loopback device.

mod dhcp;
mod limits;
mod peers;
mod priority;
mod refusal;
mod setup;
mod tcp;
mod udp;
mod urgent;
mod wire;

use alloc::vec::Vec;

use gobare::net::{TcpListener, TcpStream};

use crate::support::Rng;

/// The two ends of a new connection: the caller's and the listener's.
fn pair(listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = TcpStream::connect((wire::OWN, listener.local_addr().unwrap().port())).unwrap();
    (client, listener.accept().unwrap().0)
}

fn listen() -> TcpListener {
    TcpListener::bind("0.0.0.0:80").unwrap()
}

/// Asserts that a few bytes go from one end to the other.
#[track_caller]
fn assert_carries(from: &TcpStream, to: &TcpStream) {
    let mut received = [0; 4];
    from.write_all(b"ping").unwrap();
    to.read_exact(&mut received).unwrap();
    assert_eq!(&received, b"ping");
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| rng.word() as u8).collect()
}

fn read_to_end(stream: &TcpStream) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), [0; 1000]);
    while let count @ 1.. = stream.read(&mut buffer).unwrap() {
        all.extend_from_slice(&buffer[..count]);
    }
    all
}
