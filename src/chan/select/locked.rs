//! Locking all the channels of a select at once.

use super::Case;
use crate::chan::state::State;
use crate::cpu::{Guard, SpinLock};
use crate::sched::random_below;

/// Holds the locks of all the cases' channels: Go's `sellock` and `selunlock`.
pub struct Locked<'a, 'b, const SORTED: bool>(&'a [Case<'b>]);

impl<'a, 'b, const SORTED: bool> Locked<'a, 'b, SORTED> {
    /// Unless `SORTED`, it returns `None` rather than wait for a lock: the order could deadlock,
    /// and a channel may appear twice.
    #[inline(always)]
    pub fn new(guard: &Guard, cases: &'a [Case<'b>]) -> Option<Self> {
        if SORTED {
            Self::each_lock(cases, |lock| lock.lock_raw(guard));
        } else if let Some(busy) = cases
            .iter()
            .position(|case| !case.lock().try_lock_raw(guard))
        {
            // A loop of fixed length can be unrolled.
            for (position, case) in cases.iter().enumerate() {
                if position < busy {
                    // SAFETY: it was taken just now.
                    unsafe { case.lock().unlock_raw() };
                }
            }
            return None;
        }
        Some(Self(cases))
    }

    #[inline(always)]
    fn each_lock(cases: &[Case], mut each: impl FnMut(&SpinLock<State>)) {
        let mut last = None;
        for case in cases {
            if !SORTED || last.replace(case.state) != Some(case.state) {
                each(case.lock());
            }
        }
    }

    /// # Safety
    /// `case` is on one of the locked channels.
    #[inline(always)]
    pub unsafe fn state(&mut self, case: &Case) -> &mut State {
        // SAFETY: its lock is held, and the borrow of `self` keeps this the only reference.
        unsafe { &mut *case.lock().data() }
    }

    #[inline(always)]
    pub fn count_timed(&mut self) -> usize {
        // SAFETY: each is one of the locked cases.
        self.0
            .iter()
            .filter(|case| unsafe { self.state(case) }.is_timed())
            .count()
    }

    /// Picks uniformly among the cases that appear ready, by reservoir sampling.
    #[inline(always)]
    pub fn choose(&mut self, guard: &Guard) -> Option<(usize, Case<'b>)> {
        let (mut chosen, mut ready) = (None, 0);
        for (position, case) in self.0.iter().enumerate() {
            // SAFETY: it is one of the locked cases.
            if unsafe { self.state(case) }.may_be_ready(case.side) {
                ready += 1;
                if ready == 1 || random_below(guard, ready) == 0 {
                    // SAFETY: the select ends when this copy completes.
                    chosen = Some((position, unsafe { case.duplicate() }));
                }
            }
        }
        chosen
    }
}

impl<const SORTED: bool> Drop for Locked<'_, '_, SORTED> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` took exactly these.
        Self::each_lock(self.0, |lock| unsafe { lock.unlock_raw() });
    }
}
