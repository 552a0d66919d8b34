//! Waking futures at deadlines, like Embassy's timer queue.
//!
//! A waker has one entry, for the earliest deadline that it has asked for: once polled, its futures
//! ask again. A waker is the program's code, which may take a critical section or start a timer, so
//! a goroutine calls it rather than a timer callback.

use alloc::collections::BTreeMap;
use core::task::Waker;

use crate::chan::{self, Receiver, Sender};
use crate::cpu::{Cause, Guard, SpinLock, clock, die};
use crate::goroutine::Builder;
use crate::sched::{Priority, WaitReason};

/// What `Waker::will_wake` compares.
type WakerId = (usize, usize);

struct TimerQueue {
    deadlines: BTreeMap<WakerId, u64>,
    queue: BTreeMap<(u64, WakerId), Waker>,
    /// Tells the goroutine, once there is one, that the first deadline has changed.
    changed: Option<Sender<()>>,
}

static TIMER_QUEUE: SpinLock<TimerQueue> = SpinLock::new(TimerQueue {
    deadlines: BTreeMap::new(),
    queue: BTreeMap::new(),
    changed: None,
});

fn waker_id(waker: &Waker) -> WakerId {
    (
        waker.data().addr(),
        core::ptr::from_ref(waker.vtable()).addr(),
    )
}

impl TimerQueue {
    fn first(&self) -> Option<u64> {
        self.queue.keys().next().map(|&(deadline, _)| deadline)
    }

    fn remove(&mut self, waker_id: WakerId) -> Option<Waker> {
        let deadline = self.deadlines.remove(&waker_id)?;
        self.queue.remove(&(deadline, waker_id))
    }
}

/// Applies `change`, and returns any waker that it discards, to be dropped outside the lock.
fn update(change: impl FnOnce(&mut TimerQueue) -> Option<Waker>) -> Option<Waker> {
    let guard = Guard::enter();
    let mut timer_queue = TIMER_QUEUE.lock(&guard);
    let first = timer_queue.first();
    let unused = change(&mut timer_queue);
    if timer_queue.first() != first {
        let _ = timer_queue.changed.get_or_insert_with(start).try_send(());
    }
    unused
}

/// Has `waker` woken at `deadline`, or earlier. Handlers may call it.
pub fn wake_by(deadline: u64, waker: &Waker) {
    if deadline == clock::NEVER {
        return;
    }
    let (waker_id, waker) = (waker_id(waker), waker.clone());
    update(|timer_queue| {
        if timer_queue
            .deadlines
            .get(&waker_id)
            .is_some_and(|&set| set <= deadline)
        {
            return Some(waker);
        }
        let replaced = timer_queue.remove(waker_id);
        timer_queue.deadlines.insert(waker_id, deadline);
        timer_queue.queue.insert((deadline, waker_id), waker);
        replaced
    });
}

/// Removes the entry of a waker whose future has finished.
pub fn cancel(waker: &Waker) {
    update(|timer_queue| timer_queue.remove(waker_id(waker)));
}

fn start() -> Sender<()> {
    let (changed, changes) = chan::bounded(1);
    // The highest priority, so that it never delays a high-priority goroutine's future.
    let builder = Builder::new()
        .name("runtime.futureAlarms")
        .priority(Priority::Highest);
    if builder.go(move || wake_expired(&changes)).is_err() {
        die(Cause::NoMemoryForGoroutine);
    }
    changed
}

fn wake_expired(changes: &Receiver<()>) {
    loop {
        let guard = Guard::enter();
        let mut timer_queue = TIMER_QUEUE.lock(&guard);
        let first = timer_queue.queue.keys().next().copied();
        let due = first.filter(|&(deadline, _)| deadline <= clock::now());
        let waker = due.and_then(|(_, waker_id)| timer_queue.remove(waker_id));
        drop(timer_queue);
        drop(guard);
        match waker {
            Some(waker) => waker.wake(),
            None => _ = changes.recv_as(WaitReason::Future, first.map(|(deadline, _)| deadline)),
        }
    }
}
