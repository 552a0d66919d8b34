//! The safe timer.
//!
//! A [`Timer`] must be pinned to be started, and dropping it cancels it, so the queue never holds a
//! dangling one. Its state belongs to the callback while it is pending, and otherwise to whoever has
//! [stopped](Timer::stop) it. Cancelling takes the lock that callbacks run under, so a stopped
//! timer's callback has either finished or will not run.

use core::cell::UnsafeCell;
use core::marker::PhantomPinned;
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::NonNull;

use super::base;
use super::raw::{RawTimer, TimerOps};
use crate::cpu::{Guard, SpinLock, SpinLockGuard};

/// What a [`Timer`] with a state of type `S` does.
///
/// The methods run in interrupt context, under the lock of the core's timers. So they must not
/// start, stop or drop a timer.
pub trait Callback<S = ()>: Send + Sync + 'static {
    /// Whether deadlock detection ignores the timer, unless it [has waiters](Self::has_waiters).
    const BACKGROUND: bool;

    /// Runs at the deadline, or later. It may return the next deadline.
    fn expire(&self, state: &mut S, guard: &Guard, now: u64) -> Option<u64>;

    /// Whether expiring now would wake a goroutine. It is asked only while every core is idle.
    fn has_waiters(&self, _state: &S, _guard: &Guard) -> bool {
        false
    }
}

/// A timer with its callback `C`, which anyone may share, and the state `S` that the callback changes.
#[repr(C)]
pub struct Timer<C: ?Sized, S = ()> {
    raw: RawTimer,
    /// The *control lock*, which keeps those who start and stop it apart. False if the timer is known
    /// to be on no queue, with no callback running.
    started: SpinLock<bool>,
    state: UnsafeCell<S>,
    _pinned: PhantomPinned,
    callback: C,
}

// SAFETY: the state has one owner at a time, as the top of this file says.
unsafe impl<C: ?Sized + Sync, S: Send> Sync for Timer<C, S> {}

impl<C: Callback<S>, S: Send + 'static> Timer<C, S> {
    const OPS: TimerOps = TimerOps {
        expire: |timer, guard, now| {
            // SAFETY: only a `Self` has these ops, and it begins with its raw timer. It is pending, so
            // the state is the callback's, and the queue's lock admits one callback at a time.
            unsafe {
                let this = timer.cast::<Self>().as_ref();
                this.callback.expire(&mut *this.state.get(), guard, now)
            }
        },
        has_waiters: |timer, guard| {
            // SAFETY: as above.
            unsafe {
                let this = timer.cast::<Self>().as_ref();
                this.callback.has_waiters(&*this.state.get(), guard)
            }
        },
    };

    /// A timer that is not pending.
    pub const fn new(callback: C, state: S) -> Self {
        Self {
            raw: RawTimer::new(&Self::OPS, !C::BACKGROUND),
            started: SpinLock::new(false),
            state: UnsafeCell::new(state),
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
        let mut started = timer.started.lock(guard);
        Stopped {
            was_pending: timer.cancel(guard, &mut started),
            timer,
            started,
            guard,
        }
    }

    /// Starts the timer on this core, unless it is pending.
    pub fn start_unless_pending(self: Pin<&Self>, guard: &Guard, deadline: u64) {
        let mut started = self.started.lock(guard);
        // SAFETY: the timer is pinned, and the control lock is held.
        unsafe {
            if !(*started && base::is_pending(guard, self.as_raw())) {
                *started = true;
                base::start_raw(guard, self.as_raw(), deadline);
            }
        }
    }

    /// Returns whether the timer was pending.
    #[inline]
    fn cancel(&self, guard: &Guard, started: &mut SpinLockGuard<bool>) -> bool {
        // SAFETY: the control lock is held.
        core::mem::take(&mut **started) && unsafe { base::cancel_raw(guard, self.as_raw()) }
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
        self.cancel(&guard, &mut self.started.lock(&guard));
    }
}

/// A timer that is not pending, with access to its state. It holds the control lock.
pub struct Stopped<'a, C: ?Sized, S> {
    timer: &'a Timer<C, S>,
    started: SpinLockGuard<'a, bool>,
    guard: &'a Guard,
    was_pending: bool,
}

impl<C: ?Sized, S> Stopped<'_, C, S> {
    /// Whether stopping the timer kept its callback from running.
    pub fn was_pending(&self) -> bool {
        self.was_pending
    }

    /// Has the callback run on this core at `deadline`.
    #[inline]
    pub fn start(mut self, deadline: u64) {
        *self.started = true;
        // SAFETY: the timer is stopped and pinned, and the control lock is held.
        unsafe { base::start_raw(self.guard, self.timer.as_raw(), deadline) };
    }
}

impl<C: ?Sized, S> Deref for Stopped<'_, C, S> {
    type Target = S;

    fn deref(&self) -> &S {
        // SAFETY: the timer is stopped, and the control lock is held.
        unsafe { &*self.timer.state.get() }
    }
}

impl<C: ?Sized, S> DerefMut for Stopped<'_, C, S> {
    fn deref_mut(&mut self) -> &mut S {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.timer.state.get() }
    }
}
