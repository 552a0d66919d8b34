//! A timer and a sleep that deadlock detection ignores.

use alloc::boxed::Box;
use core::fmt;
use core::ops::Deref;
use core::pin::Pin;
use core::time::Duration;

use super::Instant;
use crate::cpu::{Guard, clock};
use crate::sched::G;
use crate::sync::Notify;
use crate::timer::{Callback, Timer};
use crate::wait;

/// As [`sleep`](super::sleep), but ignored by deadlock detection: if every other goroutine is
/// blocked for good, that is still reported. It is for periodic work that no goroutine waits for.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, sleep, sleep_in_background};
///
/// # #[gobare::main]
/// # fn main() {
/// gobare::go(|| loop {
///     sleep_in_background(Duration::from_millis(2));
///     gobare::println!("{} bytes are free", gobare::runtime::mem_stats().free);
/// });
/// sleep(Duration::from_millis(5));
/// # }
/// ```
#[inline]
pub fn sleep_in_background(duration: Duration) {
    if !duration.is_zero() {
        wait::sleep_in_background(clock::after(duration));
    }
}

/// A timer that calls [`Notify::notify_one`] at a deadline, and is ignored by deadlock detection.
///
/// It is for a service's own deadlines, such as retransmissions, which should not suppress the
/// report of a deadlock in the program. A goroutine that depends on the service holds a
/// [`WakeSource`](crate::runtime::WakeSource) while it waits. Dropping the timer cancels it.
///
/// It fires at the priority of the goroutine that last reset it, or of the most urgent one that had
/// ever waited on the `Notify` by then.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{BackgroundTimer, Duration, Instant};
/// use gobare::{runtime::WakeSource, sync::Notify};
///
/// static RETRY: Notify = Notify::new();
///
/// # #[gobare::main]
/// # fn main() {
/// let timer = BackgroundTimer::new(&RETRY);
/// timer.reset(Instant::now() + Duration::from_millis(1));
///
/// // Without this, the wait would be reported as a deadlock.
/// let _wake_source = WakeSource::new();
/// RETRY.wait();
/// assert!(!timer.stop());
/// # }
/// ```
#[must_use = "dropping a timer cancels it"]
pub struct BackgroundTimer<N = &'static Notify>(Pin<Box<Timer<Signal<N>>>>);

/// The timer dereferences it in the interrupt, under a lock, so the program's own code must not do that.
mod sealed {
    use super::*;

    pub trait NotifyRef: Deref<Target = Notify> + Send + Sync + 'static {}

    impl NotifyRef for &'static Notify {}
    impl NotifyRef for alloc::sync::Arc<Notify> {}
}

struct Signal<N>(N);

impl<N: sealed::NotifyRef> Callback for Signal<N> {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), _: &Guard, _now: u64) -> Option<u64> {
        self.0.notify_one();
        None
    }
}

impl<N: sealed::NotifyRef> BackgroundTimer<N> {
    /// A stopped timer. `notify` is a `&'static Notify` or an `Arc<Notify>`.
    pub fn new(notify: N) -> Self {
        Self(Box::pin(Timer::new(Signal(notify), ())))
    }

    /// Sets it to fire once, at `deadline` instead of any earlier setting, and returns whether it
    /// was pending. A deadline in the past fires as soon as possible. Interrupt handlers may call
    /// it.
    pub fn reset(&self, deadline: Instant) -> bool {
        let (awaited_at, guard) = (self.0.callback().0.highest_waiter(), Guard::enter());
        let own = (!guard.in_interrupt()).then(|| G::current(&guard).attrs.wait_priority());
        let timer = self.0.as_ref().stop(&guard);
        let was_pending = timer.was_pending();
        timer.start(awaited_at.max(own.unwrap_or_default()), deadline.deadline());
        was_pending
    }

    /// Stops it, and returns whether it was pending. It signals nothing after this returns, but a
    /// permit that it has already stored stays. Interrupt handlers may call it.
    pub fn stop(&self) -> bool {
        self.0.as_ref().stop(&Guard::enter()).was_pending()
    }
}

impl<N> fmt::Debug for BackgroundTimer<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("BackgroundTimer").finish_non_exhaustive()
    }
}
