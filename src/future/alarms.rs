//! Waking futures at deadlines.
//!
//! A waker has one alarm, for the earliest deadline that it has asked for: once polled, its futures
//! ask again. Wakers are the program's code, which may take a critical section or start a timer, so
//! a goroutine calls them and not a timer.

use alloc::collections::BTreeMap;
use core::task::Waker;

use crate::chan::{self, Receiver, Sender};
use crate::cpu::{Cause, Guard, SpinLock, clock, die};
use crate::goroutine::Builder;
use crate::sched::{Priority, WaitReason};

/// What `Waker::will_wake` compares.
type Identity = (usize, usize);

struct Alarms {
    deadlines: BTreeMap<Identity, u64>,
    queue: BTreeMap<(u64, Identity), Waker>,
    /// Tells the goroutine, once there is one, that the first deadline has changed.
    changed: Option<Sender<()>>,
}

static ALARMS: SpinLock<Alarms> = SpinLock::new(Alarms {
    deadlines: BTreeMap::new(),
    queue: BTreeMap::new(),
    changed: None,
});

fn identity(waker: &Waker) -> Identity {
    (
        waker.data().addr(),
        core::ptr::from_ref(waker.vtable()).addr(),
    )
}

impl Alarms {
    fn first(&self) -> Option<u64> {
        self.queue.keys().next().map(|&(deadline, _)| deadline)
    }

    fn remove(&mut self, identity: Identity) -> Option<Waker> {
        let deadline = self.deadlines.remove(&identity)?;
        self.queue.remove(&(deadline, identity))
    }
}

/// `change` returns a waker for which it has no use, to be dropped outside the lock.
fn edit(change: impl FnOnce(&mut Alarms) -> Option<Waker>) -> Option<Waker> {
    let guard = Guard::enter();
    let mut alarms = ALARMS.lock(&guard);
    let first = alarms.first();
    let spare = change(&mut alarms);
    if alarms.first() != first {
        let _ = alarms.changed.get_or_insert_with(start).try_send(());
    }
    spare
}

/// Has `waker` woken at `deadline`, or earlier. Handlers may call it.
pub fn wake_by(deadline: u64, waker: &Waker) {
    if deadline == clock::NEVER {
        return;
    }
    let (identity, waker) = (identity(waker), waker.clone());
    edit(|alarms| {
        if alarms
            .deadlines
            .get(&identity)
            .is_some_and(|&set| set <= deadline)
        {
            return Some(waker);
        }
        let replaced = alarms.remove(identity);
        alarms.deadlines.insert(identity, deadline);
        alarms.queue.insert((deadline, identity), waker);
        replaced
    });
}

/// Takes back the alarm of a waker whose future has finished.
pub fn forget(waker: &Waker) {
    edit(|alarms| alarms.remove(identity(waker)));
}

fn start() -> Sender<()> {
    let (changed, changes) = chan::bounded(1);
    // It must not be what holds up an urgent goroutine's future.
    let ringer = Builder::new()
        .name("runtime.futureAlarms")
        .priority(Priority::Highest);
    if ringer.go(move || ring(&changes)).is_err() {
        die(Cause::NoMemoryForGoroutine);
    }
    changed
}

fn ring(changes: &Receiver<()>) {
    loop {
        let guard = Guard::enter();
        let mut alarms = ALARMS.lock(&guard);
        let first = alarms.queue.keys().next().copied();
        let due = first.filter(|&(deadline, _)| deadline <= clock::now());
        let waker = due.and_then(|(_, identity)| alarms.remove(identity));
        drop(alarms);
        drop(guard);
        match waker {
            Some(waker) => waker.wake(),
            None => _ = changes.recv_as(WaitReason::Future, first.map(|(deadline, _)| deadline)),
        }
    }
}
