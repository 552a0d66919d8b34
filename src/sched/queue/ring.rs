//! Go's per-P run queue: a lock-free ring that its owner fills and any core empties, and the
//! run-next slot.
//!
//! Only the owner moves `tail` and writes slots. Whoever takes entries copies them first and then
//! moves `head` past them with a compare-and-swap, so a copy of a slot that was being overwritten
//! is thrown away. The indices are 32 bits wide and wrap: a thief would have to stall for four
//! billion entries to mistake one `head` for another.

use core::ptr::{self, NonNull};

use crate::cpu::atomic::{AtomicPtr, AtomicU32, Ordering::*};

/// Half of Go's, because a whole ring may move to the global queue in one guarded step.
pub const CAPACITY: usize = if cfg!(loom) { 4 } else { 128 };

/// An owning pointer, which a [`Ring`] holds in one word.
pub trait Entry: Send {
    type Target;

    fn into_pointer(self) -> NonNull<Self::Target>;

    /// # Safety
    /// `pointer` came from [`into_pointer`](Self::into_pointer), and is converted back only once.
    unsafe fn from_pointer(pointer: NonNull<Self::Target>) -> Self;
}

#[repr(C)]
pub struct Ring<E: Entry> {
    next: AtomicPtr<E::Target>,
    head: AtomicU32,
    tail: AtomicU32,
    slots: [AtomicPtr<E::Target>; CAPACITY],
}

/// The side of a [`Ring`] that only one core at a time may use.
pub struct Owner<'a, E: Entry>(&'a Ring<E>);

impl<E: Entry> Ring<E> {
    pub const fn new() -> Self {
        Self {
            next: AtomicPtr::new(ptr::null_mut()),
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            slots: [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY],
        }
    }

    /// # Safety
    /// No other `Owner` of this ring is in use, and any earlier use happened before this call.
    #[inline(always)]
    pub unsafe fn owner(&self) -> Owner<'_, E> {
        Owner(self)
    }

    /// How many entries it holds, not counting run-next.
    #[inline(always)]
    pub fn len(&self) -> usize {
        // `head` first: it never passes `tail`.
        let head = self.head.load(Acquire);
        (self.tail.load(Acquire).wrapping_sub(head) as usize).min(CAPACITY)
    }

    /// Whether the ring is empty, not counting run-next.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The address of the entry in run-next.
    #[inline(always)]
    pub fn peek_next(&self) -> Option<NonNull<E::Target>> {
        NonNull::new(self.next.load(Acquire))
    }

    /// Whether the ring and run-next were both empty at some one moment.
    pub fn has_no_entry(&self) -> bool {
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

    /// Takes run-next, if it is the entry at `address`.
    pub fn steal_next(&self, address: NonNull<E::Target>) -> Option<E> {
        let taken = self
            .next
            .compare_exchange(address.as_ptr(), ptr::null_mut(), AcqRel, Relaxed);
        // SAFETY: the exchange took it out of the slot.
        unsafe { Self::entry_at(taken.ok()?) }
    }

    /// How many entries are before the one at `address`. The answer may be stale.
    pub fn position(&self, address: NonNull<E::Target>) -> Option<usize> {
        let head = self.head.load(Acquire);
        (0..self.len()).find(|&offset| {
            self.slot(head.wrapping_add(offset as u32)).load(Relaxed) == address.as_ptr()
        })
    }

    /// Takes the oldest entry of the ring.
    pub fn steal_first(&self) -> Option<E> {
        let mut pointer = ptr::null_mut();
        let past = |head: u32| {
            let is_filled = head != self.tail.load(Acquire);
            pointer = self.slot(head).load(Relaxed);
            is_filled.then(|| head.wrapping_add(1))
        };
        self.head.try_update(Release, Acquire, past).ok()?;
        // SAFETY: moving `head` past the slot took its entry.
        unsafe { Self::entry_at(pointer) }
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> &AtomicPtr<E::Target> {
        &self.slots[index as usize % CAPACITY]
    }

    /// # Safety
    /// `pointer` is null, or an entry that the caller has just taken from the ring.
    #[inline(always)]
    unsafe fn entry_at(pointer: *mut E::Target) -> Option<E> {
        // SAFETY: the caller's promise.
        NonNull::new(pointer).map(|pointer| unsafe { E::from_pointer(pointer) })
    }

    /// # Safety
    /// The caller has moved `head` past the slot, which has not been refilled or taken since.
    #[inline(always)]
    unsafe fn take_slot(&self, index: u32) -> E {
        // SAFETY: the caller's promise; a filled slot is never null.
        unsafe { E::from_pointer(NonNull::new_unchecked(self.slot(index).load(Relaxed))) }
    }
}

impl<E: Entry> Owner<'_, E> {
    /// Puts `entry` in run-next, and returns what was there.
    #[inline(always)]
    pub fn replace_next(&self, entry: E) -> Option<E> {
        let old = self.0.next.swap(entry.into_pointer().as_ptr(), Release);
        // SAFETY: the swap took it out of the slot.
        unsafe { Ring::entry_at(old) }
    }

    #[inline(always)]
    pub fn take_next(&self) -> Option<E> {
        self.has_next().then(|| self.swap_next())?
    }

    /// A thief may take it at any moment.
    #[inline(always)]
    pub fn has_next(&self) -> bool {
        !self.0.next.load(Relaxed).is_null()
    }

    /// [`take_next`](Self::take_next), for a caller that expects an entry.
    #[inline(always)]
    pub fn swap_next(&self) -> Option<E> {
        // SAFETY: the swap takes it out of the slot.
        unsafe { Ring::entry_at(self.0.next.swap(ptr::null_mut(), Release)) }
    }

    /// Adds `entry` at the back, or returns it if the ring is full.
    #[inline(always)]
    pub fn push(&self, entry: E) -> Result<(), E> {
        // Acquire, so that whoever took the slot's last entry has finished reading it.
        let head = self.0.head.load(Acquire);
        let tail = self.0.tail.load(Relaxed);
        if tail.wrapping_sub(head) as usize >= CAPACITY {
            return Err(entry);
        }
        self.fill(tail, entry);
        Ok(())
    }

    /// Takes the front entry, if there is one, and then adds `entry` at the back, where that has made room.
    #[inline(always)]
    pub fn rotate(&self, entry: impl FnOnce() -> E) -> Option<E> {
        let front = self.pop()?;
        self.fill(self.0.tail.load(Relaxed), entry());
        Some(front)
    }

    #[inline(always)]
    fn fill(&self, tail: u32, entry: E) {
        let pointer = entry.into_pointer().as_ptr();
        self.0.slot(tail).store(pointer, Relaxed);
        self.0.tail.store(tail.wrapping_add(1), Release);
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<E> {
        let head = self.advance(|_| 1)?.0;
        // SAFETY: `advance` moved past the slot, and only the owner could refill it.
        Some(unsafe { self.0.take_slot(head) })
    }

    /// Takes the older half of the ring.
    pub fn take_half(&mut self) -> impl Iterator<Item = E> {
        self.take(|len| len.div_ceil(2))
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = E> {
        self.take(|len| len)
    }

    fn take(&mut self, share: impl Fn(u32) -> u32) -> impl Iterator<Item = E> {
        let (head, count) = self.advance(share).unwrap_or_default();
        // SAFETY: as in `pop`; the borrow keeps the owner from pushing meanwhile.
        (0..count).map(move |offset| unsafe { self.0.take_slot(head.wrapping_add(offset)) })
    }

    /// Moves `head` past `share(len)` entries, and returns where it was and by how many.
    #[inline(always)]
    fn advance(&self, share: impl Fn(u32) -> u32) -> Option<(u32, u32)> {
        let Ring { head, tail, .. } = self.0;
        let tail = tail.load(Relaxed);
        loop {
            let first = head.load(Relaxed);
            if first == tail {
                return None;
            }
            let count = share(tail.wrapping_sub(first));
            let past = first.wrapping_add(count);
            // Release, so that whoever sees the new `head` sees a `tail` that is not behind it.
            // Acquire, as in `push`, for `rotate`.
            if head
                .compare_exchange_weak(first, past, AcqRel, Relaxed)
                .is_ok()
            {
                return Some((first, count));
            }
        }
    }

    /// Moves half of `victim`'s ring to this one, which is empty. Returns how many that was.
    pub fn steal_half(&self, victim: &Ring<E>) -> usize {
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
