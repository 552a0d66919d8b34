//! Something for each view of `go tool trace` to show.
//!
//! ```sh
//! cargo run --example trace -- --trace trace.out
//! go tool trace trace.out
//! ```
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{format, sync::Arc, vec, vec::Vec};
use core::hint::black_box;

use gobare::sync::WaitGroup;
use gobare::time::{self, Duration, Instant};
use gobare::{chan, go, println, runtime, trace};

#[gobare::main]
fn main() {
    allocate_in_parallel();
    runtime::blocking(|| keep_busy(Duration::from_millis(20)));
    run_task();
    pass_values();
    println!("done");
}

/// Twenty goroutines share the cores, and the heap rises and falls.
fn allocate_in_parallel() {
    let group = Arc::new(WaitGroup::new());
    for _ in 0..20 {
        group.go(|| {
            let blocks: Vec<_> = (0..200).map(|_| vec![1u8; 2000]).collect();
            keep_busy(Duration::from_millis(3));
            black_box(blocks);
        });
    }
    group.wait();
}

/// One task, with a region in each of ten goroutines.
fn run_task() {
    let task = &trace::task("myTask");
    gobare::scope(|scope| {
        for number in 0..10 {
            scope.go(move || {
                task.region("myRegion", || keep_busy(Duration::from_millis(2)));
                task.log("finished", &format!("number {number}"));
            });
        }
    });
}

/// A consumer that has to wait for each of five values.
fn pass_values() {
    let (sender, receiver) = chan::bounded(0);
    let consumer = go(move || receiver.iter().for_each(keep_busy));
    for _ in 0..5 {
        time::sleep(Duration::from_millis(4));
        sender.send(Duration::from_millis(2)).unwrap();
    }
    drop(sender);
    consumer.join();
}

fn keep_busy(duration: Duration) {
    let started = Instant::now();
    while started.elapsed() < duration {}
}
