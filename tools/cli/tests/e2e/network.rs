//! Servers on the virtio card, with clients on this host's loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gobare_cli::install;
use gobare_cli::process::CommandExt;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{Session, boot, free_port};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);
const GREETING: &str = "\r\n\r\nHello, world!\n";

struct Server {
    guest: Session,
    address: SocketAddr,
}

impl Server {
    fn start(example: &str, guest_port: u16, args: &[&str]) -> Self {
        // QEMU and wrk inherit room for a descriptor a connection.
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

    fn figure(&self, name: &str) -> u64 {
        let page = exchange(self.address, b"GET / HTTP/1.0\r\n\r\n");
        let (_, rest) = page.split_once(&format!("<td>{name}<td>")).expect(&page);
        rest.lines().next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn await_figure(&self, name: &str, is_right: impl Fn(u64) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while let figure = self.figure(name)
            && !is_right(figure)
        {
            assert!(Instant::now() < deadline, "{name} stays at {figure}");
            thread::sleep(Duration::from_millis(250));
        }
    }
}

fn connect(server: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect_timeout(&server, PATIENCE).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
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
    let (mut answer, mut filled) = ([0; 200], 0);
    while !answer[..filled].ends_with(GREETING.as_bytes()) {
        let count = stream.read(&mut answer[filled..]).unwrap();
        assert_ne!(count, 0, "{}", answer[..filled].escape_ascii());
        filled += count;
    }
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
    // A forwarded port has a backlog of one, so the connections must open in turn, and leave QEMU
    // the time to accept them.
    const PACING: &str = "local ffi = require 'ffi'; ffi.cdef 'int usleep(unsigned);'
        function setup() ffi.C.usleep(6000) end
        function delay() return 500 end";
    let (server, script) = (Server::http("2"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&script, PACING).unwrap();
    let mut wrk = Command::new(install::system("wrk", "wrk").unwrap());
    wrk.args(["-t500", "-c1000", "-d100", "--timeout", "90", "-s"])
        .arg(script.path());
    let mut wrk = Session::start(wrk.arg(format!("http://{}/hello", server.address)));
    server.await_figure("connections", |count| count > 1000);
    thread::sleep(Duration::from_secs(2));
    assert!(server.figure("goroutines") > 1000);
    wrk.signal(Signal::INT);
    let report = wrk.finish();
    report.exits(0).prints(&["1000 connections", "requests in"]);
    assert!(
        !report.stdout.contains("errors") && !report.stdout.contains("Non-2xx"),
        "{report}"
    );
    assert_eq!(server.figure("connections refused"), 0);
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

    let mut halfway = connect(server.address);
    halfway.write_all(b"GET /hel").unwrap();
    // This one asks until every buffer on the way back is full, and reads nothing.
    let mut deaf = connect(server.address);
    deaf.set_write_timeout(Some(Duration::from_millis(500)))
        .unwrap();
    let requests = b"GET / HTTP/1.1\r\n\r\n".repeat(1000);
    let error = (0..100_000).find_map(|_| deaf.write_all(&requests).err());
    assert_eq!(error.unwrap().kind(), ErrorKind::WouldBlock);
    assert_greets(&bystander);

    for _ in 0..20 {
        // Closing over an unread answer resets the connection.
        let mut hasty = connect(server.address);
        hasty.write_all(b"GET /hello HTTP/1.1\r\n\r\n").unwrap();
        hasty.peek(&mut [0]).unwrap();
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
    drop((halfway, deaf));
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
    // An isolated network drops the guest's datagrams, so the guest says what it got.
    let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    client.send_to(b"a datagram", server.address).unwrap();
    server.guest.expect("received a datagram");
}
