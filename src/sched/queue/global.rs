//! The run queues that belong to no P and no core.

use super::shared::{PriorityQueues, SharedQueue, Tag};
use crate::cpu::Guard;
use crate::sched::pending::{self, Pending};
use crate::sched::task::state::Runnable;

/// Go's global run queue.
// SAFETY: no other queue has this tag.
pub static NORMAL: SharedQueue = unsafe { SharedQueue::new(Tag::Global) };

/// Goroutines that timers woke on a core without a P. The next P to schedule takes them.
// SAFETY: as above.
pub static TIMER_WOKEN: SharedQueue = unsafe { SharedQueue::new(Tag::GlobalTimerWoken) };

/// The goroutines above Normal that any core may run. They never enter a P's queue, so that every
/// core sees the most urgent.
// SAFETY: no other `PriorityQueues` is made with `None`.
pub static URGENT: PriorityQueues = unsafe { PriorityQueues::new(None) };

/// Leaves `g`, which a timer woke, for whichever P schedules first.
#[inline(never)]
pub fn put_timer_woken(guard: &Guard, g: Runnable) {
    TIMER_WOKEN.push(guard, g);
    pending::request_all(Pending::TIMER_WOKEN);
}

/// How many Normal goroutines are on the global queues.
#[inline(always)]
pub fn len() -> usize {
    NORMAL.len() + TIMER_WOKEN.len()
}
