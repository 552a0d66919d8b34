//! A blocking call keeps its core but not its P, so the other goroutines and their timers go on.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gobare::{
    println, runtime, scope,
    time::{Duration, Instant, sleep},
};

const CALL: Duration = Duration::from_millis(200);
const WORKERS: usize = 8;

/// Stands for a driver or a firmware call that holds its core with interrupts masked.
fn slow_call(calling: &AtomicBool) -> usize {
    runtime::without_interrupts(|| {
        calling.store(true, Relaxed);
        let start = Instant::now();
        while start.elapsed() < CALL {}
        calling.store(false, Relaxed);
        runtime::core_id()
    })
}

fn demonstrate(procs: usize) {
    runtime::set_gomaxprocs(procs);
    let (calling, over) = (AtomicBool::new(false), AtomicBool::new(false));
    let (wakes, cores) = (AtomicUsize::new(0), AtomicUsize::new(0));

    let blocked_core = scope(|scope| {
        // These are still in this P's queue when the call begins.
        for _ in 0..WORKERS {
            scope.go(|| {
                while !over.load(Relaxed) {
                    sleep(Duration::from_millis(5));
                    runtime::without_interrupts(|| {
                        if calling.load(Relaxed) {
                            wakes.fetch_add(1, Relaxed);
                            cores.fetch_or(1 << runtime::core_id(), Relaxed);
                        }
                    });
                }
            });
        }
        let core = runtime::blocking(|| slow_call(&calling));
        over.store(true, Relaxed);
        core
    });

    let (wakes, cores) = (wakes.into_inner(), cores.into_inner());
    let cores: Vec<_> = (0..runtime::num_cpu())
        .filter(|core| cores >> core & 1 == 1)
        .collect();
    println!("GOMAXPROCS={}", runtime::gomaxprocs());
    println!("  core {blocked_core} sat in a call for {CALL:?} with interrupts masked");
    println!("  meanwhile {WORKERS} goroutines woke {wakes} times, on cores {cores:?}");
}

#[gobare::main]
fn main() {
    // An idle M takes over the only P.
    demonstrate(1);
    // No M is without a P, so the others serve its queue and timers.
    demonstrate(runtime::num_cpu());
}
