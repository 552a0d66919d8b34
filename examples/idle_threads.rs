//! Idle Ms are taken for blocking calls and given back, and there are never more Ms than cores.
//!
//! `GOMAXPROCS=1 GODEBUG=schedtrace=250 cargo run --example idle_threads`
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::{
    go, println, runtime, scope,
    time::{Duration, Instant, Ticker, sleep},
};

const CALLS_EACH: usize = 20;

static TICKS: AtomicUsize = AtomicUsize::new(0);

/// Stands for a polled device that takes a while to answer.
fn slow_call(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

fn round(name: &str, goroutines: usize, locked: bool, call: Duration) {
    let (start, ticks) = (Instant::now(), TICKS.load(Relaxed));
    let calls = AtomicUsize::new(0);
    scope(|scope| {
        for _ in 0..goroutines {
            scope.go(|| {
                let _lock = locked.then(runtime::lock_os_thread);
                for _ in 0..CALLS_EACH {
                    runtime::blocking(|| slow_call(call));
                    calls.fetch_add(1, Relaxed);
                }
            });
        }
    });
    println!(
        "{name}: {goroutines} goroutines made {} calls in {} ms, and the ticker ticked {} times",
        calls.into_inner(),
        start.elapsed().as_millis(),
        TICKS.load(Relaxed) - ticks,
    );
    // Long enough for a SCHED line to show the Ms back at rest.
    sleep(Duration::from_millis(500));
}

#[gobare::main]
fn main() {
    go(|| {
        let ticker = Ticker::new(Duration::from_millis(50));
        for _ in ticker.receiver() {
            TICKS.fetch_add(1, Relaxed);
        }
    });
    round("blocking", 500, false, Duration::from_micros(300));
    round("locked", 50, true, Duration::from_millis(1));
}
