//! Waking futures at deadlines, at the priority of the goroutine that polls them.
//!
//! A waker of [`block_on`](super::block_on) takes the deadline itself. Any other, such as a
//! combinator's or another executor's, is the program's code, which may take a critical section or
//! start a timer. So a goroutine calls it rather than a timer callback, and each priority has a queue
//! and a goroutine of its own.
//!
//! An entry has only the earliest deadline that its owner has asked for: once polled, futures ask
//! again. If there is no memory for an entry or the goroutine, the waker is woken at once. Its future
//! is then polled until its time has come, which is wasteful but right.

use alloc::boxed::Box;
use alloc::string::String;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::task::Waker;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeAtomicLink, UnsafeRef, intrusive_adapter};

use crate::cpu::{Guard, clock};
use crate::goroutine::Builder;
use crate::heap;
use crate::sched::{G, Priority, WaitReason};
use crate::vm::AllocPriority;
use crate::wait::{Parker, WaitLock};

/// So many entries of a queue may come from the runtime's reserve of memory.
const RESERVED_ENTRIES: usize = 64;

static QUEUES: [Queue; Priority::Highest as usize + 1] = [const { Queue::new() }; _];

/// Whose an entry is: a waker's data and table, or an [`Alarm`]'s number and 0.
type Owner = (usize, usize);

struct Entry {
    owner: Owner,
    deadline: u64,
    waker: Waker,
    owner_link: RBTreeAtomicLink,
    deadline_link: RBTreeAtomicLink,
}

intrusive_adapter!(ByOwner = UnsafeRef<Entry>: Entry { owner_link => RBTreeAtomicLink });
intrusive_adapter!(ByDeadline = UnsafeRef<Entry>: Entry { deadline_link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByOwner {
    type Key = Owner;

    fn get_key(&self, entry: &Entry) -> Owner {
        entry.owner
    }
}

impl KeyAdapter<'_> for ByDeadline {
    type Key = (u64, Owner);

    fn get_key(&self, entry: &Entry) -> Self::Key {
        (entry.deadline, entry.owner)
    }
}

/// Each entry is in both trees. One that leaves them is dropped outside the lock, for its waker's sake.
struct Entries {
    by_owner: RBTree<ByOwner>,
    by_deadline: RBTree<ByDeadline>,
    len: usize,
    /// A goroutine has begun to serve them.
    is_served: bool,
}

impl Entries {
    /// Whether the entry of `owner`, if it has one, already wakes `waker` by `deadline`.
    fn covers(&self, owner: Owner, deadline: u64, waker: &Waker) -> Option<bool> {
        let entry = self.by_owner.find(&owner).get();
        entry.map(|entry| entry.deadline <= deadline && entry.waker.will_wake(waker))
    }

    fn insert(&mut self, entry: Box<Entry>) {
        let entry = UnsafeRef::from_box(entry);
        self.by_owner.insert(entry.clone());
        self.by_deadline.insert(entry);
        self.len += 1;
    }

    fn remove(&mut self, owner: Owner) -> Option<Box<Entry>> {
        let deadline = self.by_owner.find_mut(&owner).remove()?.deadline;
        let entry = self.by_deadline.find_mut(&(deadline, owner)).remove()?;
        self.len -= 1;
        // SAFETY: `insert` made it from a box, and both of its references have left their trees.
        Some(unsafe { UnsafeRef::into_box(entry) })
    }

    fn first(&self) -> Option<(u64, Owner)> {
        let first = self.by_deadline.front().get();
        first.map(|entry| (entry.deadline, entry.owner))
    }
}

struct Queue {
    entries: WaitLock<Entries>,
    /// Its goroutine has been spawned.
    is_started: AtomicBool,
}

impl Queue {
    const fn new() -> Self {
        Self {
            entries: WaitLock::new(Entries {
                by_owner: RBTree::new(ByOwner::NEW),
                by_deadline: RBTree::new(ByDeadline::NEW),
                len: 0,
                is_served: false,
            }),
            is_started: AtomicBool::new(false),
        }
    }

    fn of(priority: Priority) -> &'static Self {
        &QUEUES[priority as usize]
    }

    /// Has `waker` woken at `deadline`, or earlier, by a goroutine of `priority`.
    fn schedule(priority: Priority, owner: Owner, deadline: u64, waker: Waker) {
        let queue = Self::of(priority);
        let entries = queue.entries.lock();
        let (is_covered, len) = (entries.covers(owner, deadline, &waker), entries.len);
        drop(entries);
        if is_covered == Some(true) {
            return;
        }
        if !queue.start(priority) {
            return waker.wake();
        }
        let entry = Entry {
            owner,
            deadline,
            waker,
            owner_link: RBTreeAtomicLink::new(),
            deadline_link: RBTreeAtomicLink::new(),
        };
        let source = match len < RESERVED_ENTRIES {
            true => AllocPriority::Runtime,
            false => AllocPriority::Program,
        };
        match heap::try_box(entry, source) {
            Ok(entry) => queue.add(entry),
            Err(entry) => entry.waker.wake(),
        }
    }

    fn add(&self, entry: Box<Entry>) {
        let mut entries = self.entries.lock();
        while let Some(is_covered) = entries.covers(entry.owner, entry.deadline, &entry.waker) {
            // The old entry goes in a step of its own, so that each hold of the lock is short.
            let replaced = (!is_covered).then(|| entries.remove(entry.owner));
            drop(entries);
            if replaced.is_none() {
                return;
            }
            drop(replaced);
            entries = self.entries.lock();
        }
        let is_first = entries.first().is_none_or(|first| entry.deadline < first.0);
        entries.insert(entry);
        if is_first {
            entries.wake_one();
        }
    }

    fn cancel(&self, owner: Owner) {
        let mut entries = self.entries.lock();
        let was_first = entries.first().is_some_and(|first| first.1 == owner);
        let removed = entries.remove(owner);
        // A wait for the old deadline would hide a deadlock until then.
        match was_first {
            true => _ = entries.wake_one(),
            false => drop(entries),
        }
        drop(removed);
    }

    /// Spawns the queue's goroutine unless it has one, and returns whether it has one now.
    fn start(&'static self, priority: Priority) -> bool {
        const NAME: &str = "runtime.futureAlarms";
        if self.is_started.load(Relaxed) {
            return true;
        }
        let mut name = String::new();
        if name.try_reserve_exact(NAME.len()).is_err() {
            return false;
        }
        let builder = Builder::new().name(name + NAME).priority(priority);
        let is_started = builder.go(|| self.serve()).is_ok();
        self.is_started.fetch_or(is_started, Relaxed);
        is_started
    }

    fn serve(&self) {
        // Two callers may have spawned one each.
        if core::mem::replace(&mut self.entries.lock().is_served, true) {
            return;
        }
        loop {
            let mut entries = self.entries.lock();
            let first = entries.first();
            let due = first.filter(|&(deadline, _)| deadline <= clock::now());
            match due.and_then(|(_, owner)| entries.remove(owner)) {
                Some(entry) => {
                    drop(entries);
                    entry.waker.wake();
                }
                None => _ = entries.wait(WaitReason::Future, 0, first.map(|first| first.0)),
            }
        }
    }
}

/// The priority of the code that is polling. A handler comes before every goroutine.
fn polling_priority() -> Priority {
    let guard = Guard::enter();
    match guard.in_interrupt() {
        true => Priority::Highest,
        false => G::current(&guard).attrs.wait_priority(),
    }
}

/// Has `waker` woken at `deadline`, or earlier, for a future that keeps no [`Alarm`]. Handlers may
/// call it.
#[cfg(feature = "embassy-time")]
pub fn wake_by(deadline: u64, waker: &Waker) {
    if let Some(parker) = Parker::of(waker) {
        parker.wake_by(deadline);
    } else if deadline != clock::NEVER {
        // Only an owned waker has a lasting identity: a borrowed one may point into a stack frame.
        let waker = waker.clone();
        let owner = (
            waker.data().addr(),
            core::ptr::from_ref(waker.vtable()).addr(),
        );
        Queue::schedule(polling_priority(), owner, deadline, waker);
    }
}

/// One future's entry, which is cancelled when this is dropped.
#[derive(Default)]
pub struct Alarm(Option<(Priority, Owner)>);

impl Alarm {
    /// Has `waker` woken at `deadline`, or earlier, instead of any other. Handlers may call it.
    pub fn set(&mut self, deadline: u64, waker: &Waker) {
        static LAST_NUMBER: AtomicUsize = AtomicUsize::new(0);
        if let Some(parker) = Parker::of(waker) {
            self.cancel();
            return parker.wake_by(deadline);
        }
        let priority = polling_priority();
        if self.0.is_some_and(|(queued_at, _)| queued_at != priority) {
            self.cancel();
        }
        let new = || (priority, (LAST_NUMBER.fetch_add(1, Relaxed), 0));
        let (_, owner) = *self.0.get_or_insert_with(new);
        Queue::schedule(priority, owner, deadline, waker.clone());
    }

    fn cancel(&mut self) {
        if let Some((priority, owner)) = self.0.take() {
            Queue::of(priority).cancel(owner);
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.cancel();
    }
}
