//! Streams between two ends on this machine.

use alloc::vec::Vec;

use embedded_io::{Read, ReadReady, Write};
use gobare::net::{self, Error, Shutdown, TcpStream};
use gobare::runtime::State;
use gobare::time::{Duration, Instant, sleep};
use gobare::{go, runtime::WaitReason, scope};

use super::wire::{self, OTHER, OWN, WIRE};
use super::{assert_carries, listen, noise, pair, read_to_end};
use crate::support::{HOUR, Rng, go_parked, go_parked_with_id, in_parallel, info, ms};

/// Sends `len` bytes round each of four connections, with a reader and a writer on each stream.
fn echo_on_four_connections(len: usize) {
    let listener = listen();
    let pairs: Vec<_> = (0..4).map(|_| pair(&listener)).collect();
    in_parallel(4, |index| {
        let ((client, server), sent) = (&pairs[index], noise(index as u64, len));
        scope(|s| {
            s.go(|| {
                let mut buffer = [0; 3000];
                while let count @ 1.. = server.read(&mut buffer).unwrap() {
                    server.write_all(&buffer[..count]).unwrap();
                }
                server.shutdown(Shutdown::Write).unwrap();
            });
            s.go(|| {
                client.write_all(&sent).unwrap();
                client.shutdown(Shutdown::Write).unwrap();
            });
            assert!(read_to_end(client) == sent);
        });
    });
}

#[gobare::test(cores = [1, 4])]
fn streams_carry_data_both_ways_at_once() {
    wire::start();
    echo_on_four_connections(512 << 10);
}

#[gobare::test(cores = 1, icount)]
fn data_survives_loss_damage_repeats_and_reordering() {
    wire::start();
    let (mut rng, mut held) = (Rng::new(1), None);
    wire::set_filter(move |mut frame| match rng.below(100) {
        // ARP has no checksum.
        _ if frame.len() == 42 => Vec::from([frame]),
        0 | 1 => Vec::new(),
        2 => {
            let at = rng.below(frame.len());
            frame[at] ^= 0x10;
            Vec::from([frame])
        }
        3 => Vec::from([frame.clone(), frame]),
        4..8 => Vec::from_iter(held.replace(frame)),
        _ => Vec::from([frame]),
    });
    for _ in 0..10 {
        echo_on_four_connections(128 << 10);
    }
}

#[gobare::test(cores = 1, icount)]
fn both_ends_recover_when_both_have_lost_their_acknowledgements() {
    wire::start();
    let ((client, server), sent) = (pair(&listen()), noise(0, 2000));
    // Both ends send before either receives, and the acknowledgements are lost.
    let (hold, held) = gobare::chan::unbounded();
    wire::set_filter(move |frame| hold.send(frame).err().map(|error| error.0));
    client.write_all(&sent).unwrap();
    server.write_all(&sent).unwrap();
    Vec::from_iter(held.try_iter())
        .into_iter()
        .for_each(wire::inject);
    // Both time out and retransmit.
    sleep(ms(1500));
    wire::set_filter(Some);
    for end in [&client, &server] {
        end.flush().unwrap();
    }
}

#[gobare::test(cores = 1, icount)]
fn the_second_end_to_close_still_hears_the_window_open() {
    wire::start();
    let ((client, server), sent) = (pair(&listen()), noise(0, 24 << 10));
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.read(&mut [0]), Ok(0));
    // More than the client has room for.
    server.write_all(&sent).unwrap();
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.write(&[0]), Err(gobare::net::Error::BrokenPipe));
    sleep(ms(100));
    let began = Instant::now();
    assert!(read_to_end(&client) == sent);
    assert!(began.elapsed() < ms(100), "it took a probe");
}

#[gobare::test(cores = 1, icount)]
fn a_full_device_only_delays_data() {
    wire::start();
    go(|| {
        loop {
            wire::set_room(5);
            sleep(ms(1));
        }
    });
    sleep(ms(1));
    let began = Instant::now();
    echo_on_four_connections(64 << 10);
    assert!(began.elapsed() < ms(900), "it took a retransmission");
}

#[gobare::test(cores = 1, icount)]
fn each_half_closes_by_itself() {
    wire::start();
    let listener = listen();
    let (client, server) = pair(&listener);
    assert_eq!(client.local_addr(), server.peer_addr());
    assert_eq!(client.peer_addr(), Ok((OWN, 80).into()));

    client.write_all(b"question").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.write(b"more"), Err(Error::BrokenPipe));
    assert_eq!(server.peek(&mut [0; 3]), Ok(3));
    assert_eq!(read_to_end(&server), b"question");
    server.write_all(b"answer").unwrap();
    drop(server);
    // Long past TIME-WAIT, whose end must not discard unread data.
    sleep(HOUR);
    assert_eq!(read_to_end(&client), b"answer");
    assert_eq!(client.read_exact(&mut [0]), Err(Error::UnexpectedEof));

    let (client, server) = pair(&listener);
    let clone = server.clone();
    let reader = go_parked(move || clone.read(&mut [0]));
    server.shutdown(Shutdown::Read).unwrap();
    assert_eq!(reader.join(), Ok(0));
    client.write_all(&noise(0, 100_000)).unwrap();
    assert_carries(&server, &client);
}

#[gobare::test(cores = 1, icount)]
fn a_dropped_stream_delivers_what_was_written_but_resets_over_unread_data() {
    wire::start();
    let listener = listen();
    let ((client, server), sent) = (pair(&listener), noise(0, 30_000));
    client.write_all(&sent).unwrap();
    drop(client);
    sleep(Duration::from_secs(10));
    assert!(read_to_end(&server) == sent);

    let (client, server) = pair(&listener);
    client.write_all(b"unread").unwrap();
    let clone = client.clone();
    let reader = go_parked(move || clone.read(&mut [0]));
    drop(server);
    assert_eq!(reader.join(), Err(Error::ConnectionReset));
    assert_eq!(client.write(b"more"), Err(Error::ConnectionReset));
}

#[gobare::test(cores = 1, icount)]
fn calls_time_out_and_the_socket_goes_on() {
    #[track_caller]
    fn assert_times_out<T>(call: impl FnOnce() -> net::Result<T>) {
        let began = Instant::now();
        assert_eq!(call().err(), Some(Error::TimedOut));
        assert!(
            (ms(50)..ms(55)).contains(&began.elapsed()),
            "{:?}",
            began.elapsed()
        );
    }
    wire::start();
    let listener = listen();
    let (client, server) = pair(&listener);
    assert_times_out(|| listener.accept_timeout(ms(50)));
    assert_times_out(|| TcpStream::connect_timeout((OTHER, 80), ms(50)));
    assert_eq!(net::stats().connections, 2);

    assert!(matches!(
        client.set_read_timeout(Some(ms(0))),
        Err(Error::InvalidInput(_))
    ));
    client.set_read_timeout(Some(ms(50))).unwrap();
    client.set_write_timeout(Some(ms(50))).unwrap();
    assert_eq!(client.read_timeout(), Ok(Some(ms(50))));
    assert_times_out(|| client.read(&mut [0]));
    let mut written = 0;
    while let Ok(count) = client.write(&[7; 1000]) {
        written += count;
    }
    assert_times_out(|| client.write(b"x"));
    assert_times_out(|| client.flush());

    server.read_exact(&mut alloc::vec![0; written]).unwrap();
    client.flush().unwrap();
    assert_carries(&client, &server);
    assert_carries(&server, &client);
}

#[gobare::test(cores = 1, icount)]
fn an_idle_connection_lives_and_one_to_a_vanished_peer_ends() {
    wire::start();
    assert_eq!(
        TcpStream::connect((OWN, 81)).err(),
        Some(Error::ConnectionRefused)
    );
    assert_eq!(
        TcpStream::connect((OTHER, 80)).err(),
        Some(Error::HostUnreachable)
    );
    let (client, server) = pair(&listen());
    sleep(HOUR);
    assert_carries(&client, &server);

    wire::set_filter(|_| None);
    let began = Instant::now();
    assert_eq!(server.read(&mut [0]), Err(Error::HostUnreachable));
    assert!((119..=122).contains(&began.elapsed().as_secs()));
}

#[gobare::test(cores = 1, icount)]
fn an_idle_network_is_not_polled() {
    wire::start();
    let listener = listen();
    let (client, server) = pair(&listener);
    assert_carries(&client, &server);
    let (id, _reader) = go_parked_with_id(move || server.read(&mut [0]));
    sleep(Duration::from_secs(2));
    let polls = WIRE.lock().polls;
    sleep(Duration::from_secs(25));
    assert_eq!(WIRE.lock().polls, polls);
    assert_eq!(info(id).unwrap().state, State::Waiting(WaitReason::Io));
}

#[gobare::test(cores = 1, icount)]
fn streams_have_the_embedded_io_traits() {
    fn greet(mut to: impl Write, mut from: impl Read + ReadReady) {
        assert!(!from.read_ready().unwrap());
        write!(to, "hello {}", 7).unwrap();
        to.flush().unwrap();
        assert!(from.read_ready().unwrap());
        let mut greeting = [0; 7];
        from.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting, b"hello 7");
    }
    wire::start();
    let (client, server) = pair(&listen());
    greet(&client, &server);
    greet(server, client);
}
