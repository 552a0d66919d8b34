//! Servers on the virtio card, with clients on this host's loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gobare_cli::install;
use gobare_cli::process::CommandExt;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{Session, boot, free_port, wait_until};
use crate::trace::go;

/// It only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(90);
const GREETING: &str = "\r\n\r\nHello, world!\n";

struct Server {
    guest: Session,
    address: SocketAddr,
}

impl Server {
    fn start(example: &str, guest_port: u16, args: &[&str]) -> Self {
        // QEMU and wrk inherit this limit, and need a descriptor for each connection.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )
        .unwrap();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let forward = format!("{}:{guest_port}", address.port());
        let mut guest =
            Session::start(boot(example, args).args(["--isolate", "--forward", &forward]));
        guest.expect("listening on 10.0.2.15");
        Self { guest, address }
    }

    fn http(cores: &str) -> Self {
        Self::start("http", 80, &["--cores", cores])
    }

    /// Ends the echo server by UDP. An isolated network would drop an answer.
    fn quit(&mut self) {
        let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        client.send_to(b"quit", self.address).unwrap();
        self.guest.finish().exits(0);
    }

    fn figure(&self, name: &str) -> u64 {
        let page = exchange(self.address, b"GET / HTTP/1.0\r\n\r\n");
        let (_, rest) = page.split_once(&format!("<td>{name}<td>")).expect(&page);
        rest.lines().next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn await_figure(&self, name: &str, is_right: impl Fn(u64) -> bool) {
        wait_until(&format!("`{name}` settles"), || {
            let figure = self.figure(name);
            println!("{name}: {figure}");
            is_right(figure)
        });
    }
}

fn connect(server: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect_timeout(&server, TIMEOUT).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Sends `request` on a connection of its own, and reads until the server closes that.
fn exchange(server: SocketAddr, request: &[u8]) -> String {
    let (mut stream, mut answer) = (connect(server), String::new());
    stream.write_all(request).unwrap();
    if !request.ends_with(b"HTTP/1.0\r\n\r\n") {
        stream.shutdown(Shutdown::Write).unwrap();
    }
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[track_caller]
fn assert_greets(mut stream: &TcpStream) {
    stream.write_all(b"GET /hello HTTP/1.1\r\n\r\n").unwrap();
    read_greeting(stream);
}

#[track_caller]
fn read_greeting(mut stream: &TcpStream) -> Vec<u8> {
    let (mut answer, mut filled) = ([0; 200], 0);
    while !answer[..filled].ends_with(GREETING.as_bytes()) {
        let count = stream.read(&mut answer[filled..]).unwrap();
        assert_ne!(count, 0, "{}", answer[..filled].escape_ascii());
        filled += count;
    }
    answer[..filled].into()
}

#[test]
fn curl_reuses_its_connection_and_sees_live_figures() {
    let server = Server::http("4");
    let mut curl = Command::new(install::system("curl", "curl").unwrap());
    curl.args([
        "--disable",
        "--silent",
        "--noproxy",
        "*",
        "--max-time",
        "90",
    ]);
    curl.args(["--write-out", "[%{http_code} %{num_connects}]"]);
    curl.args(["hello", "missing", ""].map(|path| format!("http://{}/{path}", server.address)));
    let shown = curl.text().unwrap();
    assert!(
        shown.starts_with("Hello, world!\n[200 1]Not found\n[404 0]"),
        "{shown}"
    );
    assert!(
        shown.contains("GOMAXPROCS<td>4\n") && shown.ends_with("[200 0]"),
        "{shown}"
    );

    let pipelined = exchange(
        server.address,
        b"HEAD /hello HTTP/1.1\r\n\r\nGET /hello?x HTTP/1.1\r\n\r\n",
    );
    assert_eq!(pipelined.matches("Content-Length: 14").count(), 2);
    assert_eq!(pipelined.matches(GREETING).count(), 1);
}

#[test]
fn wrk_keeps_a_thousand_connections_without_an_error() {
    // wrk opens its connections all at once, and a forwarded port has a backlog of one. So they are
    // opened here in turn, and each of wrk's is joined to one of them.
    let server = Server::http("2");
    let open = |_| {
        Some(connect(server.address))
            .inspect(assert_greets)
            .unwrap()
    };
    let connections: Vec<_> = (0..1000).map(open).collect();
    assert!(server.figure("connections") > 1000);
    // A connection that overflowed std's backlog of 128 would have to be retried.
    let front = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket2::SockRef::from(&front).listen(1024).unwrap();
    let url = format!("http://{}/hello", front.local_addr().unwrap());
    let (events, progress) = mpsc::channel();
    thread::spawn(move || {
        // wrk first connects once to try the address.
        let clients = front.incoming().skip(1).map(Result::unwrap);
        for (guest, client) in connections.into_iter().zip(clients) {
            let events = events.clone();
            thread::spawn(move || relay(&client, &guest, &events));
        }
    });

    let mut wrk = Command::new(install::system("wrk", "wrk").unwrap());
    // It runs until every connection has had its share of answers, however long that takes.
    let mut wrk = Session::start(wrk.args(["-t1", "-c1000", "-d1h", "--timeout", "90", &url]));
    let await_all = |event| {
        for _ in 0..1000 {
            assert_eq!(progress.recv_timeout(TIMEOUT), Ok(event));
        }
    };
    await_all(Relay::Served);
    wrk.signal(Signal::INT);
    let report = wrk.finish();
    report.exits(0).prints(&["1000 connections", "requests in"]);
    assert!(
        !report.stdout.contains("errors") && !report.stdout.contains("Non-2xx"),
        "{report}"
    );
    await_all(Relay::Ended);
    assert_eq!(server.figure("connections refused"), 0);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Relay {
    /// The connection has carried ten answers.
    Served,
    /// The client has closed it.
    Ended,
}

/// Passes requests and greetings between the two until the client leaves.
fn relay(mut client: &TcpStream, mut guest: &TcpStream, events: &mpsc::Sender<Relay>) {
    let (mut request, mut count) = ([0; 200], 0);
    while let Ok(len @ 1..) = client.read(&mut request) {
        guest.write_all(&request[..len]).unwrap();
        let _ = client.write_all(&read_greeting(guest));
        count += 1;
        if count == 10 {
            events.send(Relay::Served).unwrap();
        }
    }
    events.send(Relay::Ended).unwrap();
}

#[test]
fn memory_returns_after_twenty_thousand_connections() {
    let server = Server::http("1");
    let baseline = ["heap bytes", "free bytes"].map(|name| server.figure(name));
    thread::scope(|s| {
        // Two is as many as QEMU's backlog takes. The server closes first for one of them.
        for version in ["1.0", "1.1"] {
            let (address, request) = (server.address, format!("GET /hello HTTP/{version}\r\n\r\n"));
            s.spawn(move || {
                (0..10_000).for_each(|_| {
                    assert!(exchange(address, request.as_bytes()).ends_with(GREETING))
                })
            });
        }
    });
    server.await_figure("connections", |count| count == 1);
    // A leak of one byte a connection would show.
    server.await_figure("heap bytes", |bytes| bytes < baseline[0] + 16_000);
    server.await_figure("free bytes", |bytes| bytes + (1 << 20) > baseline[1]);
}

#[test]
fn four_connections_each_echo_64_mib() {
    const LEN: usize = 64 << 20;
    let server = Server::start("echo", 7, &["--cores", "2"]);
    thread::scope(|s| {
        for seed in 0..4 {
            let mut stream = connect(server.address);
            let mut sending = stream.try_clone().unwrap();
            let sender = s.spawn(move || {
                // A length that no buffer on the way divides.
                let (mut chunk, mut sum) = (vec![0; 65_521], crc32fast::Hasher::new());
                fastrand::Rng::with_seed(seed).fill(&mut chunk);
                for start in (0..LEN).step_by(chunk.len()) {
                    chunk[..8].copy_from_slice(&start.to_le_bytes());
                    let part = &chunk[..chunk.len().min(LEN - start)];
                    sum.update(part);
                    sending.write_all(part).unwrap();
                }
                sending.shutdown(Shutdown::Write).unwrap();
                sum.finalize()
            });
            s.spawn(move || {
                let (mut chunk, mut sum, mut len) = (vec![0; 1 << 16], crc32fast::Hasher::new(), 0);
                while let count @ 1.. = stream.read(&mut chunk).unwrap() {
                    sum.update(&chunk[..count]);
                    len += count;
                }
                assert_eq!((len, sum.finalize()), (LEN, sender.join().unwrap()));
            });
        }
    });
}

#[test]
fn a_client_that_stalls_resets_or_sends_junk_harms_no_other() {
    let server = Server::http("2");
    let bystander = connect(server.address);
    assert_greets(&bystander);

    let mut stalled = connect(server.address);
    stalled.write_all(b"GET /hel").unwrap();
    // This one asks until every buffer on the way back is full, and reads nothing.
    let mut unread = connect(server.address);
    unread
        .set_write_timeout(Some(Duration::from_millis(500)))
        .unwrap();
    let requests = b"GET / HTTP/1.1\r\n\r\n".repeat(1000);
    let error = (0..100_000).find_map(|_| unread.write_all(&requests).err());
    assert_eq!(error.unwrap().kind(), ErrorKind::WouldBlock);
    assert_greets(&bystander);

    for _ in 0..20 {
        // Closing over an unread answer resets the connection.
        let mut resetting = connect(server.address);
        resetting.write_all(b"GET /hello HTTP/1.1\r\n\r\n").unwrap();
        resetting.peek(&mut [0]).unwrap();
    }
    for (junk, status) in [
        (&b"\x16\x03\x01\x02\x00\xff"[..], "400"),
        (&[b'A'; 4096], "431"),
        (b"POST / HTTP/1.1\r\n\r\n", "501"),
        (b"GET / HTTP/1.1\r\ncontent-length: 5\r\n\r\nhello", "413"),
    ] {
        assert!(exchange(server.address, junk).starts_with(&format!("HTTP/1.1 {status}")));
    }
    assert_greets(&bystander);
    drop((stalled, unread));
    server.await_figure("connections", |count| count == 2);
}

#[test]
fn a_compute_loop_on_every_core_does_not_stop_the_server() {
    let server = Server::start("echo", 7, &["--cores", "2", "compute"]);
    for round in 0..10 {
        let message = format!("round {round}");
        assert_eq!(exchange(server.address, message.as_bytes()), message);
    }
}

#[test]
fn a_modern_card_with_a_fixed_address_carries_tcp_and_udp() {
    let modern = "--qemu-args=-global virtio-mmio.force-legacy=false";
    let args = ["--cpu", "max", modern, "gobare.ip=10.0.2.15/24,10.0.2.2"];
    let mut server = Server::start("echo", 7, &args);
    server.guest.expect("/24,10.0.2.2");
    assert_eq!(exchange(server.address, b"hello"), "hello");
    server.quit();
}

#[test]
fn the_network_starts_after_a_memory_peak() {
    let mut server = Server::start("echo", 7, &["--memory", "128M", "peak"]);
    assert_eq!(exchange(server.address, b"hello"), "hello");
    server.quit();
}

#[test]
fn datagrams_are_answered_over_the_card() {
    // An isolated network would drop the answers. The guest sends to none but their sender.
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
    let forward = format!("{}:7", address.port());
    let mut guest = Session::start(&mut boot("echo", &["--forward", &forward]));
    guest.expect("listening on 10.0.2.15");
    let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    client.connect(address).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    // More than the card has buffers, so that each is used again.
    for len in (1..=1472).rev().step_by(5) {
        let (mut datagram, mut answer) = (vec![0; len], [0; 2048]);
        fastrand::Rng::with_seed(len as u64).fill(&mut datagram);
        client.send(&datagram).unwrap();
        let count = client.recv(&mut answer).unwrap();
        assert_eq!(answer[..count], datagram);
    }
    Server { guest, address }.quit();
}

#[test]
fn waiting_for_the_network_shows_in_gos_profile() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.out");
    let mut server = Server::start("echo", 7, &["watch", "--trace", trace.to_str().unwrap()]);
    let mut stream = connect(server.address);
    server.guest.expect("a reader has parked");
    stream.write_all(b"x").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    server.quit();
    let line = crate::harness::line_of("tests/programs/echo.rs", "stream.read(");
    assert!(go::delays(&trace, "net", &format!("echo::echo:{line}")) > 0);
}
