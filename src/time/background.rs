//! A timer and a sleep that deadlock detection ignores.

use alloc::sync::Arc;
use core::fmt;
use core::ops::Deref;
use core::ptr::NonNull;
use core::time::Duration;

use super::Instant;
use crate::cpu::{Guard, SpinLock};
use crate::sched::{Timer, alarm, clock, park};
use crate::sync::Notify;

/// As [`sleep`](super::sleep), but ignored by deadlock detection: if every other goroutine is
/// blocked for good, that is still reported. It is for periodic chores that no goroutine waits for.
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
        park::sleep(clock::after(duration), true);
    }
}

/// A timer that calls [`Notify::notify_one`] at a deadline, and is ignored by deadlock detection.
///
/// It is for a service's own deadlines, such as retransmissions, which should not hide a deadlock
/// in the program. A goroutine that depends on the service holds a
/// [`WakeSource`](crate::runtime::WakeSource) while it waits. Dropping the timer cancels it.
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
pub struct BackgroundTimer<N = &'static Notify>(Arc<Shared<N>>);

/// What the timer queue points to. It is in an `Arc` because a `Box` must not be aliased.
#[repr(C)]
struct Shared<N> {
    /// First, so that `fire` can cast its pointer back.
    timer: Timer,
    /// Serialises starting and cancelling `timer`.
    control: SpinLock<()>,
    notify: N,
}

impl<N: Deref<Target = Notify> + Send + Sync + 'static> BackgroundTimer<N> {
    /// A stopped timer. `notify` is a `&'static Notify` or an `Arc<Notify>`.
    pub fn new(notify: N) -> Self {
        Self(Arc::new(Shared {
            timer: Timer::new(fire::<N>).background(true),
            control: SpinLock::new(()),
            notify,
        }))
    }
}

impl<N> BackgroundTimer<N> {
    /// Sets it to fire once, at `deadline` instead of any earlier setting, and tells whether it was
    /// pending. A deadline in the past fires as soon as possible. Interrupt handlers may call it.
    pub fn reset(&self, deadline: Instant) -> bool {
        self.set(Some(deadline.deadline()))
    }

    /// Stops it, and tells whether it was pending. It signals nothing after this returns, but a
    /// permit that it has already stored stays. Interrupt handlers may call it.
    pub fn stop(&self) -> bool {
        self.set(None)
    }

    fn set(&self, deadline: Option<u64>) -> bool {
        let guard = Guard::enter();
        let _control = self.0.control.lock(&guard);
        let timer = NonNull::from_ref(&*self.0).cast::<Timer>();
        // SAFETY: `control` keeps these calls from overlapping with others, and cancelling leaves
        // the timer idle. It stays in place on the heap until `drop` has cancelled it.
        unsafe {
            let was_pending = alarm::cancel(&guard, timer);
            if let Some(deadline) = deadline {
                alarm::start(&guard, timer, deadline);
            }
            was_pending
        }
    }
}

/// # Safety
/// `timer` points to a live `Shared<N>`.
unsafe fn fire<N: Deref<Target = Notify>>(timer: NonNull<Timer>, _: &Guard, _: u64) -> Option<u64> {
    // SAFETY: the caller's promise. Cancelling waits for this call, so `drop` cannot free it sooner.
    let shared = unsafe { timer.cast::<Shared<N>>().as_ref() };
    shared.notify.notify_one();
    None
}

impl<N> Drop for BackgroundTimer<N> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<N> fmt::Debug for BackgroundTimer<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("BackgroundTimer").finish_non_exhaustive()
    }
}
