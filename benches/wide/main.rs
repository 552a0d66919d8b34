//! Every public operation, on inputs that nothing was tuned for.
//!
//! A row is named `subject/case/size`. Its figure is for one operation, so along a series of sizes
//! it should stay level, or grow no faster than the size where the job itself does.
#![no_std]
#![no_main]

extern crate alloc;

mod channels;
mod contexts;
mod goroutines;
#[path = "../harness/mod.rs"]
mod harness;
mod locks;
mod memory;
#[cfg(feature = "net")]
mod network;
mod selects;
mod services;
mod timers;

use alloc::string::String;
use core::hint::black_box;
use harness::{Workload, measure};

const WORKLOADS: &[Workload] = &[
    (&["go"], goroutines::starting),
    (&["crowd"], goroutines::crowds),
    (&["chan"], channels::all),
    (&["select"], selects::all),
    (&["sync"], locks::all),
    (&["time"], timers::all),
    (&["context"], contexts::all),
    (&["heap"], memory::heap),
    (&["stack"], memory::stacks),
    (&["future"], services::futures),
    #[cfg(feature = "net")]
    (&["net"], network::all),
    (&["runtime"], services::queries),
    (&["print"], services::printing),
];

/// Enough operations to hide a row's set-up, and few enough to keep the whole run short.
const OPS: usize = 2_000;
/// Numbers of goroutines.
const CROWDS: [usize; 4] = [2, 100, 10_000, 100_000];

#[gobare::main]
fn main() -> Result<(), String> {
    #[cfg(feature = "net")]
    network::start();
    harness::run(WORKLOADS)
}

/// Reports the time of one call of `operation`, with dropping its result.
fn each<T>(name: &str, operation: impl Fn() -> T) {
    repeated(name, OPS, operation);
}

/// The same as [`each`], over `ops` calls.
fn repeated<T>(name: &str, ops: usize, operation: impl Fn() -> T) {
    measure(name, ops, |ops| {
        for _ in 0..ops {
            black_box(&operation());
        }
    });
}

/// Reports the time of one of the `size` operations in `round`. Small rounds are repeated.
fn in_rounds(name: &str, size: usize, round: impl Fn()) {
    let rounds = OPS.div_ceil(size);
    measure(name, rounds * size, |_| (0..rounds).for_each(|_| round()));
}
