//! Deadlock detection (Go's `checkdead`).
//!
//! The last core to enter WFI calls [`is_deadlocked`]. No goroutine is then running or runnable, so
//! only an interrupt could wake one. These count as able to:
//!
//! - a [`WakeSource`], which stands for a device that is awaited or has a handler;
//! - a pending timer that is not in the background. A channel's timer is pending only while a
//!   goroutine waits on it.
//!
//! A core needs the idle lock to leave WFI, and the check holds that lock. So it cannot catch a
//! goroutine between its waker and a run queue. For the same reason it may take the locks of the
//! cores' timers, against the lock order. A core inside `blocking` is not idle.

#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cpu::Guard;
use crate::timer;

static WAKE_SOURCES: AtomicUsize = AtomicUsize::new(0);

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

/// Whether nothing can ever run again, given that every core is in WFI.
pub fn is_deadlocked(guard: &Guard) -> bool {
    WAKE_SOURCES.load(Relaxed) == 0 && !timer::has_foreground(guard)
}
