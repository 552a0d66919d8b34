//! The safe timer.
//!
//! A [`Timer`] must be pinned to be started, and dropping it cancels it, so the queue never holds a
//! dangling one. Its callback runs under its own lock, so a [stopped](Timer::stop) timer's callback has
//! either finished or will not run.

use core::marker::PhantomPinned;
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::NonNull;

use super::base;
use super::raw::{CallbackTimer, Level, RawTimer, TimerOps};
use crate::cpu::{Guard, SpinLock, SpinLockGuard};
use crate::sched::Priority;

/// What a [`Timer`] with a state of type `S` does.
pub trait Callback<S = ()>: Send + Sync + 'static {
    /// Whether deadlock detection ignores the timer.
    const BACKGROUND: bool;

    /// Runs at the deadline, or later, and may return the next deadline. It runs as a handler does,
    /// under the timer's lock, so it must not start, stop or drop that timer.
    fn expire(&self, state: &mut S, guard: &Guard, now: u64) -> Option<u64>;
}

/// A timer with its callback `C`, which anyone may share, and the state `S` that the callback changes.
#[repr(C)]
pub struct Timer<C: ?Sized, S = ()> {
    raw: CallbackTimer,
    control: SpinLock<Control<S>>,
    _pinned: PhantomPinned,
    callback: C,
}

struct Control<S> {
    /// The level of the queue that the timer is on.
    pending: Option<Level>,
    state: S,
}

impl<C: Callback<S>, S: Send + 'static> Timer<C, S> {
    const OPS: TimerOps = TimerOps {
        try_lock: |timer, token| {
            // SAFETY: only a `Self` has these ops, and it begins with its raw timer.
            let this = unsafe { timer.cast::<Self>().as_ref() };
            this.control.try_lock_raw(&token.guard())
        },
        // SAFETY: as above, and `try_lock` took the lock. Whoever drops the timer waits for that.
        expire: |timer, guard, now| unsafe {
            let this = timer.cast::<Self>().as_ref();
            let Control { pending, state } = &mut *this.control.data();
            match (this.callback.expire(state, guard, now), *pending) {
                (Some(deadline), Some(level)) => base::start_raw(guard, timer, level, deadline),
                _ => *pending = None,
            }
            this.control.unlock_raw();
            None
        },
    };

    /// A timer that is not pending.
    pub const fn new(callback: C, state: S) -> Self {
        let pending = None;
        Self {
            raw: CallbackTimer::new(&Self::OPS, !C::BACKGROUND),
            control: SpinLock::new(Control { pending, state }),
            _pinned: PhantomPinned,
            callback,
        }
    }
}

impl<C: ?Sized, S> Timer<C, S> {
    pub fn callback(&self) -> &C {
        &self.callback
    }

    /// Cancels the timer, and keeps others from starting it for as long as the result lives.
    #[inline]
    pub fn stop<'a>(self: Pin<&'a Self>, guard: &'a Guard) -> Stopped<'a, C, S> {
        let timer = self.get_ref();
        let mut control = timer.control.lock(guard);
        Stopped {
            was_pending: timer.cancel(guard, &mut control),
            timer,
            control,
            guard,
        }
    }

    /// Starts the timer on this core, to be fired in its interrupt, unless it is pending.
    pub fn start_unless_pending(self: Pin<&Self>, guard: &Guard, deadline: u64) {
        let mut control = self.control.lock(guard);
        if control.pending.is_none() {
            control.pending = Some(Level::INTERRUPT);
            // SAFETY: the timer is pinned and not pending, and its lock is held.
            unsafe { base::start_raw(guard, self.as_raw(), Level::INTERRUPT, deadline) };
        }
    }

    /// Returns whether the timer was pending.
    #[inline]
    fn cancel(&self, guard: &Guard, control: &mut SpinLockGuard<Control<S>>) -> bool {
        // SAFETY: its lock is held.
        control.pending.take().is_some() && unsafe { base::cancel_raw(guard, self.as_raw()) }
    }

    /// A pointer that covers all of `self`, for the ops to cast back.
    #[inline(always)]
    fn as_raw(&self) -> NonNull<RawTimer> {
        NonNull::from_ref(self).cast()
    }
}

impl<C: ?Sized, S> Drop for Timer<C, S> {
    fn drop(&mut self) {
        let guard = Guard::enter();
        self.cancel(&guard, &mut self.control.lock(&guard));
    }
}

/// A timer that is not pending, with access to its state. It holds the timer's lock.
pub struct Stopped<'a, C: ?Sized, S> {
    timer: &'a Timer<C, S>,
    control: SpinLockGuard<'a, Control<S>>,
    guard: &'a Guard,
    was_pending: bool,
}

impl<C: ?Sized, S> Stopped<'_, C, S> {
    /// Whether stopping the timer kept its callback from running.
    pub fn was_pending(&self) -> bool {
        self.was_pending
    }

    /// Has the callback run at `deadline`, as work of `priority`.
    #[inline]
    pub fn start(mut self, priority: Priority, deadline: u64) {
        let level = *self.control.pending.insert(Level::of(priority));
        // SAFETY: the timer is stopped and pinned, and its lock is held.
        unsafe { base::start_raw(self.guard, self.timer.as_raw(), level, deadline) };
    }
}

impl<C: ?Sized, S> Deref for Stopped<'_, C, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.control.state
    }
}

impl<C: ?Sized, S> DerefMut for Stopped<'_, C, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.control.state
    }
}
