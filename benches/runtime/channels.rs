//! Workloads that pass messages.

use crate::harness::fan_out;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use core::{array, mem};
use gobare::chan::{Sender, bounded};
use gobare::{go, select};

pub fn pingpong(ops: usize) {
    relay(1, ops);
}

pub fn ring(ops: usize) {
    const SIZE: usize = 10_000;
    relay(SIZE, ops / SIZE);
}

/// Passes a counter around `size` goroutines and this one, `laps` times.
fn relay(size: usize, laps: usize) {
    let (first, mut last) = bounded::<usize>(0);
    for _ in 0..size {
        let (output, next) = bounded(0);
        let input = mem::replace(&mut last, next);
        go(move || {
            for value in input.iter() {
                output.send(value + 1).unwrap();
            }
        });
    }
    let mut value = 0;
    for _ in 0..laps {
        first.send(value).unwrap();
        value = last.recv().unwrap();
    }
    drop(first);
    assert!(last.recv().is_err());
    assert_eq!(value, size * laps);
}

pub fn buffered(ops: usize) {
    let (tx, rx) = bounded::<usize>(128);
    let sum = AtomicUsize::new(0);
    fan_out(8, |i| {
        let mut local = 0;
        for _ in 0..ops / 4 {
            if i < 4 {
                tx.send(1).unwrap();
            } else {
                local += rx.recv().unwrap();
            }
        }
        sum.fetch_add(local, SeqCst);
    });
    assert_eq!(sum.into_inner(), ops);
}

pub fn select4(ops: usize) {
    // The senders kept here stop a channel from disconnecting when its goroutine ends.
    let channels: [_; 4] = array::from_fn(|_| bounded::<usize>(0));
    for (tx, _) in &channels {
        let tx = tx.clone();
        go(move || {
            for _ in 0..ops / 4 {
                tx.send(1).unwrap();
            }
        });
    }
    let [(_, a), (_, b), (_, c), (_, d)] = &channels;
    let mut sum = 0;
    for _ in 0..ops {
        select! {
            recv(a) -> value => sum += value.unwrap(),
            recv(b) -> value => sum += value.unwrap(),
            recv(c) -> value => sum += value.unwrap(),
            recv(d) -> value => sum += value.unwrap(),
        }
    }
    assert_eq!(sum, ops);
}

pub fn skynet(_nodes: usize) {
    let (tx, root) = bounded(1);
    go(move || skynet_node(tx, 0, 100_000));
    assert_eq!(root.recv().unwrap(), 4_999_950_000);
}

fn skynet_node(parent: Sender<usize>, first: usize, size: usize) {
    if size == 1 {
        return parent.send(first).unwrap();
    }
    let (tx, children) = bounded(10);
    for i in 0..10 {
        let tx = tx.clone();
        go(move || skynet_node(tx, first + i * size / 10, size / 10));
    }
    let sum = (0..10).map(|_| children.recv().unwrap()).sum();
    parent.send(sum).unwrap();
}

pub fn sieve(ops: usize) {
    let (source, mut last) = bounded::<usize>(0);
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    go(move || {
        for candidate in (2..).take_while(|_| !stopped.load(SeqCst)) {
            source.send(candidate).unwrap();
        }
    });
    let mut prime = 0;
    for _ in 0..ops {
        prime = last.recv().unwrap();
        let (output, next) = bounded(0);
        let input = mem::replace(&mut last, next);
        go(move || {
            for candidate in input.iter() {
                if !candidate.is_multiple_of(prime) {
                    output.send(candidate).unwrap();
                }
            }
        });
    }
    stop.store(true, SeqCst);
    last.iter().for_each(drop);
    assert_eq!(prime, 7919);
}
