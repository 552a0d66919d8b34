//! A frame is one page of RAM. Each has a small record (Linux's `struct page`) for its owner's use.

use core::num::NonZeroU32;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU16, AtomicU32};

use super::PAGE;
use super::hardware::{info_base, linear_base};
use super::relaxed::RelaxedAccess;

/// The number of a frame in the linear map. Only its current owner may use its bytes or its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame(NonZeroU32);

/// A frame's record. A new owner finds arbitrary values here.
#[repr(C, align(16))]
pub struct FrameInfo {
    next: AtomicU32,
    previous: AtomicU32,
    /// The valid entries of a table, or the blocks allocated from a span.
    pub used: AtomicU16,
    /// The offset of a span's first free block, if it has one.
    pub first_free: AtomicU16,
}

impl Frame {
    /// The frame that holds the byte at `physical`.
    ///
    /// # Safety
    ///
    /// That must be RAM that was given to the pool.
    #[inline(always)]
    pub unsafe fn at(physical: u64) -> Self {
        // SAFETY: the pool is never given frame zero.
        Self(unsafe { NonZeroU32::new_unchecked((physical / PAGE as u64) as u32) })
    }

    /// The frame that `pointer` points into.
    ///
    /// # Safety
    ///
    /// It must have come from [`Frame::start`].
    #[inline(always)]
    pub unsafe fn containing(pointer: NonNull<u8>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::at(physical(pointer)) }
    }

    #[inline(always)]
    pub fn physical(self) -> u64 {
        u64::from(self.0.get()) * PAGE as u64
    }

    /// The frame's first byte, in the linear map.
    #[inline(always)]
    pub fn start(self) -> NonNull<u8> {
        linear(self.physical())
    }

    #[inline(always)]
    pub(super) fn info(self) -> &'static FrameInfo {
        let address = info_base() + self.0.get() as usize * size_of::<FrameInfo>();
        // SAFETY: every frame's record is mapped permanently, and any bits are a valid record.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    /// The frame that `link` names, which only [`Frame::store`] has written.
    #[inline(always)]
    pub(super) fn load(link: &AtomicU32) -> Option<Self> {
        NonZeroU32::new(link.get()).map(Self)
    }

    #[inline(always)]
    pub(super) fn store(link: &AtomicU32, frame: Option<Self>) {
        link.set(frame.map_or(0, |frame| frame.0.get()));
    }
}

/// Where `physical` lies in the linear map.
#[inline(always)]
pub fn linear(physical: u64) -> NonNull<u8> {
    let address = linear_base().wrapping_add(physical as usize);
    // SAFETY: the linear map does not include address zero.
    unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }
}

/// The physical address of a pointer into the linear map.
#[inline(always)]
pub fn physical(pointer: NonNull<u8>) -> u64 {
    pointer.addr().get().wrapping_sub(linear_base()) as u64
}

/// A last-in, first-out list of frames, linked through their records. Splicing takes constant time.
pub struct FreeList {
    head: Option<Frame>,
    /// Meaningless while the list is empty.
    tail: Option<Frame>,
}

impl FreeList {
    pub const fn new() -> Self {
        Self {
            head: None,
            tail: None,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        if self.head.is_none() {
            self.tail = Some(frame);
        }
        Frame::store(&frame.info().next, self.head);
        self.head = Some(frame);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame> {
        let frame = self.head?;
        self.head = Frame::load(&frame.info().next);
        Some(frame)
    }

    /// Moves all of `other` to the front of this list.
    #[inline(always)]
    pub fn splice(&mut self, other: &mut Self) {
        if let (Some(head), Some(tail)) = (other.head.take(), other.tail) {
            self.push(tail);
            self.head = Some(head);
        }
    }
}

/// A doubly linked list of frames, linked through their records.
#[derive(Default)]
pub struct FrameList {
    first: Option<Frame>,
}

impl FrameList {
    pub const fn new() -> Self {
        Self { first: None }
    }

    #[inline(always)]
    pub fn first(&self) -> Option<Frame> {
        self.first
    }

    #[inline]
    pub fn insert(&mut self, frame: Frame) {
        Frame::store(&frame.info().previous, None);
        Frame::store(&frame.info().next, self.first);
        if let Some(second) = self.first.replace(frame) {
            Frame::store(&second.info().previous, Some(frame));
        }
    }

    /// Removes a frame that is in this list.
    #[inline]
    pub fn remove(&mut self, frame: Frame) {
        let previous = Frame::load(&frame.info().previous);
        let next = Frame::load(&frame.info().next);
        match previous {
            Some(previous) => Frame::store(&previous.info().next, next),
            None => self.first = next,
        }
        if let Some(next) = next {
            Frame::store(&next.info().previous, previous);
        }
    }
}
