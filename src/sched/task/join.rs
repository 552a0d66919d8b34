//! The join word, at which a goroutine and its handle meet.
//!
//! They share one allocation, and whichever finishes with it second frees it. A result that nobody
//! will take is dropped by whichever learns that, as ordinary code outside the guard.

use core::num::NonZero;

use super::state::{GPtr, Waiting};
use crate::cpu::atomic::{AtomicUsize, Ordering::*};

pub struct JoinWord(AtomicUsize);

const RUNNING: usize = 0;
/// The result is written and belongs to the handle. Used only if dropping it does anything.
const HAS_RESULT: usize = 1;
const FINISHED: usize = 2;
/// The handle is gone. Any higher value is the address of a goroutine that is parked in `join`.
const DETACHED: usize = 3;

/// What a finished goroutine has left to do.
pub enum AfterFinish {
    /// Nothing: the handle will free the allocation.
    Nothing,
    Free,
    Wake(Waiting),
}

/// The goroutine's side.
impl JoinWord {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(RUNNING))
    }

    /// Gives the written result to the handle. Returns false if that is gone, so that the caller
    /// must drop the result.
    #[inline(always)]
    pub fn publish_result(&self) -> bool {
        self.0
            .compare_exchange(RUNNING, HAS_RESULT, Release, Relaxed)
            != Err(DETACHED)
    }

    /// Gives up the goroutine's share of the allocation.
    #[inline(always)]
    pub fn finish(&self) -> AfterFinish {
        match self.0.swap(FINISHED, AcqRel) {
            DETACHED => AfterFinish::Free,
            // SAFETY: the swap took any joiner out of the word.
            word => unsafe { joiner_in(word) }.map_or(AfterFinish::Nothing, AfterFinish::Wake),
        }
    }

    /// The goroutine that is parked in `join`. It no longer reads the word, so waking it can take
    /// the place of [`finish`](Self::finish).
    ///
    /// # Safety
    /// The caller wakes the result or calls `finish`, not both, and calls this only once.
    #[inline(always)]
    pub unsafe fn joiner(&self) -> Option<Waiting> {
        // SAFETY: the caller's promise.
        unsafe { joiner_in(self.0.load(Acquire)) }
    }
}

/// # Safety
/// Nobody else takes a joiner from this value of the word.
#[inline(always)]
unsafe fn joiner_in(word: usize) -> Option<Waiting> {
    let address = NonZero::new(word).filter(|_| word > DETACHED)?;
    // SAFETY: `set_joiner` gave up its `Waiting` for this address.
    Some(unsafe { Waiting::from_raw(GPtr::from_address(address)) })
}

/// The handle's side.
impl JoinWord {
    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.0.load(Acquire) == FINISHED
    }

    /// Leaves `joiner` for the goroutine to wake, or returns it if that has finished.
    ///
    /// # Safety
    /// If it fails, the word is not used again.
    #[inline(always)]
    pub unsafe fn set_joiner(&self, joiner: Waiting) -> Result<(), Waiting> {
        let joiner = joiner.into_raw();
        match self.0.swap(joiner.address(), AcqRel) {
            // SAFETY: nobody will read the address from the word.
            FINISHED => Err(unsafe { Waiting::from_raw(joiner) }),
            _ => Ok(()),
        }
    }

    /// Gives up the handle's share if there is no result yet. Otherwise it returns false, and the
    /// caller drops the result and calls [`detach`](Self::detach).
    #[inline(always)]
    pub fn detach_before_result(&self) -> bool {
        self.0
            .compare_exchange(RUNNING, DETACHED, Release, Acquire)
            .is_ok()
    }

    /// Gives up the handle's share. Returns whether the caller must free the allocation.
    #[inline(always)]
    pub fn detach(&self) -> bool {
        self.0.swap(DETACHED, AcqRel) == FINISHED
    }
}

#[cfg(all(test, loom))]
mod loom_tests;
