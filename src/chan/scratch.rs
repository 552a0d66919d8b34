//! Per-goroutine memory that selects reuse, so that a select in a loop does not allocate.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;

use super::select_list::{Block, Lists};
use crate::cpu::Guard;
use crate::sched::LocalKey;
use crate::wait::Waiter;

pub static SCRATCH: LocalKey<Scratch> = LocalKey::new();

#[derive(Default)]
pub struct Scratch {
    /// Empty: only its capacity is used.
    waiters: UnsafeCell<Vec<Waiter>>,
    /// The emptied lists of a `Select`.
    pub lists: Cell<Option<Box<Lists>>>,
    pub block: Cell<Option<Block>>,
}

// SAFETY: it holds only spare capacity and uninitialised memory.
unsafe impl Send for Scratch {}

/// Uninitialised space for `count` waiters (Go's `sudog`s).
///
/// # Safety
/// The caller is about to wait, and stops using the space before the goroutine waits again.
#[inline(always)]
pub unsafe fn waiters(guard: &Guard, count: usize) -> NonNull<Waiter> {
    // SAFETY: the caller's promise; the last wait took all of them off their queues.
    let waiters = unsafe { &mut *SCRATCH.get(guard).waiters.get() };
    waiters.reserve(count);
    NonNull::from_mut(waiters.spare_capacity_mut()).cast()
}
