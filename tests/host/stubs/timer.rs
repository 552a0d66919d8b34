//! The kernel's `timer`, with one base for all threads and a clock that the test moves.

#[path = "../../../src/timer/levels.rs"]
mod levels;
#[path = "../../../src/timer/queue/mod.rs"]
mod queue;
#[expect(dead_code, reason = "there is one base")]
#[path = "../../../src/timer/raw.rs"]
mod raw;
#[path = "../../../src/timer/typed.rs"]
mod typed;

pub use base::*;
pub use raw::*;
pub use typed::*;

mod base {
    use std::ptr::NonNull;

    use super::levels::{Levels, fire_first};
    use super::{Level, RawTimer};
    use crate::arch::counter::frequency;
    use crate::cpu::atomic::{AtomicU64, Ordering::Relaxed};
    use crate::cpu::{Guard, SpinLock, relax};
    use crate::sched;

    // One for each test, since all the threads of a model run on the thread of its test.
    thread_local! {
        static NOW: AtomicU64 = const { AtomicU64::new(0) };
        static TIMERS: SpinLock<Levels> = const { SpinLock::new(Levels::new()) };
    }

    pub fn now() -> u64 {
        // A plain load could see an old time.
        NOW.with(|now| now.fetch_add(0, Relaxed))
    }

    /// Moves the clock on by a minute, and fires the timers that are due.
    pub fn pass_time() {
        NOW.with(|now| now.fetch_add(60 * frequency(), Relaxed));
        fire_due(&Guard::enter());
    }

    /// What the timer interrupt and the scheduler do between them.
    pub fn fire_due(guard: &Guard) {
        let fire_one = |timers: &SpinLock<Levels>| {
            let (mut levels, now) = (timers.lock(guard), now());
            let (level, _) = levels.occupied().find(|&(_, earliest)| earliest <= now)?;
            match fire_first(guard, levels, level, now, |_| ()) {
                Some(g) => sched::ready(guard, g),
                // The timer's owner may have been busy.
                None => relax(),
            }
            Some(())
        };
        while TIMERS.with(fire_one).is_some() {}
    }

    pub unsafe fn start_raw(guard: &Guard, timer: NonNull<RawTimer>, level: Level, deadline: u64) {
        // SAFETY: the caller's promise.
        TIMERS.with(|timers| unsafe { timers.lock(guard).insert(timer, level, deadline) });
        if deadline <= now() {
            sched::G::current(guard).has_due_timer.set(true);
        }
    }

    pub unsafe fn cancel_raw(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
        // SAFETY: the caller's promise.
        TIMERS.with(|timers| unsafe { timers.lock(guard).cancel(timer) })
    }

    pub fn has_foreground(guard: &Guard) -> bool {
        TIMERS.with(|timers| timers.lock(guard).has_foreground())
    }
}
