//! The memory for one wait, which every descriptor embeds.

use core::mem::offset_of;
use core::ptr::NonNull;

use super::queue::Waiter;
use crate::sched::{G, GPtr};
use crate::timer::RawTimer;

/// A queue node and a timer. The goroutine writes each when a wait begins, and every wait ends with
/// both out of use. They are not on its stack, so that wakers need not unpack that.
pub struct WaitStorage {
    waiter: Waiter,
    timer: RawTimer,
}

const WAITER: usize = offset_of!(G, wait_storage) + offset_of!(WaitStorage, waiter);
const TIMER: usize = offset_of!(G, wait_storage) + offset_of!(WaitStorage, timer);

/// # Safety
/// The descriptor is alive.
#[inline(always)]
pub(super) unsafe fn waiter_of(g: GPtr) -> NonNull<Waiter> {
    // SAFETY: the field lies inside the descriptor.
    unsafe { g.0.byte_add(WAITER).cast() }
}

/// # Safety
/// The descriptor is alive.
#[inline(always)]
pub(super) unsafe fn timer_of(g: GPtr) -> NonNull<RawTimer> {
    // SAFETY: the field lies inside the descriptor.
    unsafe { g.0.byte_add(TIMER).cast() }
}

/// # Safety
/// `timer` came from [`timer_of`].
#[inline(always)]
pub(super) unsafe fn owner_of(timer: NonNull<RawTimer>) -> GPtr {
    // SAFETY: the caller's promise.
    GPtr(unsafe { timer.byte_sub(TIMER).cast() })
}
