//! How soon a goroutine runs when the cores are busy.

use crate::harness::{duration, report};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::{array, hint::black_box};
use gobare::irq::{Interrupt, Trigger};
use gobare::time::{Duration, Instant, sleep};
use gobare::{Builder, JoinHandle, Priority, chan, go, runtime};

/// A line on which the benchmark machine has no device.
const SPARE_LINE: u32 = 52;

pub fn late_median() {
    report("late_median", while_busy(median_overrun), "ns");
}

pub fn late_high() {
    let overrun = while_busy(|| go_high(median_overrun).join());
    report("late_high", overrun, "ns");
}

/// From raising a level-triggered line to the return of its driver's `wait`: the mean, less the time
/// that reading the clock takes.
pub fn irq_wake() {
    const ROUNDS: u32 = 1000;
    let line = Arc::new(Interrupt::claim_number(SPARE_LINE, Trigger::Level).unwrap());
    let (awaited, (woke, wakes)) = (line.clone(), chan::bounded(1));
    let driver = go_high(move || {
        for _ in 0..ROUNDS {
            awaited.wait();
            woke.send(Instant::now()).unwrap();
        }
    });
    let (mut total, mut reading) = (Duration::ZERO, Duration::ZERO);
    for round in 0..ROUNDS {
        // The counter ticks more slowly than the core, so start at every phase of it.
        (0..round % 16).for_each(|step| _ = black_box(step));
        reading += duration(|| ());
        let raised = Instant::now();
        line.raise();
        while wakes.is_empty() {}
        total += wakes.recv().unwrap() - raised;
    }
    driver.join();
    report(
        "irq_wake",
        (total.saturating_sub(reading) / ROUNDS).as_nanos(),
        "ns",
    );
}

fn go_high<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().priority(Priority::High).go(work).unwrap()
}

/// Runs `work` while every P has a loop that never yields.
fn while_busy<T>(work: impl FnOnce() -> T) -> T {
    let stop = Arc::new(AtomicBool::new(false));
    for _ in 0..runtime::gomaxprocs() {
        let stop = stop.clone();
        go(move || while !stop.load(SeqCst) {});
    }
    let result = work();
    stop.store(true, SeqCst);
    result
}

/// The nanoseconds by which a sleep of 1 ms ends late.
fn median_overrun() -> usize {
    const NAP: Duration = Duration::from_millis(1);
    let mut overruns: [Duration; 21] = array::from_fn(|_| duration(|| sleep(NAP)) - NAP);
    overruns.sort_unstable();
    overruns[overruns.len() / 2].as_nanos() as usize
}
