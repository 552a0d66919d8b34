//! A channel's buffer: Go's `hchan.buf`.

use alloc::collections::{LinkedList, VecDeque};
use core::mem::{self, MaybeUninit};
use core::{hint, ptr};

/// An unbounded channel grows by segments of at most this many bytes.
const SEGMENT_BYTES: usize = 16 * 1024;

/// Every element is initialised. The wrapper lets one be discarded once its bytes have been moved out.
type Segment<T> = VecDeque<MaybeUninit<T>>;

/// A FIFO that grows by adding segments, because reallocating would take unbounded time under the
/// lock. Messages move directly from and to slots, so a large one is copied only once each way.
pub struct Buffer<T> {
    /// Empty only if `rest` is.
    front: Segment<T>,
    rest: LinkedList<Segment<T>>,
}

impl<T> Buffer<T> {
    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            front: VecDeque::with_capacity(capacity),
            rest: LinkedList::new(),
        }
    }

    /// Moves the message in `slot` to the back.
    ///
    /// # Safety
    /// `slot` is full.
    #[inline(always)]
    pub unsafe fn push(&mut self, slot: &mut Option<T>) {
        // SAFETY: the caller's promise, and either segment has room.
        unsafe {
            if self.rest.is_empty() && self.front.len() < self.front.capacity() {
                Self::append(&mut self.front, slot);
            } else {
                Self::append(self.make_room(), slot);
            }
        }
    }

    /// # Safety
    /// `segment` has room, and `slot` is full.
    #[inline(always)]
    unsafe fn append(segment: &mut Segment<T>, slot: &mut Option<T>) {
        // SAFETY: the caller's promise, and the slot forgets what the segment now owns.
        unsafe {
            hint::assert_unchecked(segment.len() < segment.capacity());
            let message = ptr::from_ref(slot.as_ref().unwrap_unchecked());
            segment.push_back(message.cast::<MaybeUninit<T>>().read());
            ptr::write(slot, None);
        }
    }

    /// Returns the last segment, with room for a message.
    #[cold]
    #[inline(never)]
    fn make_room(&mut self) -> &mut Segment<T> {
        let back = self.rest.back().unwrap_or(&self.front);
        if back.len() == back.capacity() {
            let most = (SEGMENT_BYTES / size_of::<T>().max(1)).max(1);
            let segment = VecDeque::with_capacity((back.len() * 2).max(4).min(most));
            if self.front.is_empty() {
                self.front = segment;
            } else {
                self.rest.push_back(segment);
            }
        }
        self.rest.back_mut().unwrap_or(&mut self.front)
    }

    /// Undoes a `pop`.
    pub fn push_front(&mut self, message: T) {
        if !self.front.is_empty() && self.front.len() == self.front.capacity() {
            self.rest.push_front(mem::take(&mut self.front));
        }
        self.front.push_front(MaybeUninit::new(message));
    }

    /// Moves the first message to `slot`, whose old value it neither reads nor drops.
    ///
    /// # Safety
    /// The buffer is not empty.
    #[inline(always)]
    pub unsafe fn pop(&mut self, slot: &mut Option<T>) {
        // SAFETY: the caller's promise, and the segment forgets what the slot now owns.
        unsafe {
            let message = self.front.front().unwrap_unchecked();
            ptr::write(slot, Some(message.assume_init_read()));
        }
        self.front.pop_front();
        if !self.rest.is_empty() && self.front.is_empty() {
            self.advance();
        }
    }

    #[cold]
    fn advance(&mut self) {
        self.front = self.rest.pop_front().unwrap_or_default();
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if mem::needs_drop::<T>() {
            for message in self.front.iter_mut().chain(self.rest.iter_mut().flatten()) {
                // SAFETY: every element is initialised, and the segments will not drop it again.
                unsafe { message.assume_init_drop() };
            }
        }
    }
}
