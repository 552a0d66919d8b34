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

/// By how many ticks the check may delay the next timer. Both change only under the idle lock.
static ALLOWED_DELAY: AtomicU64 = AtomicU64::new(0);
static SEEN_WAKEUP_COUNT: AtomicU64 = AtomicU64::new(0);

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

/// Asking every background timer takes long if there are many. So the search gives up, and says yes,
/// once it has delayed the next timer by `ALLOWED_DELAY`. That is zero after any goroutine has run,
/// so a live program is not delayed. It then doubles, so a fast ticker cannot stop the search for ever.
fn may_timer_wake(idle: &AllIdle) -> bool {
    let guard = idle.guard();
    let (mut has_foreground, mut earliest) = (false, NEVER);
    timer::for_each_queue(guard, |queue| {
        has_foreground |= queue.has_foreground();
        earliest = earliest.min(queue.earliest());
    });
    if has_foreground {
        return true;
    }
    let has_run = SEEN_WAKEUP_COUNT.swap(idle.wakeup_count(), Relaxed) != idle.wakeup_count();
    let mut delay = if has_run {
        0
    } else {
        ALLOWED_DELAY.load(Relaxed)
    };
    let limit = earliest.saturating_add(delay);
    let is_out_of_time = || clock::now() >= limit;
    let mut may_wake = false;
    timer::for_each_queue(guard, |queue| {
        let mut answers = queue.ask_for_waiters(guard);
        may_wake = may_wake || answers.any(|has_waiters| has_waiters || is_out_of_time());
    });
    if is_out_of_time() {
        delay = delay.saturating_mul(2).max(1);
    }
    ALLOWED_DELAY.store(delay, Relaxed);
    may_wake
}
