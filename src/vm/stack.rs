//! The record of one goroutine stack.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

use super::PAGE;
use super::hardware::AtomicWord;
use super::relaxed::RelaxedAccess;
use super::state::{State, StateWord};

/// How far a stack may grow unless its goroutine asks otherwise.
pub const DEFAULT_STACK_LIMIT: usize = 64 << 20;
/// The highest limit that a goroutine may ask for.
pub const MAX_STACK_LIMIT: usize = 1 << 30;

/// A range of addresses that never moves, mapped from its top as far down as has been needed.
///
/// Apart from the state word and `resident`, the fields are written only under the lock of `vm`.
#[repr(C)]
pub struct Stack {
    pub(super) word: StateWord,
    top: AtomicUsize,
    limit_pages: AtomicU32,
    /// How many pages are mapped. After a doubling this lags behind the size.
    mapped: AtomicU32,
    /// The current, least and greatest sizes, as exponents of two. The limit caps each.
    order: AtomicU8,
    min_order: AtomicU8,
    peak_order: AtomicU8,
    resident: AtomicBool,
    /// Whether the last scan found it idle and larger than it needs to be.
    pub(super) oversized: AtomicBool,
    /// Its index in the packer's queue, while it is packing or shrinking.
    pub(super) queue_index: AtomicU8,
}

const _: () = assert!(size_of::<Stack>() == 32);

const PAGE_ORDER: u8 = PAGE.ilog2() as u8;

impl Stack {
    /// Fills in the record of a new stack, in use and with nothing mapped yet.
    #[inline(always)]
    pub(super) fn reset(&self, top: usize, min_size: usize, limit: usize) {
        let order = order_of(min_size.max(PAGE));
        self.word.reset();
        self.top.set(top);
        self.limit_pages.set(limit.div_ceil(PAGE) as u32);
        self.mapped.set(0);
        self.order.set(order);
        self.min_order.set(order);
        self.peak_order.set(order);
        self.resident.set(false);
        self.oversized.set(false);
    }

    /// The state word, for the context switch: 0 while the stack is in use, and the saved stack
    /// pointer while it is idle.
    ///
    /// # Safety
    ///
    /// The only writes may be those of [`set_idle`](Self::set_idle), under its conditions, and an
    /// atomic exchange of an idle word for 0.
    #[inline(always)]
    pub unsafe fn state_word(&self) -> &AtomicWord {
        self.word.raw()
    }

    /// Gives up the stack, with `sp` as its saved stack pointer. It may be packed from now on.
    ///
    /// # Safety
    ///
    /// The caller made or claimed the stack, and no core is running on it. `sp` is a multiple of 16
    /// in the mapped part, and nothing below it is live.
    #[inline(always)]
    pub unsafe fn set_idle(&self, sp: usize) {
        self.word.store(State::idle(sp));
    }

    /// Whether a core is running on it, or has claimed it.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.word.load() == State::InUse
    }

    /// The address just above the stack.
    #[inline(always)]
    pub fn top(&self) -> usize {
        self.top.get()
    }

    /// Its current size in bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size_of_order(self.order.get())
    }

    /// The largest size that it has had.
    #[inline(always)]
    pub fn peak_size(&self) -> usize {
        self.size_of_order(self.peak_order.get())
    }

    /// The size that it may grow to.
    #[inline(always)]
    pub fn limit(&self) -> usize {
        self.limit_pages.get() as usize * PAGE
    }

    /// The addresses that it may grow over.
    #[inline(always)]
    pub fn bounds(&self) -> Range<usize> {
        self.top() - self.limit()..self.top()
    }

    /// Sets whether it is exempt from packing and shrinking.
    #[inline(always)]
    pub fn keep_resident(&self, resident: bool) {
        self.resident.set(resident);
    }

    /// Whether it has never been larger than a page, and is not kept resident.
    #[inline(always)]
    pub fn is_minimal(&self) -> bool {
        self.peak_order.get() == PAGE_ORDER && !self.resident.get()
    }

    #[inline(always)]
    fn size_of_order(&self, order: u8) -> usize {
        self.limit().min(1 << order)
    }

    #[inline(always)]
    pub(super) fn mapped_pages(&self) -> usize {
        self.mapped.get() as usize
    }

    #[inline(always)]
    pub(super) fn set_mapped_pages(&self, pages: usize) {
        self.mapped.set(pages as u32);
    }

    /// The lowest mapped address.
    #[inline(always)]
    pub(super) fn mapped_bottom(&self) -> usize {
        self.top() - self.mapped_pages() * PAGE
    }

    /// Doubles the size until it holds `depth` bytes.
    pub(super) fn grow_to(&self, depth: usize) {
        let order = self.order.get().max(order_of(depth));
        self.order.set(order);
        self.peak_order.modify(|peak| peak.max(order));
        self.oversized.set(false);
    }

    /// Lowers the size to the least that holds the mapped pages.
    #[inline]
    pub(super) fn shrink_to_mapped(&self) {
        self.order.set(order_of(self.mapped_pages().max(1) * PAGE));
    }

    /// How many pages it should keep while nothing below `sp` is live: none if it can be packed,
    /// and otherwise its size, halved for as long as under a quarter of that is in use.
    #[inline(always)]
    pub(super) fn pages_needed(&self, sp: usize) -> usize {
        let live = self.top() - sp;
        if self.resident.get() {
            self.mapped_pages()
        } else if live < PAGE / 2 && self.min_order.get() == PAGE_ORDER {
            0
        } else {
            let order = order_of(2 * live + 1).max(self.min_order.get());
            self.mapped_pages().min(1 << (order - PAGE_ORDER))
        }
    }

    /// How many of its pages it would lose if nothing on it were live.
    pub(super) fn pages_at_stake(&self) -> usize {
        self.mapped_pages() - self.pages_needed(self.top())
    }

    /// The saved stack pointer in `state`, unless that is in use or dead.
    #[inline(always)]
    pub(super) fn saved_sp(&self, state: State) -> Option<usize> {
        match state {
            State::Idle { sp, .. } | State::Shrinking { sp } => Some(sp),
            State::Packing(saved) | State::Packed(saved) => Some(self.top() - saved.len),
            State::InUse | State::Dead { .. } => None,
        }
    }
}

/// The exponent of the least power of two that is at least `size`.
#[inline(always)]
fn order_of(size: usize) -> u8 {
    (usize::BITS - (size - 1).leading_zeros()) as u8
}
