//! Crowds on channels, locks, contexts and run queues.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gobare::chan::{self, Select};
use gobare::context::Context;
use gobare::runtime::blocking;
use gobare::sync::{Barrier, Condvar, Mutex, RwLock, Semaphore};
use gobare::time::{Duration, Instant, sleep};
use gobare::{Priority, select, yield_now};

use crate::Load::{self, Fixed, Sized};
use crate::crowd::Crowd;
use crate::probe;

pub const LOADS: &[Load] = &[
    Sized("close", close),
    Sized("backlog", backlog),
    Fixed("large_messages", large_messages),
    Sized("stale_waiters", stale_waiters),
    Sized("cancel_wide", cancel_wide),
    Sized("cancel_deep", cancel_deep),
    Sized("mutex", |size| mutex(size, Priority::Normal)),
    Sized("high_mutex", |size| mutex(size, Priority::High)),
    Sized("mutex_chain", mutex_chain),
    Sized("readers", readers),
    Sized("broadcasts", broadcasts),
    Fixed("select", || large_select(10_000)),
    Fixed("select_timers", select_timers),
    Fixed("full_run_queue", full_run_queue),
];

fn normal(size: usize) -> Crowd {
    Crowd::new(size, Priority::Normal)
}

fn close(size: usize) {
    let (sender, receiver) = chan::bounded::<()>(0);
    normal(size).run(|_| assert!(receiver.recv().is_err()), || drop(sender));
}

/// An unbounded channel fills, is half emptied, and is dropped with the rest.
fn backlog(size: usize) {
    let (sender, receiver) = chan::unbounded();
    (0..size).for_each(|id| sender.send(Box::new(id)).unwrap());
    assert!(receiver.iter().take(size / 2).is_sorted());
    probe::focus();
    drop(receiver);
}

/// Messages of 4 KiB pass through a full buffer, from senders that are parked.
fn large_messages() {
    let (sender, receiver) = chan::bounded(4);
    let send = |id| sender.send([id; 512]).unwrap();
    normal(100).run(send, || {
        assert!(
            receiver
                .iter()
                .take(100)
                .all(|message| message[0] == message[511])
        );
    });
}

/// The first close leaves a stale waiter of every goroutine on the other channels.
fn stale_waiters(size: usize) {
    let [(a, from_a), (b, from_b), (c, from_c)] = [(); 3].map(|()| chan::bounded::<()>(0));
    let wait =
        |_| select! { recv(from_a) -> _ => {}, recv(from_b) -> _ => {}, recv(from_c) -> _ => {} };
    normal(size).run(wait, || {
        // High, so that no waiter runs in between.
        let close = |_| {
            a.close();
            assert!(b.try_send(()).is_err());
            c.close();
        };
        Crowd::new(1, Priority::High).run_alone(close);
    });
}

fn cancel_wide(size: usize) {
    let (root, cancel) = Context::background().with_cancel();
    let wait = |_| {
        let (child, _cancel) = root.with_cancel();
        assert!(child.done().recv().is_err());
    };
    normal(size).run(wait, || cancel.cancel());
}

/// A High goroutine waits at the far end.
fn cancel_deep(size: usize) {
    let mut chain = Vec::from([Context::background().with_cancel()]);
    (0..size).for_each(|parent| chain.push(chain[parent].0.with_cancel()));
    let wait = |_| assert!(chain[size].0.done().recv().is_err());
    Crowd::new(1, Priority::High).run(wait, || chain[0].1.cancel());
}

fn mutex(size: usize, priority: Priority) {
    let count = Mutex::new(0);
    let held = count.lock();
    Crowd::new(size, priority).run(|_| *count.lock() += 1, || drop(held));
    assert_eq!(count.into_inner(), size);
}

/// Each goroutine holds one mutex and waits for the one before, and High ones boost them all: one
/// that gives up, and one that does not.
fn mutex_chain(size: usize) {
    let locks = Vec::from_iter((0..=size).map(|_| Mutex::new(())));
    let (held, all_hold) = (locks[0].lock(), Barrier::new(size + 1));
    let link = |id: usize| {
        let _own = locks[id + 1].lock();
        all_hold.wait();
        drop(locks[id].lock());
    };
    normal(size).run(link, || {
        all_hold.wait();
        let patience = Duration::from_micros(10 * size as u64);
        Crowd::new(1, Priority::High)
            .run_alone(|_| assert!(locks[size].try_lock_for(patience).is_none()));
        Crowd::new(1, Priority::High).run(|_| drop(locks[size].lock()), || drop(held));
    });
}

/// A High writer boosts readers that wait on a channel, and then more readers queue behind it.
fn readers(size: usize) {
    let (lock, (release, released)) = (RwLock::new(()), chan::bounded::<()>(0));
    let read = |_| {
        let held = lock.read();
        assert!(released.recv().is_err());
        drop(held);
        drop(lock.read());
    };
    normal(size).run(read, || {
        Crowd::new(1, Priority::High).run(|_| drop(lock.write()), || drop(release));
    });
}

fn broadcasts(size: usize) {
    let (open, opened, permits) = (Mutex::new(false), Condvar::new(), Semaphore::new(0));
    let all_here = Barrier::new(size + 1);
    let pass = |_| {
        opened.wait_while(&mut open.lock(), |open| !*open);
        all_here.wait();
        permits.acquire().forget();
    };
    normal(size).run(pass, || {
        *open.lock() = true;
        opened.notify_all();
        all_here.wait();
        sleep(Duration::from_nanos(500 * size as u64));
        permits.release(size);
    });
}

/// It polls, times out, is woken, and finds a case ready.
fn large_select(size: usize) {
    let channels = Vec::from_iter((0..size).map(|_| chan::bounded::<()>(1)));
    let mut select = Select::new();
    channels
        .iter()
        .for_each(|(_, receiver)| _ = select.recv(receiver));
    assert!(select.try_select().is_err());
    assert!(select.select_timeout(Duration::from_millis(5)).is_err());
    let send = |id: usize| {
        sleep(Duration::from_millis(10));
        channels[size - 1 - id].0.send(()).unwrap();
    };
    normal(2).run(send, || {
        for _ in 0..2 {
            let operation = select.select();
            let index = operation.index();
            operation.recv(&channels[index].1).unwrap();
        }
    });
}

/// The most cases that are locked together, of which any number start a timer among many.
fn select_timers() {
    let (far, stop) = (
        Instant::now() + Duration::from_secs(3600),
        chan::bounded::<()>(0),
    );
    let scatter = |id: usize| far + Duration::from_micros((id * 7_919 % 100_000) as u64);
    normal(100_000).run(
        |id| assert!(stop.1.recv_deadline(scatter(id)).is_err()),
        || {
            // Two of them, so that one leaves its queues just after the other has joined its own.
            normal(2).run_alone(|_| {
                for round in 0..100 {
                    let timers = [0, 1, 2, 3, 4, 5, 6, 7].map(|id| match id <= round % 8 {
                        true => chan::at(scatter(8 * round + id)),
                        false => chan::never(),
                    });
                    let mut select = Select::new();
                    timers.iter().for_each(|timer| _ = select.recv(timer));
                    assert!(select.select_timeout(Duration::from_micros(20)).is_err());
                }
            });
            stop.0.close();
        },
    );
}

/// Rings overflow, are drawn on at ticks, and are handed off, with a boosted goroutine at the back.
fn full_run_queue() {
    let (stop, lock) = (AtomicBool::new(false), Mutex::new(()));
    let take_turns = |_| {
        while !stop.load(Relaxed) {
            yield_now();
        }
    };
    normal(1_000).run(take_turns, || {
        for _ in 0..100 {
            blocking(|| ());
            let held = lock.lock();
            let boost = |_| {
                sleep(Duration::from_micros(5));
                drop(lock.lock());
            };
            Crowd::new(1, Priority::High).run(boost, || {
                yield_now();
                drop(held);
            });
        }
        stop.store(true, Relaxed);
    });
}
