//! The workloads of the Go peer on Embassy. It takes no boot arguments and prints all its rows.
//!
//! This is Embassy at its cheapest: one core, no stacks, no preemption, and a critical section that
//! only masks interrupts. A capacity of one stands in for a rendezvous channel.
#![no_std]
#![no_main]

mod virt;

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use embassy_executor::{SpawnError, SpawnToken, Spawner, task};
use embassy_futures::select::{self, Either4};
use embassy_futures::yield_now;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use embassy_sync::mutex::Mutex;
use embassy_sync::signal::Signal;

type Rendezvous = Channel<CriticalSectionRawMutex, usize, 1>;

const BATCH: usize = 100;
const CONTENDERS: usize = 8;

/// Embassy has no join handle, so tasks leave their results here.
static RESULTS: Channel<CriticalSectionRawMutex, usize, CONTENDERS> = Channel::new();
/// Each workload is a task of its own, so that no enclosing future is polled on its account.
static WORKLOAD_OVER: Signal<CriticalSectionRawMutex, ()> = Signal::new();

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    measure(spawner, "yield", 200_000, take_turns).await;
    measure(spawner, "spawn", 100_000, spawn).await;
    measure(spawner, "spawn_join", 50_000, spawn_join).await;
    measure(spawner, "pingpong", 100_000, pingpong).await;
    measure(spawner, "select4", 100_000, select4).await;
    measure(spawner, "mutex", 50_000, mutex).await;
    virt::power_off()
}

/// Reports the time of one of the `ops` operations of `workload`, after a warm-up of the same size.
async fn measure<Task>(
    spawner: Spawner,
    row: &str,
    ops: usize,
    workload: impl Fn(Spawner, usize) -> Result<SpawnToken<Task>, SpawnError>,
) {
    let run = async || {
        spawner.spawn(workload(spawner, ops).unwrap());
        WORKLOAD_OVER.wait().await;
    };
    run().await;
    let began = start_timing();
    run().await;
    report(row, ops, began);
}

// Out of line, like `report`, so that a profiler can tell where the timed part starts and ends.
#[inline(never)]
fn start_timing() -> usize {
    virt::nanoseconds()
}

#[inline(never)]
fn report(row: &str, ops: usize, began: usize) {
    let each = (virt::nanoseconds() - began + ops / 2) / ops;
    virt::print_line(format_args!("BENCH {row} {each} ns/op"));
}

#[task]
async fn take_turns(spawner: Spawner, ops: usize) {
    #[task]
    async fn partner(turns: usize) {
        for _ in 0..turns {
            yield_now().await;
        }
        RESULTS.send(turns).await;
    }
    spawner.spawn(partner(ops / 2).unwrap());
    for _ in 0..ops / 2 {
        yield_now().await;
    }
    assert_eq!(RESULTS.receive().await, ops / 2);
    WORKLOAD_OVER.signal(());
}

#[task]
async fn spawn(spawner: Spawner, ops: usize) {
    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    #[task(pool_size = BATCH)]
    async fn finish(goal: usize) {
        if FINISHED.fetch_add(1, SeqCst) + 1 == goal {
            RESULTS.send(goal).await;
        }
    }
    for goal in (BATCH..=ops).step_by(BATCH) {
        for _ in 0..BATCH {
            spawner.spawn(finish(goal).unwrap());
        }
        RESULTS.receive().await;
    }
    assert_eq!(FINISHED.swap(0, SeqCst), ops);
    WORKLOAD_OVER.signal(());
}

#[task]
async fn spawn_join(spawner: Spawner, ops: usize) {
    #[task]
    async fn answer(round: usize) {
        RESULTS.send(round).await;
    }
    for round in 0..ops {
        spawner.spawn(answer(round).unwrap());
        assert_eq!(RESULTS.receive().await, round);
    }
    WORKLOAD_OVER.signal(());
}

#[task]
async fn pingpong(spawner: Spawner, ops: usize) {
    static PING: Rendezvous = Channel::new();
    static PONG: Rendezvous = Channel::new();
    #[task]
    async fn increment(laps: usize) {
        for _ in 0..laps {
            let value = PING.receive().await;
            PONG.send(value + 1).await;
        }
    }
    spawner.spawn(increment(ops).unwrap());
    let mut hops = 0;
    for _ in 0..ops {
        PING.send(hops).await;
        hops = PONG.receive().await;
    }
    assert_eq!(hops, ops);
    WORKLOAD_OVER.signal(());
}

#[task]
async fn select4(spawner: Spawner, ops: usize) {
    static SOURCES: [Rendezvous; 4] = [const { Channel::new() }; 4];
    #[task(pool_size = 4)]
    async fn send_ones(output: &'static Rendezvous, count: usize) {
        for _ in 0..count {
            output.send(1).await;
        }
    }
    for source in &SOURCES {
        spawner.spawn(send_ones(source, ops / 4).unwrap());
    }
    let mut total = 0;
    for _ in 0..ops {
        let [a, b, c, d] = SOURCES.each_ref().map(Channel::receive);
        total += match select::select4(a, b, c, d).await {
            Either4::First(value) | Either4::Second(value) => value,
            Either4::Third(value) | Either4::Fourth(value) => value,
        };
    }
    assert_eq!(total, ops);
    WORKLOAD_OVER.signal(());
}

#[task]
async fn mutex(spawner: Spawner, ops: usize) {
    static ENTRIES: Mutex<CriticalSectionRawMutex, usize> = Mutex::new(0);
    #[task(pool_size = CONTENDERS)]
    async fn contend(turns: usize) {
        for _ in 0..turns {
            let mut entries = ENTRIES.lock().await;
            *entries += 1;
            yield_now().await;
        }
        RESULTS.send(turns).await;
    }
    *ENTRIES.lock().await = 0;
    for _ in 0..CONTENDERS {
        spawner.spawn(contend(ops / CONTENDERS).unwrap());
    }
    for _ in 0..CONTENDERS {
        RESULTS.receive().await;
    }
    assert_eq!(*ENTRIES.lock().await, ops);
    WORKLOAD_OVER.signal(());
}
