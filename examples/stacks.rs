//! What a goroutine's stack costs while it waits, and how it grows and shrinks.
//!
//! It needs no more than `--memory 128M`.
#![no_std]
#![no_main]

use core::hint::black_box;

use gobare::runtime::mem_stats;
use gobare::sync::WaitGroup;
use gobare::time::{Duration, sleep};
use gobare::{chan, current, go, println};

const PARKED: usize = 100_000;
const FRAMES: usize = 100_000;

#[gobare::main]
fn main() {
    park_many();

    println!("a new stack has {} KiB", current().stack_size() >> 10);
    descend(1, current().stack_size());
    println!(
        "back at the top it still has {} KiB",
        current().stack_size() >> 10
    );
    sleep(Duration::from_secs(2));
    println!(
        "after a sleep it has shrunk to {} KiB",
        current().stack_size() >> 10
    );
}

fn park_many() {
    static RUNNING: WaitGroup = WaitGroup::new();
    let before = mem_stats();
    let (release, gate) = chan::bounded::<()>(0);
    RUNNING.add(PARKED);
    for _ in 0..PARKED {
        let gate = gate.clone();
        go(move || {
            RUNNING.done();
            gate.recv()
        });
    }
    RUNNING.wait();

    for seconds in [0, 2] {
        sleep(Duration::from_secs(seconds));
        let now = mem_stats();
        println!(
            "{PARKED} goroutines parked for {seconds} s: {} bytes each ({} in stack pages, {} packed)",
            (before.free - now.free) / PARKED,
            now.stack_in_use / PARKED,
            now.stack_packed / PARKED,
        );
    }
    release.close();
}

/// Recurses, and reports each time that the stack is no longer `known_size`.
fn descend(depth: usize, known_size: usize) {
    let frame = [depth; 8];
    let size = current().stack_size();
    if size != known_size {
        println!("{depth:>7} frames deep: {:>5} KiB", size >> 10);
    }
    if depth < FRAMES {
        descend(depth + 1, size);
    }
    // Still at the same address, however often the stack has doubled below it.
    assert_eq!(black_box(&frame)[7], depth);
}
