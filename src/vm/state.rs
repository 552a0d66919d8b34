//! A stack's state word, through which the scheduler and the packer agree on who may use it.
//!
//! ```text
//!            switch away: release-store of SP               seal: compare-and-swap
//!   InUse  ------------------------------------>  Idle  ------------------------->  Packing, Shrinking
//!          <------------------------------------        <-------------------------        |
//!            resume: swap for 0                           after the invalidation          | copy
//!     ^                                            ^                                      v
//!     +--------- claim ----------------------------+--------- a borrower's fault -----  Packed
//! ```
//!
//! Only an idle word has bit 63 set, as the saved stack pointer that it is. Anyone may race to
//! change that one, by an atomic exchange. An in-use word belongs to the core on the stack. Every
//! other changes only under the lock of `vm`, so whoever meets one takes the lock and looks again.

use crate::cpu::atomic::{AtomicUsize, Ordering};

const IDLE: usize = 1 << 63;
/// The bits that a stack pointer's alignment leaves free. Switching away clears them.
const MARKS: usize = 0b1111;
const AGE: usize = 0b0011;
const TOUCHED: usize = 0b0100;

const SHRINKING: usize = 1;
const PACKING: usize = 2;
const PACKED: usize = 3;
const DEAD: usize = 4;
/// Below this bit a packed word holds a physical address, and from it a length.
const LENGTH_SHIFT: u32 = 48;

/// Where the live bytes of an unmapped stack are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved {
    pub physical: u64,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A core is on the stack, or about to be.
    InUse,
    /// Mapped, with nothing live below `sp`.
    Idle {
        sp: usize,
        /// How many sweeps have seen it since it last ran, at most 3.
        age: u8,
        /// Whether it was unpacked for a borrower.
        touched: bool,
    },
    /// Pages below `sp` have been unmapped, but may still be in a TLB.
    Shrinking { sp: usize },
    /// Unmapped, with the live bytes still at the end of their frame.
    Packing(Saved),
    /// Unmapped, with the live bytes in the store.
    Packed(Saved),
    /// Destroyed. While it still has pages, `next` is where the record of the next such stack is.
    Dead { next: u64 },
}

impl State {
    /// Idle, and just used.
    #[inline(always)]
    pub fn idle(sp: usize) -> Self {
        Self::Idle {
            sp,
            age: 0,
            touched: false,
        }
    }

    #[inline(always)]
    fn encode(self) -> usize {
        let saved = |Saved { physical, len }| physical as usize | len << LENGTH_SHIFT;
        match self {
            Self::InUse => 0,
            Self::Idle { sp, age, touched } => {
                sp | usize::from(age) | if touched { TOUCHED } else { 0 }
            }
            Self::Shrinking { sp } => sp & !IDLE | SHRINKING,
            Self::Packing(bytes) => saved(bytes) | PACKING,
            Self::Packed(bytes) => saved(bytes) | PACKED,
            Self::Dead { next } => next as usize | DEAD,
        }
    }

    #[inline(always)]
    fn decode(word: usize) -> Self {
        let sp = word & !MARKS | IDLE;
        if word & IDLE != 0 {
            return Self::Idle {
                sp,
                age: (word & AGE) as u8,
                touched: word & TOUCHED != 0,
            };
        }
        let saved = Saved {
            physical: (word & !MARKS & ((1 << LENGTH_SHIFT) - 1)) as u64,
            len: word >> LENGTH_SHIFT,
        };
        match word & MARKS {
            0 => Self::InUse,
            SHRINKING => Self::Shrinking { sp },
            PACKING => Self::Packing(saved),
            PACKED => Self::Packed(saved),
            _ => Self::Dead {
                next: saved.physical,
            },
        }
    }
}

#[repr(transparent)]
pub struct StateWord(AtomicUsize);

impl StateWord {
    #[cfg(all(loom, test))]
    pub fn new(state: State) -> Self {
        Self(AtomicUsize::new(state.encode()))
    }

    /// The word itself, for the context switch.
    #[inline(always)]
    pub fn raw(&self) -> &AtomicUsize {
        &self.0
    }

    #[inline(always)]
    pub fn load(&self) -> State {
        State::decode(self.0.load(Ordering::Acquire))
    }

    /// Changes a state that is the caller's alone to change.
    #[inline(always)]
    pub fn store(&self, state: State) {
        self.0.store(state.encode(), Ordering::Release);
    }

    /// Changes an idle state, unless it has changed already.
    #[inline(always)]
    pub fn exchange(&self, idle: State, new: State) -> bool {
        self.0
            .compare_exchange(
                idle.encode(),
                new.encode(),
                Ordering::AcqRel,
                Ordering::Relaxed,
            )
            .is_ok()
    }

    /// Waits until the stack is the caller's to run on, and returns its stack pointer.
    ///
    /// `reopen` is called for a state that needs the lock. It maps the stack and leaves it in use,
    /// or returns `None` if it finds the stack idle after all.
    #[inline(always)]
    pub fn claim(&self, mut reopen: impl FnMut() -> Option<usize>, relax: impl Fn()) -> usize {
        loop {
            let claimed = match self.load() {
                idle @ State::Idle { sp, .. } => self.exchange(idle, State::InUse).then_some(sp),
                // The goroutine is still switching away on another core.
                State::InUse => None,
                _ => reopen(),
            };
            match claimed {
                Some(sp) => return sp,
                None => relax(),
            }
        }
    }
}
