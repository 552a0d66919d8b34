//! Workloads that use stacks and the heap.

use crate::harness::{fan_out, report, time_once};
use alloc::{vec, vec::Vec};
use core::hint::black_box;
use gobare::runtime::mem_stats;
use gobare::sync::WaitGroup;
use gobare::time::{Duration, sleep};
use gobare::{chan, go};

pub fn grow(ops: usize) {
    for _ in 0..ops {
        assert_eq!(go(|| descend(black_box(499), &[0; 12])).join(), 500);
    }
}

#[inline(never)]
fn descend(depth: usize, above: &[usize; 12]) -> usize {
    let mut frame = [0; 12];
    frame[depth % 12] = above[(depth + 1) % 12] + 1;
    if depth == 0 {
        return frame[0];
    }
    // Hiding the address makes the optimiser keep the whole frame on the stack.
    descend(depth - 1, black_box(&frame))
}

pub fn alloc(ops: usize) {
    fan_out(4, |_| {
        let mut live = vec![Vec::new(); 256];
        for i in 0..ops / 4 {
            let block = vec![0u8; 16 << (i % 7)];
            // Otherwise the optimiser may drop an allocation that nothing reads.
            black_box(block.as_ptr());
            live[i % 256] = block;
        }
    });
}

/// Starts and blocks 100,000 goroutines, then reports what each holds two seconds later.
pub fn park() {
    const COUNT: usize = 100_000;
    static STARTED: WaitGroup = WaitGroup::new();
    let started = black_box(&STARTED);
    let (release, block) = chan::bounded::<()>(0);
    let before = mem_stats();
    time_once("park", COUNT, &mut || {
        started.add(COUNT);
        for _ in 0..COUNT {
            let block = block.clone();
            go(move || {
                started.done();
                assert!(block.recv().is_err());
            });
        }
        started.wait();
    });
    sleep(Duration::from_secs(2));
    let after = mem_stats();
    let [stacks_before, stacks] = [&before, &after].map(|at| at.stack_in_use + at.stack_packed);
    report("parked_stack", (stacks - stacks_before) / COUNT, "bytes");
    report("parked_total", (before.free - after.free) / COUNT, "bytes");
    drop(release);
}
