//! The run queues that belong to no P and no core.

use super::shared::{PriorityQueues, SharedQueue, Tag};
use crate::cpu::Guard;
use crate::sched::pending::{self, Pending};
use crate::sched::task::state::Runnable;

/// Go's global run queue.
// SAFETY: no other queue has this tag.
pub static NORMAL: SharedQueue = unsafe { SharedQueue::new(Tag::Global) };

/// Goroutines that timers and handlers woke on a core without a P, or without room on its P's list. The
/// next P to schedule takes them.
// SAFETY: as above.
pub static WOKEN: SharedQueue = unsafe { SharedQueue::new(Tag::GlobalWoken) };

/// The goroutines above Normal that any core may run. They never enter a P's queue, so that every
/// core sees the most urgent.
// SAFETY: no other `PriorityQueues` is made with `None`.
pub static URGENT: PriorityQueues = unsafe { PriorityQueues::new(None) };

/// Leaves `goroutines`, which a timer or a handler woke, for whichever P schedules first.
#[inline(never)]
pub fn put_woken(guard: &Guard, goroutines: impl IntoIterator<Item = Runnable>) {
    WOKEN.extend(guard, goroutines);
    pending::request_all(Pending::WOKEN);
}

/// How many Normal goroutines are on the global queues.
#[inline(always)]
pub fn len() -> usize {
    NORMAL.len() + WOKEN.len()
}
