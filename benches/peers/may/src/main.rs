//! The workloads of the Go peer on `may`, whose coroutines have stacks but are never preempted.
//!
//! Its channels are unbounded, which makes a send cheaper than a rendezvous.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use may::coroutine::{scope, yield_now};
use may::go;
use may::sync::mpsc::{Receiver, channel};
use may::sync::{Mutex, Semphore};
use peer_init::runs;

fn main() {
    // The main thread is no worker: from there every hand-off would cross threads.
    go!(workloads).join().unwrap();
    peer_init::finish();
}

fn workloads() {
    runs("yield", 200_000).for_each(|ops| share_out(ops, 2, yield_now));
    runs("spawn", 100_000).for_each(spawn);
    runs("spawn_join", 50_000).for_each(spawn_join);
    runs("pingpong", 100_000).for_each(|ops| relay(1, ops));
    runs("mutex", 50_000).for_each(mutex);
    runs("ring", 200_000).for_each(|ops| relay(10_000, ops / 10_000));
}

/// Performs `operation` `ops` times in all, on `workers` coroutines.
fn share_out(ops: usize, workers: usize, operation: impl Fn() + Sync) {
    scope(|scope| {
        for _ in 0..workers {
            go!(scope, || (0..ops / workers).for_each(|_| operation()));
        }
    });
}

fn spawn(ops: usize) {
    const BATCH: usize = 100;
    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    let batch_over = Arc::new(Semphore::new(0));
    for goal in (BATCH..=ops).step_by(BATCH) {
        for _ in 0..BATCH {
            let batch_over = batch_over.clone();
            go!(move || {
                if FINISHED.fetch_add(1, SeqCst) + 1 == goal {
                    batch_over.post();
                }
            });
        }
        batch_over.wait();
    }
    assert_eq!(FINISHED.swap(0, SeqCst), ops);
}

fn spawn_join(ops: usize) {
    for round in 0..ops {
        assert_eq!(go!(move || round).join().unwrap(), round);
    }
}

/// Passes a counter around `size` coroutines and this one, `laps` times.
fn relay(size: usize, laps: usize) {
    let (head, input) = channel();
    let tail = (0..size).fold(input, |input, _| incremented(input));
    let hops = (0..laps).fold(0, |hops, _| {
        head.send(hops).unwrap();
        tail.recv().unwrap()
    });
    drop(head);
    assert_eq!((hops, tail.recv().ok()), (size * laps, None));
}

fn incremented(input: Receiver<usize>) -> Receiver<usize> {
    let (output, next) = channel();
    go!(move || {
        for value in input {
            output.send(value + 1).unwrap();
        }
    });
    next
}

fn mutex(ops: usize) {
    let entries = Mutex::new(0);
    share_out(ops, 8, || {
        let mut entries = entries.lock().unwrap();
        *entries += 1;
        yield_now();
    });
    assert_eq!(entries.into_inner().unwrap(), ops);
}
