//! Priority inheritance: a goroutine that waits for a mutex *boosts* the owner to its own priority,
//! which the owner keeps until it holds no mutex.
//!
//! Boosting is one store. If the owner is on a run queue it must also be moved, and if it waits for
//! another mutex it is woken, to boost that one's owner in turn. The owner can be between two of those
//! places just then, and closing that gap would put a barrier in every wake-up. So the waiter checks
//! again shortly afterwards, and then once a slice.

use core::time::Duration;

use super::claim::{WaitOptions, wake_for_boost};
use crate::cpu::{Guard, GuardToken, clock};
use crate::sched::{self, G, GPtr, Priority};

const FIRST_RECHECK: Duration = Duration::from_micros(50);

/// What one call of `lock` remembers of its boosting.
#[derive(Default)]
pub struct PriorityBoost {
    recheck_at: Option<u64>,
}

impl PriorityBoost {
    /// Boosts `owner` to the running goroutine's priority. Returns how to wait, for a caller that gives
    /// up at `deadline` and otherwise calls again when it wakes.
    ///
    /// # Safety
    /// The owner's descriptor is alive.
    #[inline(always)]
    pub unsafe fn apply(
        &mut self,
        guard: &Guard,
        owner: GPtr,
        now: u64,
        deadline: Option<u64>,
    ) -> WaitOptions {
        let me = G::current(guard);
        let mut options = WaitOptions::until(deadline);
        options.wake_on_boost = me.holds_mutex();
        // SAFETY: the caller's promise.
        unsafe {
            if me.attrs.priority() > Priority::Normal && !owner.as_ref().is_placeholder() {
                let recheck = self.boost(guard.token(), owner, now);
                options.deadline = Some(deadline.map_or(recheck, |deadline| deadline.min(recheck)));
                options.background = deadline.is_none();
            }
        }
        options
    }

    /// Returns when to check again.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    #[inline(never)]
    unsafe fn boost(&mut self, token: GuardToken, owner: GPtr, now: u64) -> u64 {
        let guard = &token.guard();
        let priority = G::current(guard).attrs.priority();
        // SAFETY: the caller's promise.
        let boosted = unsafe { owner.as_ref() }.attrs.boost(priority);
        let recheck_at = match self.recheck_at {
            _ if boosted => now + clock::ticks(FIRST_RECHECK),
            // A wake-up that changed nothing is not passed on, or it would go round a cycle for ever.
            Some(recheck_at) if now < recheck_at => return recheck_at,
            _ => now + sched::time_slice(),
        };
        // SAFETY: the caller's promise.
        unsafe {
            if !wake_for_boost(guard, owner) {
                sched::requeue(guard, owner);
            }
        }
        *self.recheck_at.insert(recheck_at)
    }
}
