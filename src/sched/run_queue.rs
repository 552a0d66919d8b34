//! A P's own queue: a ring that its owner fills and anyone empties, and the run-next slot.
//!
//! Only the owner moves `tail` and writes slots. Whoever takes entries copies them first and then
//! moves `head` past them with a compare-and-swap, so a copy of a slot that was being overwritten
//! is thrown away. The indices are 32 bits wide and wrap: a thief would have to stall for four
//! billion entries to mistake one `head` for another.

use core::ptr::{self, NonNull};

use crate::cpu::atomic::{AtomicPtr, AtomicU32, Ordering::*};

#[cfg(not(loom))]
pub const CAPACITY: usize = 256;
#[cfg(loom)]
pub const CAPACITY: usize = 4;

#[repr(C)]
pub struct RunQueue<T> {
    next: AtomicPtr<T>,
    head: AtomicU32,
    tail: AtomicU32,
    slots: [AtomicPtr<T>; CAPACITY],
}

/// The side of a [`RunQueue`] that only one core at a time may use.
pub struct Owner<'a, T>(&'a RunQueue<T>);

impl<T> RunQueue<T> {
    #[cfg(not(all(loom, test)))]
    pub const fn new() -> Self {
        Self {
            next: AtomicPtr::new(ptr::null_mut()),
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            slots: [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY],
        }
    }

    /// # Safety
    /// No other `Owner` of this queue is in use, and any earlier use happened before this call.
    #[inline(always)]
    pub unsafe fn owner(&self) -> Owner<'_, T> {
        Owner(self)
    }

    /// The entries in the ring.
    #[inline(always)]
    pub fn ring_len(&self) -> usize {
        // `head` first: it never passes `tail`.
        let head = self.head.load(Acquire);
        (self.tail.load(Acquire).wrapping_sub(head) as usize).min(CAPACITY)
    }

    #[inline(always)]
    pub fn peek_next(&self) -> Option<NonNull<T>> {
        NonNull::new(self.next.load(Acquire))
    }

    /// Whether the ring and run-next were both empty at some one moment.
    pub fn is_empty(&self) -> bool {
        // Between two of these loads, run-next can be pushed to the ring and its successor taken.
        loop {
            let head = self.head.load(Acquire);
            let tail = self.tail.load(Acquire);
            let next = self.peek_next();
            if tail == self.tail.load(Acquire) {
                return head == tail && next.is_none();
            }
        }
    }

    /// Takes run-next, if it is still `entry`.
    pub fn steal_next(&self, entry: NonNull<T>) -> bool {
        self.next
            .compare_exchange(entry.as_ptr(), ptr::null_mut(), AcqRel, Relaxed)
            .is_ok()
    }

    /// How many entries seem to be before `entry` in the ring.
    pub fn position(&self, entry: NonNull<T>) -> Option<usize> {
        let head = self.head.load(Acquire);
        (0..self.ring_len()).find(|&offset| {
            self.slot(head.wrapping_add(offset as u32)).load(Relaxed) == entry.as_ptr()
        })
    }

    /// Takes the oldest entry of the ring.
    pub fn steal_first(&self) -> Option<NonNull<T>> {
        let mut entry = ptr::null_mut();
        let past = |head: u32| {
            let is_filled = head != self.tail.load(Acquire);
            entry = self.slot(head).load(Relaxed);
            is_filled.then(|| head.wrapping_add(1))
        };
        self.head.fetch_update(Release, Acquire, past).ok()?;
        NonNull::new(entry)
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> &AtomicPtr<T> {
        &self.slots[index as usize % CAPACITY]
    }

    /// # Safety
    /// The slot has been filled.
    #[inline(always)]
    unsafe fn entry(&self, index: u32) -> NonNull<T> {
        // SAFETY: a filled slot is never null.
        unsafe { NonNull::new_unchecked(self.slot(index).load(Relaxed)) }
    }
}

impl<T> Owner<'_, T> {
    /// Puts `entry` in run-next, and returns what was there.
    #[inline(always)]
    pub fn replace_next(&self, entry: NonNull<T>) -> Option<NonNull<T>> {
        NonNull::new(self.0.next.swap(entry.as_ptr(), Release))
    }

    #[inline(always)]
    pub fn take_next(&self) -> Option<NonNull<T>> {
        if self.0.next.load(Relaxed).is_null() {
            return None;
        }
        NonNull::new(self.0.next.swap(ptr::null_mut(), Release))
    }

    /// Adds `entry` at the back, unless the ring is full.
    #[inline(always)]
    #[must_use]
    pub fn push(&self, entry: NonNull<T>) -> bool {
        // Acquire, so that whoever took the slot's last entry has finished reading it.
        let head = self.0.head.load(Acquire);
        let tail = self.0.tail.load(Relaxed);
        if tail.wrapping_sub(head) as usize >= CAPACITY {
            return false;
        }
        self.0.slot(tail).store(entry.as_ptr(), Relaxed);
        self.0.tail.store(tail.wrapping_add(1), Release);
        true
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<NonNull<T>> {
        let head = self.advance(|_| 1)?.0;
        // SAFETY: the slot lies before `tail`, and only the owner could have refilled it.
        Some(unsafe { self.0.entry(head) })
    }

    /// Takes the older half of the ring.
    pub fn take_half(&mut self) -> impl Iterator<Item = NonNull<T>> {
        let (head, count) = self.advance(|len| len.div_ceil(2)).unwrap_or_default();
        // SAFETY: as in `pop`; the borrow keeps the owner from pushing meanwhile.
        (0..count).map(move |offset| unsafe { self.0.entry(head.wrapping_add(offset)) })
    }

    /// Moves `head` past `share(len)` entries, and returns where it was and by how many.
    #[inline(always)]
    fn advance(&self, share: impl Fn(u32) -> u32) -> Option<(u32, u32)> {
        let tail = self.0.tail.load(Relaxed);
        loop {
            let head = self.0.head.load(Relaxed);
            if head == tail {
                return None;
            }
            let count = share(tail.wrapping_sub(head));
            let past = head.wrapping_add(count);
            if (self
                .0
                .head
                .compare_exchange_weak(head, past, Relaxed, Relaxed))
            .is_ok()
            {
                return Some((head, count));
            }
        }
    }

    /// Moves half of `victim`'s ring to this one, which is empty. Returns how many that was.
    pub fn steal_half(&self, victim: &RunQueue<T>) -> usize {
        let tail = self.0.tail.load(Relaxed);
        assert_eq!(self.0.head.load(Acquire), tail);
        loop {
            let head = victim.head.load(Acquire);
            let count = victim.tail.load(Acquire).wrapping_sub(head).div_ceil(2);
            if count == 0 {
                return 0;
            }
            if count as usize > CAPACITY / 2 {
                // The victim moved on between the two loads.
                crate::cpu::relax();
                continue;
            }
            for offset in 0..count {
                let entry = victim.slot(head.wrapping_add(offset)).load(Relaxed);
                self.0.slot(tail.wrapping_add(offset)).store(entry, Relaxed);
            }
            let past = head.wrapping_add(count);
            if victim
                .head
                .compare_exchange(head, past, Release, Relaxed)
                .is_ok()
            {
                self.0.tail.store(tail.wrapping_add(count), Release);
                return count as usize;
            }
        }
    }
}

#[cfg(test)]
mod tests;
