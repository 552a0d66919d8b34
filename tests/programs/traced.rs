//! Programs whose traces are checked from outside. A boot argument picks one.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{format, sync::Arc, vec::Vec};
use core::hint::black_box;

use embedded_io::{ErrorKind, ErrorType, Write};
use gobare::irq::{Interrupt, Trigger};
use gobare::sync::Mutex;
use gobare::time::{self, Duration};
use gobare::{Builder, Priority, chan, go, print, println, runtime, trace, yield_now};

/// No device of QEMU's `virt` uses it.
const SPARE_LINE: u32 = 200;

#[gobare::main]
fn main() {
    let mut words = runtime::boot_args().split_whitespace();
    match words.find_map(|word| word.strip_prefix("case=")) {
        Some("parts") => parts(),
        Some("writer") => writer(),
        Some("corners") => corners(),
        Some("flood") => flood(),
        Some("crash") => crash(),
        Some("crash-in-pass") => crash_in_a_pass(),
        other => panic!("no such case: {other:?}"),
    }
}

/// Two traces, each of which begins among goroutines that are already at work.
fn parts() {
    let (_keep_open, never) = chan::bounded::<()>(0);
    Builder::new()
        .name("asleep")
        .go(move || never.recv())
        .unwrap();
    go(|| {
        loop {
            runtime::blocking(|| time::sleep(Duration::from_micros(300)))
        }
    });
    for (name, start) in [
        ("first", trace::start as fn() -> _),
        ("second", trace::start_flight_recorder),
    ] {
        time::sleep(Duration::from_millis(2));
        trace::log("outside", "");
        start().unwrap();
        assert_eq!(trace::start(), Err(trace::Error::AlreadyStarted));
        trace::region(name, || time::sleep(Duration::from_millis(2)));
        trace::stop().unwrap();
        assert!(!trace::is_enabled());
    }
}

/// Takes a few bytes at a time, and fails once it holds `room`.
struct Memory {
    bytes: Arc<Mutex<Vec<u8>>>,
    room: usize,
}

impl ErrorType for Memory {
    type Error = ErrorKind;
}

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let mut held = self.bytes.lock();
        let taken = &bytes[..bytes.len().min(50)];
        held.extend(taken);
        (held.len() <= self.room)
            .then_some(taken.len())
            .ok_or(ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}

fn writer() {
    trace::set_buffer_size(usize::MAX);
    assert_eq!(trace::start(), Err(trace::Error::OutOfMemory));
    trace::set_buffer_size(64 << 10);
    let bytes = Arc::default();
    trace::start_to(Memory { bytes, room: 10 }).unwrap();
    assert_eq!(
        trace::stop(),
        Err(trace::Error::Write(ErrorKind::BrokenPipe))
    );

    let (bytes, room) = (Arc::new(Mutex::new(Vec::new())), usize::MAX);
    trace::start_to(Memory {
        bytes: bytes.clone(),
        room,
    })
    .unwrap();
    trace::log("stored", "early");
    while bytes.lock().is_empty() {
        time::sleep(Duration::from_millis(10));
    }
    trace::log("stored", "late");
    trace::stop().unwrap();
    print!("{}", str::from_utf8(&bytes.lock()).unwrap());
}

/// Situations that Go's trace format has no events for.
fn corners() {
    runtime::blocking(|| {
        trace::region("without a P", || go(|| trace::log("child", "")).join());
    });
    let (tell, told) = chan::bounded(1);
    let line = Interrupt::claim_number(SPARE_LINE, Trigger::Edge).unwrap();
    let handler = line.attach(move || trace::region("in a handler", || tell.try_send(()).unwrap()));
    handler.raise();
    told.recv().unwrap();
    runtime::reserve_core(1);
    let reserved = Builder::new().core(1).go(|| {
        runtime::blocking(|| ());
        trace::region("reserved", || time::sleep(Duration::from_millis(1)));
    });
    reserved.unwrap().join();
    runtime::set_gomaxprocs(1);
    go(|| black_box([0u8; 20_000]).len()).join();
    let outer = trace::task("outer");
    outer.subtask("inner").log("long", &"é".repeat(1000));
}

/// Far more events than small buffers hold.
fn flood() {
    (0..20_000).for_each(|_| trace::log("flood", ""));
    time::sleep(Duration::from_millis(300));
    trace::log("after", "the flood");
}

fn crash() {
    Builder::new()
        .name("bystander")
        .go(|| {
            loop {
                time::sleep(Duration::from_millis(1))
            }
        })
        .unwrap();
    for step in 0..5000 {
        trace::log("step", &format!("number {step}"));
        yield_now();
    }
    println!("about to fail");
    panic!("the motor is on fire");
}

/// Fails while the writer is encoding, `after_us=N` microseconds after that has begun its first pass.
fn crash_in_a_pass() {
    let after = runtime::boot_words().find_map(|word| word.strip_prefix("after_us=")?.parse().ok());
    yield_now();
    let due = time::Instant::now() + Duration::from_micros(100_000 + after.unwrap_or(0));
    (0..5000).for_each(|step| trace::log("step", &format!("number {step}")));
    let fail = move || {
        time::sleep_until(due);
        let is_writing = |g: &runtime::GoroutineInfo| {
            g.name.as_deref() == Some("runtime.traceWriter") && g.state == runtime::State::Runnable
        };
        assert!(runtime::goroutines().iter().any(is_writing));
        panic!("the motor is on fire");
    };
    Builder::new()
        .priority(Priority::High)
        .go(fail)
        .unwrap()
        .join();
}
