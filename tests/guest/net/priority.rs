//! An urgent waiter's sockets are served at its priority, and everything else at Normal.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::Priority::{self, High, Higher, Highest, Normal};
use gobare::net::{self, Error, TcpStream, UdpSocket};
use gobare::time::{Duration, Instant, sleep};
use gobare::{chan, go, runtime};

use super::urgent::{go_at, progress, without_normal, without_normal_after};
use super::wire::{self, OTHER, OWN, WIRE};
use super::{assert_carries, listen, noise, pair, read_to_end};
use crate::support::{Flag, Rng, ms, rounds, us};

const PRIORITIES: [Priority; 4] = [Normal, High, Higher, Highest];
/// Nothing is bound to it.
const CLOSED_PORT: u16 = 1;

fn bind(port: u16) -> UdpSocket {
    UdpSocket::bind((OWN, port)).unwrap()
}

/// Starts the network on bare IP, where what it sends is lost.
fn start_one_way() {
    wire::start_on_ip();
    wire::set_filter(|_| None);
}

/// Parks a Highest goroutine on a port that gets nothing.
fn park_highest(port: u16) {
    let socket = bind(port);
    go_at(Highest, move || while socket.recv(&mut []).is_ok() {});
    sleep(ms(2));
}

fn inject_number(port: u16, number: usize) {
    wire::inject(wire::datagram(port, &number.to_le_bytes()));
}

fn recv_number(socket: &UdpSocket) -> net::Result<usize> {
    let mut bytes = [0; 8];
    socket.recv(&mut bytes).map(|_| usize::from_le_bytes(bytes))
}

#[track_caller]
fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let outcome = work();
    let took = began.elapsed();
    assert!(took < limit, "it took {took:?}");
    outcome
}

#[gobare::test(cores = 1, icount)]
fn a_high_reader_gets_its_datagram_beside_busy_loops() {
    static DONE: Flag = Flag::new();
    start_one_way();
    let (socket, now) = (bind(7), || Instant::now().since_boot().as_nanos() as usize);
    for _ in 0..4 {
        go(|| DONE.spin());
    }
    let reader = go_at(High, move || {
        let delays = (0..20).map(|_| recv_number(&socket).map(|sent| now() - sent).unwrap());
        delays.max().unwrap()
    });
    go_at(Highest, move || {
        for _ in 0..20 {
            sleep(us(1700));
            inject_number(7, now());
        }
    });
    let worst = reader.join();
    assert!(worst < 50_000, "{worst} ns");
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_datagram_resolves_its_neighbor_and_waits_for_room() {
    wire::start();
    let socket = bind(7);
    let (sent, frames) = chan::unbounded();
    wire::set_filter(move |frame| {
        sent.send(frame.ends_with(b"datagram")).unwrap();
        Some(frame)
    });
    without_normal(|| {
        // The sender does not wait in the network, so only the datagram has its priority.
        within(us(100), || {
            socket.send_to(b"datagram", (OWN, 7)).unwrap();
            assert_eq!(frames.iter().position(|is_datagram| is_datagram), Some(2));
        });
        assert_eq!(socket.recv(&mut [0; 16]), Ok(8));

        wire::set_room(0);
        go_at(Highest, || {
            sleep(ms(2));
            wire::set_room(usize::MAX);
        });
        within(us(2100), || socket.send_to(b"late", (OWN, 7))).unwrap();
        assert_eq!(socket.recv(&mut [0; 16]), Ok(4));
    });
}

#[gobare::test(cores = 1, icount)]
fn every_stream_call_is_served_while_normal_goroutines_cannot_run() {
    wire::start();
    let (listener, data) = (listen(), noise(1, 100_000));
    without_normal(|| {
        let server = go_at(Highest, move || read_to_end(&listener.accept().unwrap().0));
        let client = within(us(300), || TcpStream::connect((OWN, 80))).unwrap();
        within(ms(50), || {
            client.write_all(&data).unwrap();
            client.flush().unwrap();
            drop(client);
            assert!(server.join() == data);
        });
    });
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_waiters_segments_are_retransmitted_on_time() {
    wire::start();
    let (client, server) = pair(&listen());
    let mut is_lost = true;
    wire::set_filter(move |frame| (!core::mem::take(&mut is_lost)).then_some(frame));
    let began = Instant::now();
    client.write_all(b"lost").unwrap();
    without_normal_after(ms(990), || {
        go_at(Higher, move || client.flush());
        server.read_exact(&mut [0; 4]).unwrap();
    });
    assert!((ms(1000)..ms(1009)).contains(&began.elapsed()));
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_acceptor_takes_over_a_handshake_that_has_begun() {
    wire::start_on_ip();
    let listener = listen();
    // Of the SYN, its answer and the rest, the answer is lost, and the SYN is not sent again.
    let mut count = 0;
    wire::set_filter(move |frame| {
        count += 1;
        let is_syn = frame[33] == 2;
        (count == 1 || (count > 2 && !is_syn)).then_some(frame)
    });
    let client = go_at(Higher, || TcpStream::connect((OWN, 80)));
    sleep(ms(10));
    let accepted = without_normal_after(ms(980), || listener.accept_timeout(ms(1000)));
    assert_carries(&client.join().unwrap(), &accepted.unwrap().0);
}

#[gobare::test(cores = 1, icount)]
fn other_frames_are_normal_work() {
    wire::start_on_ip();
    let (sent, priorities) = chan::unbounded();
    wire::set_filter(move |_| {
        sent.send(runtime::priority()).unwrap();
        None
    });
    let socket = bind(7);
    without_normal(|| {
        (0..10).for_each(|number| inject_number(CLOSED_PORT, number));
        socket.send_to(b"urgent", (OTHER, 9)).unwrap();
        assert_eq!(WIRE.lock().received, 0);
        inject_number(7, 42);
        assert_eq!(recv_number(&socket), Ok(42));
    });
    // Each of the ten is answered with "port unreachable".
    assert_eq!(priorities.recv(), Ok(Higher));
    assert_eq!(Vec::from_iter(priorities.iter().take(10)), [Normal; 10]);
}

#[gobare::test(cores = 1, icount)]
fn deferred_frames_keep_their_order_when_they_become_urgent() {
    start_one_way();
    park_highest(5);
    let (urgent, normal) = (bind(7), bind(8));
    without_normal(|| {
        for number in 0..50 {
            inject_number(7, number);
            inject_number(8, number);
        }
        sleep(ms(5));
        assert_eq!(WIRE.lock().received, 100);
        for number in 0..100 {
            inject_number(7, number + 50);
            assert_eq!(recv_number(&urgent), Ok(number));
        }
    });
    inject_number(8, 50);
    (0..=50).for_each(|number| assert_eq!(recv_number(&normal), Ok(number)));
    assert_eq!(net::stats().dropped, 0);
}

#[gobare::test(cores = 1, icount)]
fn a_full_backlog_drops_the_least_urgent_frames() {
    start_one_way();
    park_highest(5);
    let (urgent, normal) = (bind(7), bind(8));
    without_normal(|| {
        (0..300).for_each(|number| inject_number(8, number));
        sleep(ms(10));
        assert_eq!(net::stats().dropped, 300 - 256);
        go_at(Highest, || {
            sleep(ms(2));
            inject_number(7, 42);
        });
        assert_eq!(within(us(2100), || recv_number(&urgent)), Ok(42));
        assert_eq!(net::stats().dropped, 300 - 255);
    });
    (0..100).for_each(|number| assert_eq!(recv_number(&normal), Ok(number)));
}

#[gobare::test(cores = 1, icount)]
fn a_flood_beside_a_parked_highest_reader_starves_nobody() {
    start_one_way();
    park_highest(5);
    let (quiet, memory) = (progress(High), runtime::mem_stats().heap_in_use);
    wire::set_flood(Some(wire::datagram(CLOSED_PORT, &[0; 1000])));
    let flooded = progress(High);
    assert!(flooded * 100 > quiet * 70, "{flooded} of {quiet}");
    let flooded = Iterator::sum::<usize>((0..4).map(|_| progress(Normal))) / 4;
    assert!(flooded * 100 > quiet * 50, "{flooded} of {quiet}");
    assert!(runtime::mem_stats().heap_in_use < memory + (16 << 10));

    let sorted = without_normal(|| {
        let before = WIRE.lock().received;
        sleep(ms(10));
        WIRE.lock().received - before
    });
    assert!((100..=11 * 200).contains(&sorted), "{sorted} frames");
}

#[gobare::test(cores = 1, icount)]
fn a_flood_that_never_wakes_its_highest_reader_starves_nobody() {
    start_one_way();
    park_highest(5);
    let listener = listen();
    go_at(Highest, move || listener.accept());
    let quiet = progress(High);
    wire::set_flood(Some(wire::bad_syn(80)));
    let flooded = progress(High);
    assert!(flooded * 100 > quiet * 70, "{flooded} of {quiet}");
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_call_waits_for_one_frame_and_not_a_batch() {
    start_one_way();
    let socket = bind(7);
    wire::set_flood(Some(wire::datagram(CLOSED_PORT, &[0; 1000])));
    let caller = go_at(High, move || {
        let mut rng = Rng::new(1);
        for _ in 0..100 {
            sleep(rng.duration_below(us(200)));
            within(us(40), || socket.send_to(b"urgent", (OTHER, 9))).unwrap();
        }
    });
    caller.join();
    assert!(WIRE.lock().received > 200);
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_call_does_not_wait_for_a_whole_window_to_be_sent() {
    wire::start_with(net::Config::new().tcp_buffer_size(65_535));
    let ((client, server), socket) = (pair(&listen()), bind(7));
    let data = noise(2, 500_000);
    let (copy, reader) = (data.clone(), go(move || read_to_end(&server)));
    go(move || client.write_all(&copy));
    go_at(High, move || {
        loop {
            sleep(us(100));
            within(us(60), || socket.peer_addr()).unwrap_err();
        }
    });
    assert!(reader.join() == data);
}

#[gobare::test(cores = 1, icount)]
fn parked_waiters_cost_nothing() {
    static WOKEN: AtomicUsize = AtomicUsize::new(0);
    start_one_way();
    let socket = bind(7);
    for priority in PRIORITIES.into_iter().cycle().take(10_000) {
        let socket = socket.clone();
        go_at(priority, move || {
            socket.recv(&mut []).unwrap();
            WOKEN.fetch_add(1, Relaxed);
        });
    }
    // Until their stacks have been packed.
    sleep(Duration::from_secs(5));
    let busy = || runtime::sched_stats().cores[0].busy;
    let (polls, before) = (WIRE.lock().polls, busy());
    sleep(Duration::from_secs(60));
    assert_eq!(WIRE.lock().polls, polls);
    inject_number(7, 0);
    sleep(ms(5));
    assert_eq!(WOKEN.load(Relaxed), 1);
    assert!(busy() - before < ms(1), "{:?}", busy() - before);
}

#[gobare::test(cores = 1, icount)]
fn a_peek_leaves_the_datagram_to_a_waiting_reader() {
    start_one_way();
    let socket = bind(7);
    let (first, second) = (socket.clone(), socket.clone());
    let peeker = go_at(High, move || first.peek_from(&mut [0; 8]).is_ok());
    sleep(ms(1));
    let reader = go(move || recv_number(&second));
    sleep(ms(1));
    inject_number(7, 42);
    assert_eq!((peeker.join(), reader.join()), (true, Ok(42)));
}

#[gobare::test(cores = [1, 2, 4])]
fn flows_keep_their_order_as_waiters_come_and_go() {
    const BURST: usize = 8;
    start_one_way();
    let flows = [7, 8, 9, 10].map(|port| {
        go(move || {
            let (socket, mut rng) = (bind(port), Rng::new(port.into()));
            for round in rounds(300) {
                let (numbers, socket) = (round * BURST..(round + 1) * BURST, socket.clone());
                socket
                    .set_read_timeout(Some(us(1 + rng.below(200) as u64)))
                    .unwrap();
                let expected = numbers.clone();
                let reader = go_at(PRIORITIES[rng.below(4)], move || {
                    for number in expected {
                        let mut outcomes = core::iter::repeat_with(|| recv_number(&socket));
                        let outcome = outcomes.find(|outcome| *outcome != Err(Error::TimedOut));
                        assert_eq!(outcome, Some(Ok(number)));
                    }
                });
                numbers.for_each(|number| inject_number(port, number));
                reader.join();
            }
        })
    });
    flows.into_iter().for_each(|flow| flow.join());
    assert_eq!(net::stats().dropped, 0);
}

#[gobare::test(cores = [1, 2, 4])]
fn streams_of_every_priority_run_side_by_side() {
    wire::start();
    let listener = listen();
    go_at(Higher, move || {
        for (stream, &priority) in listener.incoming().zip(PRIORITIES[..3].iter().cycle()) {
            go_at(priority, move || {
                let stream = stream.unwrap();
                stream.write_all(&read_to_end(&stream)).unwrap();
            });
        }
    });
    let clients = PRIORITIES.map(|priority| {
        go_at(priority, || {
            for round in rounds(50) {
                let (client, data) = (
                    TcpStream::connect((OWN, 80)).unwrap(),
                    noise(round as u64, 20_000),
                );
                client.write_all(&data).unwrap();
                client.shutdown(net::Shutdown::Write).unwrap();
                assert!(read_to_end(&client) == data);
            }
        })
    });
    clients.into_iter().for_each(|client| client.join());
}
