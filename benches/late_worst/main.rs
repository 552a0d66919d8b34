//! How late a Highest goroutine can be, under one load after another.
//!
//! Each load is a row `late_worst/<load>`, and `late_worst` is the worst of them. The boot argument
//! `load=a,b` chooses loads.
#![no_std]
#![no_main]

extern crate alloc;

mod crowd;
mod diagnostics;
#[expect(dead_code, reason = "it times no workload")]
#[path = "../harness/mod.rs"]
mod harness;
mod memory;
mod network;
mod probe;
mod timers;
mod waiters;

use alloc::{format, string::String};

use harness::{list_argument, report};

/// Work that runs beside the probe. It ends every goroutine that it starts.
enum Load {
    Fixed(&'static str, fn()),
    /// It runs at each of [`SIZES`].
    Sized(&'static str, fn(usize)),
}

const SIZES: [usize; 2] = [1_000, 100_000];

/// The network comes last, since its goroutines never end.
const LOADS: &[&[Load]] = &[
    timers::LOADS,
    waiters::LOADS,
    memory::LOADS,
    diagnostics::LOADS,
    network::LOADS,
];

#[gobare::main]
fn main() -> Result<(), String> {
    let (wanted, mut worst) = (list_argument("load="), None);
    let is_wanted = |name| wanted.is_empty() || wanted.contains(name);
    let mut measure = |name: &str, load: &dyn Fn()| {
        let late = probe::worst_during(load).as_nanos();
        report(&format!("late_worst/{name}"), late, "ns");
        worst = worst.max(Some(late));
    };
    for load in LOADS.iter().copied().flatten() {
        match load {
            Load::Fixed(name, load) if is_wanted(name) => measure(name, load),
            Load::Sized(name, load) if is_wanted(name) => {
                for size in SIZES {
                    measure(&format!("{name}/{size}"), &|| load(size));
                }
            }
            _ => {}
        }
    }
    report("late_worst", worst.ok_or("load= names no load")?, "ns");
    Ok(())
}
