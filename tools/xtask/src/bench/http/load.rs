//! The client: each connection sends its next request as soon as it has the last one's answer.
//!
//! wrk would open all its connections at once. A port that QEMU forwards has a backlog of one, so
//! most of them would never open, and wrk does not count that as an error.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token};

const REQUEST: &[u8] = b"GET /hello HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: */*\r\n\r\n";
const STATUS: &[u8] = b"HTTP/1.1 200 OK\r\n";
const RESPONSE_END: &[u8] = b"\r\n\r\nHello, world!\n";

const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub per_second: f64,
    pub p99_millis: f64,
}

struct Client {
    stream: mio::net::TcpStream,
    asked: Instant,
    answer: Vec<u8>,
}

impl Client {
    fn send_request(&mut self) -> Result<()> {
        self.answer.clear();
        self.asked = Instant::now();
        Ok(self.stream.write_all(REQUEST)?)
    }

    /// Reads what has come, and tells whether the answer is whole.
    fn is_answered(&mut self) -> Result<bool> {
        let mut buffer = [0; 512];
        while !self.answer.ends_with(RESPONSE_END) {
            let count = match self.stream.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                outcome => outcome?,
            };
            ensure!(count > 0, "the server closed a connection");
            self.answer.extend(&buffer[..count]);
        }
        ensure!(
            self.answer.starts_with(STATUS),
            "wrong answer: {}",
            self.answer.escape_ascii()
        );
        Ok(true)
    }
}

/// Any error on any connection fails the run.
pub fn run(server: SocketAddr, connections: usize) -> Result<Outcome> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(connections));
    let mut clients = Vec::new();
    for index in 0..connections {
        let mut stream = mio::net::TcpStream::from_std(connect(server)?);
        poll.registry()
            .register(&mut stream, Token(index), Interest::READABLE)?;
        clients.push(Client {
            stream,
            asked: Instant::now(),
            answer: Vec::new(),
        });
    }
    clients.iter_mut().try_for_each(Client::send_request)?;

    let start = Instant::now() + WARM_UP;
    let end = start + MEASURED;
    let (mut latencies, mut answered, mut waiting) = (Vec::new(), 0, connections);
    // Late answers count in the latencies, so that a starved connection cannot hide.
    while waiting > 0 {
        poll.poll(&mut events, Some(TIMEOUT))?;
        ensure!(!events.is_empty(), "{waiting} requests were never answered");
        for event in &events {
            let client = &mut clients[event.token().0];
            if !client.is_answered()? {
                continue;
            }
            let now = Instant::now();
            latencies.extend((now >= start).then_some(now - client.asked));
            answered += u32::from((start..end).contains(&now));
            if now < end {
                client.send_request()?;
            } else {
                poll.registry().deregister(&mut client.stream)?;
                waiting -= 1;
            }
        }
    }
    latencies.sort();
    Ok(Outcome {
        per_second: f64::from(answered) / MEASURED.as_secs_f64(),
        p99_millis: latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e3,
    })
}

/// A connection that the server has answered on, so that it has left QEMU's backlog.
fn connect(server: SocketAddr) -> Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(REQUEST)?;
    let (mut answer, mut filled) = ([0; 512], 0);
    while !answer[..filled].ends_with(RESPONSE_END) {
        let count = stream
            .read(&mut answer[filled..])
            .context("no first answer")?;
        ensure!(
            count > 0,
            "wrong answer: {}",
            answer[..filled].escape_ascii()
        );
        filled += count;
    }
    stream.set_nonblocking(true)?;
    Ok(stream)
}
