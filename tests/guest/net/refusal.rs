//! After a refused allocation, the sockets that exist go on working.

use alloc::vec::Vec;
use core::hint::black_box;
use core::mem;

use gobare::Priority::{High, Highest};
use gobare::net::{self, Error, Shutdown, TcpListener, TcpStream, UdpSocket};
use gobare::time::{Duration, Instant, sleep};

use super::urgent::go_at;
use super::wire::{self, OTHER, OWN};
use super::{assert_carries, listen, pair};
use crate::support::{compute, ms};

/// Takes blocks of every size until each is refused.
fn take_all_memory() {
    let small = (1..=256).rev().map(|steps| steps * 16);
    for size in [1 << 20, 64 << 10].into_iter().chain(small) {
        loop {
            let mut block = Vec::<u8>::new();
            if block.try_reserve_exact(size).is_err() {
                break;
            }
            mem::forget(black_box(block));
        }
    }
}

fn start() {
    wire::start();
    wire::preallocate();
}

#[gobare::test(cores = 1, icount, memory = "64M")]
fn streams_are_accepted_used_and_closed() {
    start();
    let listener = listen();
    let pairs = Vec::from_iter((0..30).map(|_| pair(&listener)));
    let unaccepted = TcpStream::connect((OWN, 80)).unwrap();
    take_all_memory();

    let (accepted, _) = listener.accept().unwrap();
    assert_carries(&unaccepted, &accepted.clone());
    assert_eq!(
        TcpStream::connect((OWN, 80)).err(),
        Some(Error::OutOfMemory)
    );
    assert_eq!(TcpListener::bind((OWN, 81)).err(), Some(Error::OutOfMemory));
    // They stall, and by then have to resolve their neighbour again.
    wire::set_room(0);
    sleep(Duration::from_secs(61));
    for (client, _) in &pairs {
        client.write_all(b"late").unwrap();
    }
    wire::set_room(usize::MAX);
    for (client, server) in &pairs {
        server.read_exact(&mut [0; 4]).unwrap();
        assert_carries(server, client);
        client.shutdown(Shutdown::Write).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        assert_eq!(
            (client.read(&mut [0]), server.read(&mut [0])),
            (Ok(0), Ok(0))
        );
    }
    drop((listener, pairs));
    assert_eq!(net::stats().connections, 2);
}

#[gobare::test(cores = 1, icount, memory = "64M")]
fn datagrams_are_sent_sorted_and_received() {
    start();
    let [normal, urgent] = [7, 8].map(|port| UdpSocket::bind((OWN, port)).unwrap());
    let reader = go_at(Highest, move || urgent.recv(&mut [0; 16]));
    sleep(ms(1));
    take_all_memory();

    assert_eq!(UdpSocket::bind((OWN, 9)).err(), Some(Error::OutOfMemory));
    // The first waits for ARP.
    for _ in 0..3 {
        normal.send_to(b"normal", (OWN, 7)).unwrap();
        assert_eq!(normal.recv(&mut [0; 16]), Ok(6));
    }
    let to_absent_host = [(); 2].map(|()| normal.send_to(b"lost", (OTHER, 9)));
    assert_eq!(to_absent_host, [Ok(4), Err(Error::OutOfMemory)]);
    normal.send_to(b"for urgent", (OWN, 8)).unwrap();
    assert_eq!(reader.join(), Ok(10));
}

/// Memory comes back a page at a time, so each of a connection's allocations is refused in turn.
#[gobare::test(cores = 1, icount, memory = "64M")]
fn a_handshake_is_refused_wherever_memory_runs_out() {
    start();
    let listener = listen();
    let (client, server) = pair(&listener);
    let mut ballast = Vec::from_iter((0..40).map(|_| Vec::<u8>::with_capacity(4096)));
    take_all_memory();
    let mut opened = 0;
    while ballast.pop().is_some() {
        match TcpStream::connect((OWN, 80)) {
            Ok(_client) => opened += usize::from(listener.accept().is_ok()),
            Err(error) => assert!(matches!(
                error,
                Error::OutOfMemory | Error::ConnectionRefused
            )),
        }
        assert_carries(&client, &server);
    }
    assert!(opened > 0 && net::stats().refused > 0);
}

#[gobare::test(cores = 1, icount, memory = "64M")]
fn handshakes_that_find_no_memory_starve_nobody() {
    wire::start_on_ip();
    wire::preallocate();
    let (listener, syn) = (listen(), wire::bad_syn(80));
    go_at(Highest, move || listener.accept());
    let high = go_at(High, || {
        let time = || {
            sleep(ms(1));
            let began = Instant::now();
            compute(1_000_000);
            began.elapsed()
        };
        let quiet = time();
        take_all_memory();
        wire::set_flood(Some(syn));
        (quiet, time())
    });
    let (quiet, flooded) = high.join();
    assert!(flooded * 70 < quiet * 100, "{flooded:?} against {quiet:?}");
    assert!(net::stats().refused > 0);
}
