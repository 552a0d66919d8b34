//! The watcher: one idle core that polls for a run-next that its P has left waiting.
//!
//! Go wakes a P whenever it fills run-next, and has the thief wait a few microseconds. Here that
//! would cost an interrupt at every hand-off, and serial work would keep changing cores.

#![forbid(unsafe_code)]

use core::time::Duration;

use super::state::{Work, with_state};
use super::steal::stalled_run_next;
use super::wake::{recheck_queues, wake_p};
use crate::cpu::{Guard, clock};
use crate::sched::p::P;

const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// One interval between the watcher's polls.
pub(super) struct Watcher {
    deadline: u64,
    /// The sum of every P's switches when the interval began.
    switches: u32,
}

impl Watcher {
    pub fn new() -> Self {
        let switches = P::all().iter().map(|p| p.queue.switches());
        Self {
            deadline: clock::after(POLL_INTERVAL),
            switches: switches.fold(0, u32::wrapping_add),
        }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline
    }

    /// Once the deadline has passed, wakes a core for a stalled run-next. Returns `None` if this core
    /// is no longer the watcher, as happens when the Ps have stopped switching.
    pub fn poll_if_due(self, guard: &Guard) -> Option<Self> {
        if clock::now() < self.deadline {
            return Some(self);
        }
        let is_stalled = P::all().iter().any(|p| stalled_run_next(p).is_some());
        let (next, core) = (Self::new(), guard.core_index());
        let is_watcher = with_state(guard, |state| {
            if !(state.needs_watcher() && (is_stalled || next.switches != self.switches)) {
                state.stop_watching(core);
            }
            state.is_watcher(core)
        });
        if !is_watcher {
            recheck_queues(guard);
        } else if is_stalled {
            wake_p(guard, Work::Queued);
        }
        is_watcher.then_some(next)
    }
}
