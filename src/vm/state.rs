//! A stack's state word, through which the scheduler and the packer agree on who may use it.
//!
//! ```text
//!            switch away: release-store of SP            isolate: compare-and-swap
//!   InUse  ------------------------------------>  Idle  ------------------------->  Packing, Shrinking
//!          <------------------------------------        <-------------------------        |
//!            resume: swap for 0                           after the invalidation          | copy
//!     ^                                            ^                                      v
//!     +--------- claim ----------------------------+-------------- fault -------------  Packed
//! ```
//!
//! Only an idle word has bit 63 set, because it is a stack pointer in the upper half. Any core may
//! race to change an idle word, by an atomic exchange. Only the core on the stack changes an in-use
//! word. Every other state changes only under the lock of `vm`, so a core that finds one takes the
//! lock and loads the word again.

#![forbid(unsafe_code)]

use core::sync::atomic::Ordering;

use super::hardware::AtomicWord;

const IDLE: usize = 1 << 63;
/// The bits that a stack pointer's alignment leaves free. Switching away clears them.
const TAG: usize = 0b1111;
const AGE: usize = 0b0011;
const FAULTED: usize = 0b0100;

const SHRINKING: usize = 1;
const PACKING: usize = 2;
const PACKED: usize = 3;
const DEAD: usize = 4;
/// A packing or packed word has a physical address below this bit, and a length from it up.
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
        /// How many scans have seen it since it last ran, at most 3.
        age: u8,
        /// Whether it was last restored by another goroutine's or a handler's fault.
        faulted: bool,
    },
    /// Pages below `sp` have been unmapped, but may still be in a TLB.
    Shrinking { sp: usize },
    /// Unmapped, with the live bytes still at the end of their frame.
    Packing(Saved),
    /// Unmapped, with the live bytes in the store.
    Packed(Saved),
    /// Destroyed. While it still has pages, `next` is the physical address of the next such record.
    Dead { next: u64 },
}

impl State {
    /// Idle, with age 0.
    #[inline(always)]
    pub fn idle(sp: usize) -> Self {
        Self::Idle {
            sp,
            age: 0,
            faulted: false,
        }
    }

    #[inline(always)]
    fn encode(self) -> usize {
        let saved = |Saved { physical, len }| physical as usize | len << LENGTH_SHIFT;
        match self {
            Self::InUse => 0,
            Self::Idle { sp, age, faulted } => {
                sp | usize::from(age) | if faulted { FAULTED } else { 0 }
            }
            Self::Shrinking { sp } => sp & !IDLE | SHRINKING,
            Self::Packing(bytes) => saved(bytes) | PACKING,
            Self::Packed(bytes) => saved(bytes) | PACKED,
            Self::Dead { next } => next as usize | DEAD,
        }
    }

    #[inline(always)]
    fn decode(word: usize) -> Self {
        let sp = word & !TAG | IDLE;
        if word & IDLE != 0 {
            return Self::Idle {
                sp,
                age: (word & AGE) as u8,
                faulted: word & FAULTED != 0,
            };
        }
        let saved = Saved {
            physical: (word & !TAG & ((1 << LENGTH_SHIFT) - 1)) as u64,
            len: word >> LENGTH_SHIFT,
        };
        match word & TAG {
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
pub struct StateWord(AtomicWord);

impl StateWord {
    /// Marks a new stack as in use.
    #[inline(always)]
    pub fn reset(&self) {
        self.0.store(State::InUse.encode(), Ordering::Relaxed);
    }

    /// The word itself, for the context switch.
    #[inline(always)]
    pub fn raw(&self) -> &AtomicWord {
        &self.0
    }

    #[inline(always)]
    pub fn load(&self) -> State {
        State::decode(self.0.load(Ordering::Acquire))
    }

    /// Replaces a state that no other core may change.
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

    /// Waits until the caller has the stack in use, and returns its stack pointer.
    ///
    /// `restore` is called for a state that needs the lock. It maps the stack and leaves it in use,
    /// or returns `None` if it finds the stack idle after all.
    #[inline(always)]
    pub fn claim(&self, mut restore: impl FnMut() -> Option<usize>, relax: impl Fn()) -> usize {
        loop {
            let claimed = match self.load() {
                idle @ State::Idle { sp, .. } => self.exchange(idle, State::InUse).then_some(sp),
                // The goroutine is still switching away on another core.
                State::InUse => None,
                _ => restore(),
            };
            match claimed {
                Some(sp) => return sp,
                None => relax(),
            }
        }
    }
}
