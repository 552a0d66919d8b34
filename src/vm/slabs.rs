//! Slabs: blocks of up to a page, in size classes. The heap and the store of packed stacks each
//! have a set.
//!
//! A *span* is one frame divided into blocks of one class. Its free blocks are linked through their
//! first words, and the spans of a class that have any are on a list, so every operation takes
//! constant time. A span is freed with its last block.

use core::ptr::NonNull;

use super::PAGE;
use super::frame::{Frame, FrameList};
use super::relaxed::RelaxedAccess;

/// The least size and alignment of a block.
pub const MIN_ALIGN: usize = 16;

/// Up to 512 bytes there is a class for every multiple of [`MIN_ALIGN`]. These follow: the largest
/// sizes of which a page holds seven, six and so on.
const COARSE: [u16; 7] = [576, 672, 816, 1024, 1360, 2048, 4096];
const FINE: usize = 512 / MIN_ALIGN;

static SIZES: [u16; SizeClass::COUNT] = {
    let mut sizes = [0; SizeClass::COUNT];
    let mut class = 0;
    while class < SizeClass::COUNT {
        sizes[class] = if class < FINE {
            ((class + 1) * MIN_ALIGN) as u16
        } else {
            COARSE[class - FINE]
        };
        class += 1;
    }
    sizes
};

/// The class for each size, indexed by `(size - 1) / MIN_ALIGN`. A constant, so that it folds.
const CLASSES: [u8; PAGE / MIN_ALIGN] = {
    let mut classes = [0; PAGE / MIN_ALIGN];
    let (mut index, mut class) = (0, 0);
    while index < classes.len() {
        if index * MIN_ALIGN >= SIZES[class] as usize {
            class += 1;
        }
        classes[index] = class as u8;
        index += 1;
    }
    classes
};

/// A size of block. Blocks are aligned to the largest power of two that divides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass(u8);

impl SizeClass {
    pub const COUNT: usize = FINE + COARSE.len();

    /// The smallest class that holds `size` bytes, unless that is none or more than a page.
    #[inline(always)]
    pub const fn of(size: usize) -> Option<Self> {
        match size {
            1..=PAGE => Some(Self(CLASSES[(size - 1) / MIN_ALIGN])),
            _ => None,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        // SAFETY: `of` and `all` make no other classes.
        unsafe { core::hint::assert_unchecked(usize::from(self.0) < Self::COUNT) };
        self.0.into()
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        SIZES[self.index()].into()
    }
}

/// The first word of a free block.
pub type Link = Option<NonNull<u8>>;

/// The value of `first_free` in a span with no free block.
const FULL: u16 = u16::MAX;

/// The spans of one class that have a free block.
#[derive(Default)]
pub struct Spans(FrameList);

impl Spans {
    pub const fn new() -> Self {
        Self(FrameList::new())
    }

    /// Makes `span` a span of `class`, and returns its first block with the contents unchanged.
    ///
    /// # Safety
    ///
    /// The caller must own the frame, and pass the same class in every call on these spans.
    pub unsafe fn add_span(&mut self, class: SizeClass, span: Frame) -> NonNull<u8> {
        let size = class.size();
        let mut next = None;
        for index in (1..PAGE / size).rev() {
            // SAFETY: the block lies within the frame.
            unsafe {
                let block = span.start().add(index * size);
                block.cast::<Link>().write(next);
                next = Some(block);
            }
        }
        span.info().used.set(1);
        set_first_free(span, next);
        if next.is_some() {
            self.0.insert(span);
        }
        span.start()
    }

    /// Allocates one block.
    #[inline]
    pub fn alloc(&mut self) -> Option<NonNull<u8>> {
        let span = self.0.first()?;
        let block = first_free(span)?;
        // SAFETY: a free block starts with a link.
        let next = unsafe { block.cast::<Link>().read() };
        span.info().used.modify(|used| used + 1);
        set_first_free(span, next);
        if next.is_none() {
            self.0.remove(span);
        }
        Some(block)
    }

    /// Allocates every free block of one span. Returns the first, linked to the rest, and their
    /// number.
    pub fn alloc_batch(&mut self, class: SizeClass) -> Option<(NonNull<u8>, usize)> {
        let span = self.0.first()?;
        let first = first_free(span)?;
        let capacity = PAGE / class.size();
        let count = capacity - usize::from(span.info().used.get());
        span.info().used.set(capacity as u16);
        set_first_free(span, None);
        self.0.remove(span);
        Some((first, count))
    }

    /// Frees a block. Returns its span if that is now empty, for the caller to free.
    ///
    /// # Safety
    ///
    /// The block must have come from these spans, and be unused from now on.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>) -> Option<Frame> {
        // SAFETY: blocks lie in spans.
        let span = unsafe { Frame::containing(block) };
        let next = first_free(span);
        let used = span.info().used.get() - 1;
        if used == 0 {
            if next.is_some() {
                self.0.remove(span);
            }
            return Some(span);
        }
        // SAFETY: the block is free now.
        unsafe { block.cast::<Link>().write(next) };
        span.info().used.set(used);
        set_first_free(span, Some(block));
        if next.is_none() {
            self.0.insert(span);
        }
        None
    }
}

#[inline(always)]
fn first_free(span: Frame) -> Link {
    let offset = span.info().first_free.get();
    // SAFETY: any other offset lies within the frame.
    (offset != FULL).then(|| unsafe { span.start().add(offset.into()) })
}

#[inline(always)]
fn set_first_free(span: Frame, block: Link) {
    let offset = block.map_or(FULL, |block| (block.addr().get() % PAGE) as u16);
    span.info().first_free.set(offset);
}
