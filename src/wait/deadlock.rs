//! Deadlock detection (Go's `checkdead`).
//!
//! The last core to enter WFI calls [`is_deadlocked`]. No goroutine is then running or runnable, so
//! only an interrupt could wake one. These count as able to:
//!
//! - a [`WakeSource`], which stands for a device that is awaited or has a handler;
//! - a pending timer that is not in the background;
//! - a background timer that has waiters, as a channel's timer has while a goroutine receives on it.
//!
//! A core needs the idle lock to leave WFI, and the check holds that lock. So it cannot catch a
//! goroutine between its waker and a run queue. For the same reason it may take the locks of timers
//! and channels, against the lock order. A core inside `blocking` is not idle.

#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::cpu::clock::{self, NEVER};
use crate::sched::AllIdle;
use crate::timer;

static WAKE_SOURCES: AtomicUsize = AtomicUsize::new(0);

/// The wake-up count at the last check. It and the next two change only under the idle lock.
static SEEN_WAKEUP_COUNT: AtomicU64 = AtomicU64::new(0);
/// By how many ticks the check may delay the next timer.
static ALLOWED_DELAY: AtomicU64 = AtomicU64::new(0);
/// The deadline of a timer that had waiters, or zero. Nothing is asked again for the timers before it.
static AWAITED_DEADLINE: AtomicU64 = AtomicU64::new(0);

/// Suspends deadlock detection for as long as it exists.
///
/// Hold one while waiting for something that deadlock detection ignores: a handler attached with
/// [`attach_in_background`](crate::irq::Interrupt::attach_in_background), a
/// [`BackgroundTimer`](crate::time::BackgroundTimer), or a goroutine in
/// [`sleep_in_background`](crate::time::sleep_in_background). Interrupt handlers may make and drop it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, sleep_in_background};
///
/// # #[gobare::main]
/// # fn main() {
/// let chore = gobare::go(|| sleep_in_background(Duration::from_millis(1)));
/// let _wake_source = gobare::runtime::WakeSource::new();
/// chore.join();
/// # }
/// ```
#[derive(Debug)]
#[must_use = "it has an effect only until it is dropped"]
pub struct WakeSource(());

impl WakeSource {
    /// Declares that something may yet wake a goroutine.
    #[inline]
    pub fn new() -> Self {
        WAKE_SOURCES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Default for WakeSource {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for WakeSource {
    #[inline]
    fn drop(&mut self) {
        WAKE_SOURCES.fetch_sub(1, Relaxed);
    }
}

/// Whether nothing can ever run again.
pub fn is_deadlocked(idle: &AllIdle) -> bool {
    WAKE_SOURCES.load(Relaxed) == 0 && !may_timer_wake(idle)
}

/// Whether a timer could wake a goroutine.
///
/// Asking many background timers for their waiters takes long, with interrupts masked. So the answer is
/// yes as soon as the next timer is `ALLOWED_DELAY` overdue. That delay is zero at first, so that a live
/// program's timers stay on time. It doubles whenever it runs out with no goroutine having run since,
/// so that a deadlock is found in the end even beside a fast ticker.
fn may_timer_wake(idle: &AllIdle) -> bool {
    let (guard, mut earliest) = (idle.guard(), NEVER);
    let has_foreground = timer::any_queue(guard, |queue| {
        earliest = earliest.min(queue.earliest());
        queue.has_foreground()
    });
    if has_foreground {
        return true;
    }
    if SEEN_WAKEUP_COUNT.load(Relaxed) != idle.wakeup_count() {
        SEEN_WAKEUP_COUNT.store(idle.wakeup_count(), Relaxed);
        ALLOWED_DELAY.store(0, Relaxed);
        AWAITED_DEADLINE.store(0, Relaxed);
    }
    if earliest < AWAITED_DEADLINE.load(Relaxed) {
        return true;
    }
    let delay = ALLOWED_DELAY.load(Relaxed);
    let is_out_of_time = || clock::now() >= earliest.saturating_add(delay);
    let may_wake = timer::any_queue(guard, |queue| {
        queue.ask_for_waiters(guard).any(|(deadline, has_waiters)| {
            if has_waiters {
                AWAITED_DEADLINE.store(deadline, Relaxed);
            }
            has_waiters || is_out_of_time()
        })
    });
    if is_out_of_time() {
        ALLOWED_DELAY.store(delay.saturating_mul(2).max(1), Relaxed);
    }
    may_wake
}
