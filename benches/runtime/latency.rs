//! How soon a goroutine runs when the cores are busy.

use crate::harness::{duration, report};
use alloc::{sync::Arc, vec, vec::Vec};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::{array, hint::black_box};
use gobare::irq::{Interrupt, Trigger};
use gobare::time::{Duration, Instant, sleep};
use gobare::{Builder, JoinHandle, Priority, chan, go, print, runtime};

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

/// The most by which a High goroutine's short sleeps overrun, while others spawn, allocate, print,
/// grow their stacks and get packed.
pub fn late_worst() {
    const NAP: Duration = Duration::from_micros(10);
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    let probe = go_high(move || {
        let mut worst = Duration::ZERO;
        while !stopped.load(SeqCst) {
            worst = worst.max(duration(|| sleep(NAP)) - NAP);
        }
        worst
    });

    let (release, released) = chan::bounded::<()>(0);
    let (start, mut parked) = (Instant::now(), Vec::new());
    let packed_before = runtime::mem_stats().stack_packed;
    for round in 0.. {
        parked.extend((0..20).map(|depth| {
            let released = released.clone();
            go(move || {
                descend(depth * depth);
                let _ = released.recv();
            })
        }));
        drop(black_box(vec![1u8; 16 << (round % 18)]));
        print!("{:200}\r", "");
        sleep(Duration::from_millis(20));
        if runtime::mem_stats().stack_packed > packed_before + (64 << 10) {
            break;
        }
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "no stacks were packed"
        );
    }
    drop(release);
    parked.into_iter().for_each(JoinHandle::join);
    stop.store(true, SeqCst);
    print!("\n");
    report("late_worst", probe.join().as_nanos(), "ns");
}

#[inline(never)]
fn descend(depth: usize) {
    let frame = black_box([0u8; 2048]);
    if depth > 0 {
        descend(depth - 1);
    }
    black_box(&frame);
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
