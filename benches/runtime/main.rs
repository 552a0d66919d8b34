//! gobare's side of the comparison with other runtimes.
//!
//! `benches/peers/go` defines the workloads: each one here does the same work and makes the
//! same checks, through the public API with default settings.
#![no_std]
#![no_main]

extern crate alloc;

mod channels;
mod goroutines;
#[path = "../harness/mod.rs"]
mod harness;
mod latency;
mod memory;

use alloc::string::String;
use harness::{Workload, measure};

/// A workload that reports the time of one of its `ops` operations, under its own name.
macro_rules! timed {
    ($name:literal, $ops:literal, $work:path) => {
        (&[$name], || measure($name, $ops, $work))
    };
}

const WORKLOADS: &[Workload] = &[
    // First, so that it cannot reuse what other workloads left in the caches.
    (&["park", "parked_stack", "parked_total"], memory::park),
    timed!("yield", 200_000, goroutines::take_turns),
    timed!("spawn", 100_000, goroutines::spawn),
    timed!("spawn_join", 50_000, goroutines::spawn_join),
    timed!("pingpong", 100_000, channels::pingpong),
    timed!("buffered", 400_000, channels::buffered),
    timed!("select4", 100_000, channels::select4),
    timed!("mutex", 50_000, goroutines::mutex),
    timed!("ring", 200_000, channels::ring),
    timed!("sleep", 50_000, goroutines::sleep),
    timed!("skynet", 111_111, channels::skynet),
    timed!("sieve", 1_000, channels::sieve),
    timed!("grow", 2_000, memory::grow),
    timed!("alloc", 400_000, memory::alloc),
    (&["late_median"], latency::late_median),
    (&["late_high"], latency::late_high),
    (&["irq_wake"], latency::irq_wake),
    (&["parallel"], goroutines::parallel),
];

#[gobare::main]
fn main() -> Result<(), String> {
    harness::run(WORKLOADS)
}
