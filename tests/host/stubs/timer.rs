//! The kernel's `timer`, with one base for all threads and a clock that the test moves.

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

    use super::RawTimer;
    use super::queue::TimerQueue;
    use crate::arch::counter::frequency;
    use crate::cpu::atomic::{AtomicU64, Ordering::Relaxed};
    use crate::cpu::{Guard, SpinLock};

    // One for each test, since all the threads of a model run on the thread of its test.
    thread_local! {
        static NOW: AtomicU64 = const { AtomicU64::new(0) };
        static TIMERS: SpinLock<TimerQueue> = const { SpinLock::new(TimerQueue::new()) };
    }

    pub fn now() -> u64 {
        // A plain load could see an old time.
        NOW.with(|now| now.fetch_add(0, Relaxed))
    }

    fn with_queue<R>(guard: &Guard, change: impl FnOnce(&mut TimerQueue) -> R) -> R {
        TIMERS.with(|queue| change(&mut queue.lock(guard)))
    }

    /// Moves the clock on by a minute, and runs the timers that are due.
    pub fn pass_time() {
        let guard = &Guard::enter();
        with_queue(guard, |queue| {
            NOW.with(|now| now.fetch_add(60 * frequency(), Relaxed));
            queue.run_due(guard, now(), usize::MAX);
        });
    }

    /// A timer that is due already runs at once, as its interrupt would come at once.
    pub unsafe fn start_raw(guard: &Guard, timer: NonNull<RawTimer>, deadline: u64) {
        with_queue(guard, |queue| {
            // SAFETY: the caller's promise.
            unsafe { queue.insert(timer, deadline) };
            queue.run_due(guard, now(), usize::MAX);
        });
    }

    pub unsafe fn cancel_raw(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
        // SAFETY: the caller's promise.
        with_queue(guard, |queue| unsafe { queue.remove(timer) })
    }

    pub unsafe fn is_pending(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
        // SAFETY: the caller's promise.
        with_queue(guard, |_| unsafe { timer.as_ref() }.link.is_linked())
    }

    pub fn any_queue(guard: &Guard, mut test: impl FnMut(&TimerQueue) -> bool) -> bool {
        with_queue(guard, |queue| test(queue))
    }
}
