//! How soon a goroutine runs when the cores are busy.

use crate::harness::{duration, report};
use alloc::sync::Arc;
use core::array;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use gobare::time::{Duration, sleep};
use gobare::{go, runtime};

pub fn late_median() {
    report("late_median", while_busy(median_overrun), "ns");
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
