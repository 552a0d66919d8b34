//! A web server with a goroutine for each connection.
//!
//! ```sh
//! cargo run --example http --features net -- --forward 8080:80
//! curl http://127.0.0.1:8080/
//! ```
//!
//! `/` shows the scheduler's and the memory's figures, and `/hello` is a fixed greeting.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::{format, vec};
use core::fmt::Write;

use gobare::net::{self, TcpListener, TcpStream};
use gobare::time::{Duration, Instant};
use gobare::{Builder, println, runtime};
use httparse::{EMPTY_HEADER, Request, Status};

/// The most bytes of a request's line and headers.
const MAX_HEAD: usize = 4096;
const MAX_HEADERS: usize = 32;
/// How long a client may take to send a request.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long it may leave no room for the answer. A relay may never tell us that it has gone.
const STALL: Duration = Duration::from_secs(10);

#[gobare::main]
fn main() -> net::Result<()> {
    let listener = TcpListener::bind("0.0.0.0:80")?;
    println!("listening on {}:80", net::address(None)?.ip);
    loop {
        let (stream, _) = listener.accept()?;
        // If there is no memory for the goroutine, this one connection is closed.
        let _ = Builder::new().go(move || serve(&stream));
    }
}

/// Answers requests until the client leaves, stalls or makes no sense.
fn serve(stream: &TcpStream) -> net::Result<()> {
    stream.set_write_timeout(Some(STALL))?;
    let (mut input, mut filled) = (vec![0; MAX_HEAD], 0);
    let mut output = String::new();
    loop {
        let deadline = Instant::now() + PATIENCE;
        let (used, response) = loop {
            if let Some(answer) = answer(&input[..filled]) {
                break answer;
            }
            // With no time left this fails, which also ends the connection.
            stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
            match stream.read(&mut input[filled..])? {
                0 => return Ok(()),
                count => filled += count,
            }
        };
        response.render(&mut output);
        stream.write_all(output.as_bytes())?;
        if response.is_last {
            // Closing with input unread would reset the connection before the answer is read.
            return stream.flush();
        }
        input.copy_within(used..filled, 0);
        filled -= used;
    }
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: Cow<'static, str>,
    omits_body: bool,
    is_last: bool,
}

impl Response {
    fn text(status: &'static str, body: &'static str) -> Self {
        Self {
            status,
            content_type: "text/plain",
            body: body.into(),
            omits_body: false,
            is_last: false,
        }
    }

    fn refusal(status: &'static str) -> Self {
        Self {
            is_last: true,
            ..Self::text(status, status)
        }
    }

    fn render(&self, output: &mut String) {
        output.clear();
        output.extend([
            "HTTP/1.1 ",
            self.status,
            "\r\nContent-Type: ",
            self.content_type,
        ]);
        let _ = write!(output, "\r\nContent-Length: {}\r\n", self.body.len());
        output.push_str(if self.is_last {
            "Connection: close\r\n\r\n"
        } else {
            "\r\n"
        });
        if !self.omits_body {
            output.push_str(&self.body);
        }
    }
}

/// The size of the first request in `input` and its response, once all of it has come.
fn answer(input: &[u8]) -> Option<(usize, Response)> {
    if input.is_empty() {
        return None;
    }
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    let status = match request.parse(input) {
        Ok(Status::Complete(used)) => return Some((used, respond(&request))),
        Ok(Status::Partial) if input.len() < MAX_HEAD => return None,
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            "431 Request Header Fields Too Large"
        }
        Err(_) => "400 Bad Request",
    };
    Some((input.len(), Response::refusal(status)))
}

fn respond(request: &Request) -> Response {
    let values = |name: &'static str| {
        let named = request
            .headers
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name));
        named
            .flat_map(|header| header.value.split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
    };
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return Response::refusal("501 Not Implemented");
    }
    // A body would be taken for the next request.
    if values("Content-Length").any(|length| length != b"0")
        || values("Transfer-Encoding").next().is_some()
    {
        return Response::refusal("413 Content Too Large");
    }
    let mut response = match request.path.and_then(|path| path.split('?').next()) {
        Some("/hello") => Response::text("200 OK", "Hello, world!\n"),
        Some("/") => Response {
            content_type: "text/html",
            body: figures().into(),
            ..Response::text("200 OK", "")
        },
        _ => Response::text("404 Not Found", "Not found\n"),
    };
    response.omits_body = request.method == Some("HEAD");
    response.is_last = request.version == Some(0)
        || values("Connection").any(|option| option.eq_ignore_ascii_case(b"close"));
    response
}

fn figures() -> String {
    let (sched, memory, net) = (runtime::sched_stats(), runtime::mem_stats(), net::stats());
    let mut page = String::from(
        "<!doctype html>\n<meta http-equiv=refresh content=1>\n<title>gobare</title>\n<table>\n",
    );
    let mut row = |name: &str, value: u64| _ = writeln!(page, "<tr><td>{name}<td>{value}");
    row("seconds since boot", Instant::now().since_boot().as_secs());
    row("goroutines", runtime::num_goroutine() as u64);
    row("GOMAXPROCS", sched.gomaxprocs as u64);
    row("idle procs", sched.idle_procs as u64);
    row("steals", sched.steals);
    row("preemptions", sched.preemptions);
    for (index, core) in sched.cores.iter().enumerate() {
        row(
            &format!("core {index}, busy ms"),
            core.busy.as_millis() as u64,
        );
    }
    row("connections", net.connections as u64);
    row("connections refused", net.refused);
    row("socket buffer bytes", net.buffer_memory as u64);
    row("heap bytes", memory.heap_in_use as u64);
    row("stack bytes", memory.stack_in_use as u64);
    row("packed stack bytes", memory.stack_packed as u64);
    row("free bytes", memory.free as u64);
    page + "</table>\n"
}
