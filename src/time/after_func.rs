//! A timer that starts a goroutine.
//!
//! While the timer is pending it has a share in the callback, which it passes to the goroutine. So
//! the program's closure is never dropped by the timer, under the guard.

use alloc::sync::Arc;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::time::Duration;

use crate::cpu::{Guard, SpinLock};
use crate::sched::{Timer, alarm, clock, job};

/// Calls `f` in a new goroutine once `delay` has passed. It is `Fn` because
/// [`AfterFunc::reset`] can have it called again.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{chan, time::{Duration, after_func}};
///
/// # #[gobare::main]
/// # fn main() {
/// let (tx, rx) = chan::unbounded();
/// let alarm = after_func(Duration::from_millis(1), move || tx.send("ring").unwrap());
/// assert_eq!(rx.recv(), Ok("ring"));
/// assert!(!alarm.reset(Duration::from_millis(1)));
/// assert_eq!(rx.recv(), Ok("ring"));
/// # }
/// ```
pub fn after_func<F: Fn() + Send + Sync + 'static>(delay: Duration, f: F) -> AfterFunc {
    AfterFunc::at(clock::after(delay), f)
}

/// Controls a call that [`after_func`] has arranged. Dropping it leaves the call as it is.
pub struct AfterFunc(Arc<Callback<dyn Fn() + Send + Sync>>);

#[repr(C)]
struct Callback<F: ?Sized> {
    timer: Timer,
    /// Keeps those who start and stop the timer apart.
    control: SpinLock<()>,
    f: F,
}

impl AfterFunc {
    pub(crate) fn at<F: Fn() + Send + Sync + 'static>(deadline: u64, f: F) -> Self {
        let this = Self(Arc::new(Callback {
            timer: Timer::new(fire::<F>),
            control: SpinLock::new(()),
            f,
        }));
        // SAFETY: it is new, and nobody else has it.
        unsafe { this.start(&Guard::enter(), deadline) };
        this
    }

    /// Prevents the call, and tells whether it was still to come. It does not wait for one that has
    /// begun. Interrupt handlers may call it.
    pub fn stop(&self) -> bool {
        self.set(None)
    }

    /// Moves the call to `delay` from now and returns true or, if none was to come, arranges another
    /// and returns false. Interrupt handlers may call it.
    pub fn reset(&self, delay: Duration) -> bool {
        self.set(Some(clock::after(delay)))
    }

    fn set(&self, deadline: Option<u64>) -> bool {
        let guard = Guard::enter();
        let _control = self.0.control.lock(&guard);
        // SAFETY: `control` is held. A pending timer has a share, and `self` has another.
        unsafe {
            let was_pending = alarm::cancel(&guard, NonNull::from_ref(&self.0.timer));
            if was_pending {
                Arc::decrement_strong_count(Arc::as_ptr(&self.0));
            }
            if let Some(deadline) = deadline {
                self.start(&guard, deadline);
            }
            was_pending
        }
    }

    /// # Safety
    /// The timer is idle, and nobody else is starting or stopping it.
    unsafe fn start(&self, guard: &Guard, deadline: u64) {
        let share = Arc::into_raw(self.0.clone()).cast_mut();
        // SAFETY: the caller's promise; the share keeps the timer, which comes first, alive.
        unsafe { alarm::start(guard, NonNull::new_unchecked(share).cast(), deadline) };
    }
}

unsafe fn fire<F: Fn() + Send + Sync + 'static>(
    timer: NonNull<Timer>,
    _: &Guard,
    _now: u64,
) -> Option<u64> {
    // SAFETY: the pointer is the timer's share in a callback of this type.
    let share = ManuallyDrop::new(unsafe { Arc::from_raw(timer.cast::<Callback<F>>().as_ptr()) });
    let call = move || (ManuallyDrop::into_inner(share).f)();
    // SAFETY: nothing is borrowed.
    job::or_die(unsafe { job::spawn(call, || (), None) });
    None
}

impl fmt::Debug for AfterFunc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AfterFunc").finish_non_exhaustive()
    }
}
