//! Prints through a PL011 that takes time over each byte, as QEMU's does not. The last boot
//! argument chooses the scenario.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use embedded_io::{Read, Write};
use gobare::irq::{Interrupt, Trigger};
use gobare::platform::{self, Port, UartDriver};
use gobare::runtime::{self, State, WaitReason};
use gobare::time::{Duration, Instant, sleep};
use gobare::{chan, go, print, println, scope};

const BYTE_NANOS: u64 = 4000;
const FIFO_BYTES: u64 = 32;

/// When the wire will be idle, in nanoseconds since boot.
static IDLE_AT: AtomicU64 = AtomicU64::new(0);
static WANTS_ROOM: AtomicBool = AtomicBool::new(false);

fn now() -> u64 {
    Instant::now().since_boot().as_nanos() as u64
}

struct SlowUart;

// SAFETY: DMA is never turned on.
unsafe impl UartDriver for SlowUart {
    fn name(&self) -> &'static str {
        "slow PL011"
    }

    fn compatible(&self) -> &'static [&'static str] {
        &["arm,pl011"]
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        let (now, idle_at) = (now(), IDLE_AT.load(SeqCst));
        let has_room = idle_at < now + FIFO_BYTES * BYTE_NANOS;
        if has_room {
            IDLE_AT.store(idle_at.max(now) + BYTE_NANOS, SeqCst);
            port.registers.write(0x00, byte.into());
        }
        has_room
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        (port.registers.read(0x18) & 1 << 4 == 0).then(|| port.registers.read(0x00) as u8)
    }

    fn is_drained(&self, _: &Port) -> bool {
        IDLE_AT.load(SeqCst) <= now()
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        port.registers.write(0x38, u32::from(receive) << 4);
        WANTS_ROOM.store(transmit, SeqCst);
    }
}

gobare::console_driver!(SlowUart);

/// Emulates the transmit interrupt, unless the device tree gives the UART no interrupt.
fn start_wire() {
    if let Ok(line) = Interrupt::claim(platform::find_device("arm,pl011").unwrap(), 0) {
        let line = line.attach(|| {});
        go(move || {
            loop {
                sleep(Duration::from_nanos(FIFO_BYTES * BYTE_NANOS / 2));
                if WANTS_ROOM.load(SeqCst) {
                    line.raise();
                }
            }
        });
    }
}

/// Eight goroutines print short lines and some that are longer than the buffer, and a handler joins in.
fn flood() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let spare = Interrupt::claim_number(52, Trigger::Edge).unwrap();
    let attached = spare.attach(|| println!("handler {}", RUNS.fetch_add(1, SeqCst)));
    let handler = &attached;
    scope(|scope| {
        for writer in 0..8 {
            scope.go(move || {
                for line in 0..50 {
                    let width = if line == 5 * writer { 20_000 } else { 100 };
                    println!("writer {writer} {line} {:x<width$}", "");
                    if line % 5 == 0 {
                        handler.raise();
                    }
                }
            });
        }
    });
    while RUNS.load(SeqCst) == 0 {
        gobare::yield_now();
    }
    drop(attached);
    println!("{} handler runs", RUNS.load(SeqCst));
}

fn numbered_lines(count: usize) {
    (0..count).for_each(|line| println!("line {line:03} {:-<90}", ""));
}

/// On one core, main runs again only if the writer parks.
fn writer_parks() {
    let writer = go(|| numbered_lines(300));
    let is_parked = |g: &runtime::GoroutineInfo| g.state == State::Waiting(WaitReason::Io);
    while !runtime::goroutines().iter().any(is_parked) {
        gobare::yield_now();
    }
    writer.join();
    platform::console().flush().unwrap();
    assert!(IDLE_AT.load(SeqCst) <= now(), "the flush ended early");
}

fn handler_overflows() {
    let (done, finished) = chan::bounded(1);
    let handler = Interrupt::claim_number(52, Trigger::Edge)
        .unwrap()
        .attach(move || {
            let start = Instant::now();
            numbered_lines(600);
            done.try_send(start.elapsed()).unwrap();
        });
    handler.raise();
    let took = finished.recv().unwrap();
    assert!(
        took < Duration::from_nanos(600 * 100 * BYTE_NANOS / 10),
        "it waited: {took:?}"
    );
    platform::console().flush().unwrap();
}

fn raw() {
    let mut console = platform::console();
    let mut bytes = [0; 256];
    assert_eq!(
        console.read_timeout(&mut bytes, Duration::from_millis(1)),
        0
    );
    console.set_raw(true);
    print!("ready");
    console.read_exact(&mut bytes).unwrap();
    assert!(bytes.into_iter().eq(0..=255));
    console.set_raw(false);
    println!("every byte came");
}

/// Parks 599 goroutines, so that a dump lists 601 with main and the one of `start_wire`.
fn crowd() {
    let is_parked = |g: &runtime::GoroutineInfo| g.state == State::Waiting(WaitReason::ChanReceive);
    for _ in 0..599 {
        go(|| chan::never::<()>().recv());
    }
    while runtime::goroutines().into_iter().filter(is_parked).count() < 599 {
        sleep(Duration::from_millis(1));
    }
    print!("ready");
    platform::console().read_line();
}

#[gobare::main]
fn main() {
    let scenario = runtime::boot_args().split(' ').next_back().unwrap();
    if scenario != "deadlock" {
        start_wire();
    }
    match scenario {
        "flood" => flood(),
        "parks" => writer_parks(),
        "overflow" => handler_overflows(),
        "raw" => raw(),
        "crowd" => crowd(),
        "exit" => numbered_lines(60),
        "panic" => {
            numbered_lines(60);
            panic!("with output waiting");
        }
        "deadlock" => {
            numbered_lines(60);
            let _ = chan::never::<()>().recv();
        }
        "log" => {
            platform::log_to_console(log::LevelFilter::Info).unwrap();
            log::debug!("hidden");
            log::warn!(target: "motor", "{} degrees", 90);
        }
        _ => panic!("no scenario {scenario}"),
    }
}
