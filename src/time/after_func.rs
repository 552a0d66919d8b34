//! A timer that starts a goroutine.
//!
//! While the timer is pending, its state holds an `Arc` of itself, which it passes to the goroutine.
//! So the call outlives a dropped handle, and the program's closure is never dropped in the interrupt.

use alloc::sync::Arc;
use core::fmt;
use core::mem::ManuallyDrop;
use core::pin::Pin;
use core::time::Duration;

use crate::cpu::{Guard, clock};
use crate::sched::{self, Priority};
use crate::timer::{Callback, Timer};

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
    let call = AfterFunc(Arc::pin(Timer::new(Spawn(f), SelfRef(None))));
    call.reset(delay);
    call
}

/// Controls a call that [`after_func`] has arranged. Dropping it leaves the call as it is.
pub struct AfterFunc(SharedTimer);

type SharedTimer = Pin<Arc<Timer<Spawn<dyn Fn() + Send + Sync>, SelfRef>>>;

struct Spawn<F: ?Sized>(F);

/// `Some` exactly while the timer is pending.
struct SelfRef(Option<SharedTimer>);

impl<F: Fn() + Send + Sync + 'static> Callback<SelfRef> for Spawn<F> {
    const BACKGROUND: bool = false;

    fn expire(&self, this: &mut SelfRef, _: &Guard, _now: u64) -> Option<u64> {
        // A failed spawn drops its closure, and a callback must not drop a timer.
        let timer = ManuallyDrop::new(this.0.take()?);
        let call = move || (ManuallyDrop::into_inner(timer).callback().0)();
        sched::or_die(sched::spawn(call, || (), None));
        None
    }
}

impl AfterFunc {
    /// Prevents the call, and returns whether it was still to come. It does not wait for one that
    /// has begun. Interrupt handlers may call it.
    pub fn stop(&self) -> bool {
        self.set(None)
    }

    /// Moves the call to `delay` from now and returns true or, if none was to come, arranges
    /// another and returns false. Interrupt handlers may call it.
    pub fn reset(&self, delay: Duration) -> bool {
        self.set(Some(clock::after(delay)))
    }

    fn set(&self, deadline: Option<u64>) -> bool {
        let guard = Guard::enter();
        let mut timer = self.0.as_ref().stop(&guard);
        let was_pending = timer.was_pending();
        timer.0 = deadline.map(|_| self.0.clone());
        if let Some(deadline) = deadline {
            timer.start(Priority::Normal, deadline);
        }
        was_pending
    }
}

impl fmt::Debug for AfterFunc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AfterFunc").finish_non_exhaustive()
    }
}
