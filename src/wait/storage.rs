//! The memory for one wait, which every descriptor embeds.

#![forbid(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use super::queue::Waiter;
use crate::timer::RawTimer;

/// A queue node and a timer. The goroutine writes each when a wait begins, and every wait ends with
/// both out of use. They are not on its stack, so that wakers need not unpack that.
pub struct WaitStorage {
    pub(super) waiter: UnsafeCell<MaybeUninit<Waiter>>,
    pub(super) timer: UnsafeCell<MaybeUninit<RawTimer>>,
}

impl WaitStorage {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            waiter: UnsafeCell::new(MaybeUninit::uninit()),
            timer: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }
}
