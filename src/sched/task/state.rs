//! A goroutine's states, as types. docs/architecture.md has the diagram.
//!
//! A goroutine that is not running has exactly one owner, which holds a [`Waiting`] or a
//! [`Runnable`]. Neither can be copied, and waking, queueing and switching consume them. So a
//! goroutine cannot be woken twice, and its descriptor cannot be used after another core may have
//! run it to its end. Dropping one leaks the goroutine. While a goroutine is on a run queue or a wait
//! queue, the queue stands for its owner, and gives the value to whoever takes or claims it.
//!
//! A goroutine gives up its ownership *before* it has switched away, and writes none of its own
//! fields from then on. `arch::switch` makes whoever resumes it wait for the switch to finish.

use core::marker::PhantomData;
use core::num::NonZero;
use core::ops::Deref;
use core::ptr::NonNull;

use super::g::G;
use super::reason::WaitReason;
use crate::arch::local::{self, TaskHead};
use crate::cpu::Guard;
use crate::cpu::atomic::{AtomicU8, Ordering::Relaxed};

/// The address of a descriptor. It keeps nothing alive, so it may dangle.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct GPtr(pub NonNull<G>);

// SAFETY: it gives no safe access, and `G` is `Sync`.
unsafe impl Send for GPtr {}

impl GPtr {
    /// See [`G::current`].
    #[inline(always)]
    pub fn current(guard: &Guard) -> Self {
        Self(guard.task().cast())
    }

    /// A number that no other live goroutine has. Its low three bits are zero.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    /// The inverse of [`address`](Self::address).
    #[inline(always)]
    pub fn from_address(address: NonZero<usize>) -> Self {
        Self(NonNull::with_exposed_provenance(address))
    }

    /// # Safety
    /// The descriptor is alive for `'a`. If its goroutine may have finished, its stack is not used.
    #[inline(always)]
    pub unsafe fn as_ref<'a>(self) -> &'a G {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(in crate::sched) fn task(self) -> *const TaskHead {
        self.0.as_ptr().cast()
    }
}

/// The goroutine that runs this code, for use without the guard. It cannot be sent to another, so
/// it cannot outlive the descriptor.
#[derive(Clone, Copy)]
pub struct CurrentG(GPtr, PhantomData<*const ()>);

impl CurrentG {
    /// See [`G::current`].
    #[inline(always)]
    pub fn get() -> Self {
        Self(GPtr(local::task().cast()), PhantomData)
    }

    #[inline(always)]
    pub fn ptr(self) -> GPtr {
        self.0
    }

    /// It takes a closure because a `&G`, unlike this, could be sent to another goroutine.
    #[inline(always)]
    pub fn with<R>(self, read: impl FnOnce(&G) -> R) -> R {
        // SAFETY: the goroutine is running this code.
        read(unsafe { self.0.as_ref() })
    }
}

macro_rules! owner {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[must_use = "the goroutine would never run again"]
        pub struct $name(GPtr);

        impl $name {
            /// # Safety
            /// The goroutine is in this state, and the caller is its only owner.
            #[inline(always)]
            pub unsafe fn from_raw(g: GPtr) -> Self {
                Self(g)
            }

            /// Gives up ownership, for [`from_raw`](Self::from_raw) to take up again.
            #[inline(always)]
            pub fn into_raw(self) -> GPtr {
                self.0
            }
        }

        impl Deref for $name {
            type Target = G;

            #[inline(always)]
            fn deref(&self) -> &G {
                // SAFETY: a goroutine cannot run, and so cannot finish, while it has an owner.
                unsafe { self.0.as_ref() }
            }
        }
    };
}

owner! {
    /// The right to wake a goroutine that is parked or new: Go's `_Gwaiting`.
    Waiting
}

owner! {
    /// The right to queue a goroutine or to switch to it: Go's `_Grunnable`.
    Runnable
}

impl Waiting {
    /// Running to Waiting.
    ///
    /// # Safety
    /// As for [`Runnable::from_current`].
    #[inline(always)]
    pub(super) unsafe fn from_current(guard: &Guard, reason: WaitReason) -> Self {
        G::current(guard).set_wait_reason(reason);
        Self(GPtr::current(guard))
    }

    /// Waiting to Runnable.
    #[inline(always)]
    pub(in crate::sched) fn into_runnable(self) -> Runnable {
        self.status.0.store(NOT_WAITING, Relaxed);
        Runnable(self.0)
    }
}

impl Runnable {
    /// Running to Runnable.
    ///
    /// # Safety
    /// The goroutine switches away before its outermost guard is released, and makes no other owner
    /// meanwhile. It is not an interrupt handler that calls this.
    #[inline(always)]
    pub unsafe fn from_current(guard: &Guard) -> Self {
        Self(GPtr::current(guard))
    }
}

/// What diagnostics read of the state: `NOT_WAITING`, or one more than a [`WaitReason`]'s number.
/// Running and runnable goroutines differ only in their stacks' state words, so a switch writes
/// nothing here.
pub(super) struct Status(AtomicU8);

const NOT_WAITING: u8 = 0;

impl Status {
    pub const fn new() -> Self {
        Self(AtomicU8::new(NOT_WAITING))
    }
}

impl G {
    #[inline(always)]
    pub(in crate::sched) fn set_wait_reason(&self, reason: WaitReason) {
        self.status.0.store(reason as u8 + 1, Relaxed);
    }

    /// What it waits for, if it is parked.
    pub fn wait_reason(&self) -> Option<WaitReason> {
        let number = self.status.0.load(Relaxed).checked_sub(1)?;
        Some(WaitReason::ALL[usize::from(number)])
    }
}
