//! The workloads of the Go peer on Tokio's multi-thread runtime.
//!
//! Tokio has no rendezvous channel, so a capacity of one stands in for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use peer_init::runs;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::sync::{Mutex, Notify};
use tokio::task::{JoinSet, yield_now};

#[tokio::main]
async fn main() {
    // The main thread is no worker: from there every hand-off would cross threads.
    tokio::spawn(workloads()).await.unwrap();
    peer_init::finish();
}

async fn workloads() {
    for ops in runs("yield", 200_000) {
        JoinSet::from_iter([ops / 2; 2].map(take_turns))
            .join_all()
            .await;
    }
    for ops in runs("spawn", 100_000) {
        spawn(ops).await;
    }
    for ops in runs("spawn_join", 50_000) {
        for round in 0..ops {
            assert_eq!(tokio::spawn(async move { round }).await.unwrap(), round);
        }
    }
    for ops in runs("pingpong", 100_000) {
        relay(1, ops).await;
    }
    for ops in runs("select4", 100_000) {
        select4(ops).await;
    }
    for ops in runs("mutex", 50_000) {
        let entries = Arc::new(Mutex::new(0));
        let contenders = (0..8).map(|_| contend(entries.clone(), ops / 8));
        JoinSet::from_iter(contenders).join_all().await;
        assert_eq!(*entries.lock().await, ops);
    }
    for ops in runs("ring", 200_000) {
        relay(10_000, ops / 10_000).await;
    }
    for _ in runs("skynet", 111_111) {
        let (root, mut total) = channel(1);
        start_summing(0, 100_000, root);
        assert_eq!(total.recv().await, Some(4_999_950_000));
    }
}

async fn take_turns(turns: usize) {
    for _ in 0..turns {
        yield_now().await;
    }
}

async fn spawn(ops: usize) {
    const BATCH: usize = 100;
    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    static BATCH_OVER: Notify = Notify::const_new();
    for goal in (BATCH..=ops).step_by(BATCH) {
        for _ in 0..BATCH {
            tokio::spawn(async move {
                if FINISHED.fetch_add(1, SeqCst) + 1 == goal {
                    BATCH_OVER.notify_one();
                }
            });
        }
        BATCH_OVER.notified().await;
    }
    assert_eq!(FINISHED.swap(0, SeqCst), ops);
}

/// Passes a counter around `size` tasks and this one, `laps` times.
async fn relay(size: usize, laps: usize) {
    let (head, input) = channel(1);
    let mut tail = (0..size).fold(input, |input, _| incremented(input));
    let mut hops = 0;
    for _ in 0..laps {
        head.send(hops).await.unwrap();
        hops = tail.recv().await.unwrap();
    }
    drop(head);
    assert_eq!((hops, tail.recv().await), (size * laps, None));
}

fn incremented(mut input: Receiver<usize>) -> Receiver<usize> {
    let (output, next) = channel(1);
    tokio::spawn(async move {
        while let Some(value) = input.recv().await {
            output.send(value + 1).await.unwrap();
        }
    });
    next
}

async fn select4(ops: usize) {
    let [mut a, mut b, mut c, mut d] = [ops / 4; 4].map(ones);
    let mut total = 0;
    for _ in 0..ops {
        tokio::select! {
            Some(value) = a.recv() => total += value,
            Some(value) = b.recv() => total += value,
            Some(value) = c.recv() => total += value,
            Some(value) = d.recv() => total += value,
        }
    }
    assert_eq!(total, ops);
}

fn ones(count: usize) -> Receiver<usize> {
    let (output, ones) = channel(1);
    tokio::spawn(async move {
        for _ in 0..count {
            output.send(1).await.unwrap();
        }
    });
    ones
}

async fn contend(entries: Arc<Mutex<usize>>, turns: usize) {
    for _ in 0..turns {
        let mut entries = entries.lock().await;
        *entries += 1;
        yield_now().await;
    }
}

fn start_summing(first: usize, leaves: usize, parent: Sender<usize>) {
    tokio::spawn(async move {
        if leaves == 1 {
            return parent.send(first).await.unwrap();
        }
        let (node, mut sums) = channel(10);
        for child in 0..10 {
            start_summing(first + child * leaves / 10, leaves / 10, node.clone());
        }
        let mut total = 0;
        for _ in 0..10 {
            total += sums.recv().await.unwrap();
        }
        parent.send(total).await.unwrap();
    });
}
