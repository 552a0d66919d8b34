//! Past a limit new connections are refused, and the others go on.

use alloc::vec::Vec;

use gobare::net::{self, Config, Error, TcpListener, TcpStream, UdpSocket};
use gobare::runtime;
use gobare::time::{Duration, sleep};

use super::wire::{self, OWN};
use super::{assert_carries, listen, pair};

fn connect() -> net::Result<TcpStream> {
    TcpStream::connect((OWN, 80))
}

#[gobare::test(cores = 1, icount)]
fn connections_are_limited() {
    wire::start_with(Config::new().max_connections(5));
    let listener = listen();
    let (first, second) = (pair(&listener), pair(&listener));
    // The fifth is the caller's end, so it is the listener that has no room.
    assert_eq!(connect().err(), Some(Error::ConnectionRefused));
    assert_eq!((net::stats().connections, net::stats().refused), (4, 1));
    assert_carries(&first.0, &first.1);
    drop(second);
    let (client, server) = pair(&listener);
    assert_carries(&client, &server);
}

#[gobare::test(cores = 1, icount)]
fn buffer_memory_is_limited() {
    wire::start_with(Config::new().tcp_buffer_size(1000).max_buffer_memory(4000));
    let (client, server) = pair(&listen());
    assert_eq!(net::stats().buffer_memory, 4000);
    assert_eq!(connect().err(), Some(Error::OutOfMemory));
    assert_eq!(UdpSocket::bind("0.0.0.0:0").err(), Some(Error::OutOfMemory));
    assert_carries(&client, &server);
}

#[gobare::test(cores = 1, icount, memory = "64M")]
fn running_out_of_ram_only_refuses_connections() {
    wire::start_with(
        Config::new()
            .max_buffer_memory(usize::MAX)
            .tcp_buffer_size(65_535),
    );
    let (listener, mut pairs) = (listen(), Vec::with_capacity(1000));
    let error = loop {
        match connect() {
            Ok(client) => pairs.push((client, listener.accept().unwrap().0)),
            Err(error) => break error,
        }
    };
    assert!(
        matches!(error, Error::OutOfMemory | Error::ConnectionRefused),
        "{error}"
    );
    assert!(pairs.len() > 100);
    for (client, server) in &pairs {
        assert_carries(client, server);
    }
}

#[gobare::test(cores = 1, icount)]
fn a_backlog_holds_connections_in_order_until_it_is_full_or_dropped() {
    wire::start();
    let listener = TcpListener::bind_with_backlog("0.0.0.0:80", 2).unwrap();
    let (first, second) = (connect().unwrap(), connect().unwrap());
    assert_eq!(connect().err(), Some(Error::ConnectionRefused));
    let (server, peer) = listener.accept().unwrap();
    assert_eq!(Ok(peer), first.local_addr());
    let third = connect().unwrap();

    drop(listener);
    for unaccepted in [second, third] {
        assert_eq!(unaccepted.read(&mut [0]), Err(Error::ConnectionReset));
    }
    assert_carries(&first, &server);
    assert_eq!(net::stats().connections, 2);
    listen();
}

#[gobare::test(cores = 1, icount)]
fn closed_connections_leave_nothing_behind() {
    wire::start_with(Config::new().max_connections(200).tcp_buffer_size(2048));
    let listener = listen();
    let churn = |rounds| {
        for _ in 0..rounds {
            for (index, (client, server)) in Vec::from_iter((0..100).map(|_| pair(&listener)))
                .into_iter()
                .enumerate()
            {
                assert_carries(&client, &server);
                match index % 3 {
                    0 => drop((client, server)),
                    1 => drop((server, client)),
                    _ => client.write_all(b"unread").unwrap(),
                }
            }
        }
        assert_eq!(net::stats().connections, 0);
        sleep(Duration::from_secs(21));
        runtime::mem_stats().heap_in_use
    };
    let baseline = churn(1);
    assert_eq!(churn(10), baseline);
}
