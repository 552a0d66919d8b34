//! M: a core, as the scheduler sees it.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::*};

use super::alarm::Alarm;
use super::attention::{Attention, NO_PROC, URGENT};
use super::g::{G, GPtr};
use super::idle::{Set, bit};
use super::p::{P, PROCS};
use super::priority::{Priority, RankedQueue};
use super::registry::Members;
use super::stacks::WarmStacks;
use super::stats::Usage;
use crate::arch::local::{self, CoreHead};
use crate::arch::vectors;
use crate::cpu::{Guard, MAX_CORES};
use crate::vm;

/// The `Cell`s belong to the core itself, under the guard.
// Its size is a power of two, so that finding a core by its number takes a shift.
#[repr(C, align(1024))]
pub struct M {
    head: CoreHead,
    pub attention: Attention,
    /// The priority that a goroutine must exceed to preempt this core, or [`UNAVAILABLE`]. It only
    /// guides other cores: this one decides.
    pub(super) rank: AtomicU8,
    /// The tick has ended the running goroutine's slice.
    pub(super) slice_over: Cell<bool>,
    /// It has run a pinned goroutine since it got its P.
    pub(super) served_pinned: Cell<bool>,
    /// A goroutine that the running handler has woken, and that takes over when the handler ends.
    pub(super) heir: Cell<Option<GPtr>>,
    /// The P that it has or, with `NO_PROC`, last had.
    pub(super) proc: Cell<&'static P>,
    pub(super) g0: G,
    pub(super) warm_stacks: WarmStacks,
    pub(super) members: Members,
    pub(super) alarm: Alarm,
    pub(super) pinned: RankedQueue,
    pub(super) usage: Usage,
    random: Cell<u64>,
}

// SAFETY: other cores touch only the atomics and what is behind a lock.
unsafe impl Sync for M {}

/// The rank of a core that cannot take a goroutine from another.
pub(super) const UNAVAILABLE: u8 = Priority::Highest as u8 + 1;

/// A set of cores that is read without a lock.
pub struct Cores(AtomicU8);

pub(super) static ONLINE: Cores = Cores::new();
/// The cores that are inside `blocking`.
pub(super) static BLOCKING: Cores = Cores::new();
pub static RESERVED: Cores = Cores::new();

impl Cores {
    const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> Set {
        self.0.load(Acquire)
    }

    #[inline(always)]
    pub fn has(&self, m: &M) -> bool {
        self.get() & bit(m.index()) != 0
    }

    pub fn add(&self, m: &M) {
        self.0.fetch_or(bit(m.index()), AcqRel);
    }

    pub fn remove(&self, m: &M) {
        self.0.fetch_and(!bit(m.index()), AcqRel);
    }
}

static CORES: [M; MAX_CORES] = [
    M::new(0),
    M::new(1),
    M::new(2),
    M::new(3),
    M::new(4),
    M::new(5),
    M::new(6),
    M::new(7),
];

impl M {
    const fn new(index: usize) -> Self {
        Self {
            head: CoreHead::new(index),
            attention: Attention::new(NO_PROC),
            rank: AtomicU8::new(UNAVAILABLE),
            slice_over: Cell::new(false),
            served_pinned: Cell::new(false),
            heir: Cell::new(None),
            proc: Cell::new(&PROCS[index]),
            g0: G::stand_in(),
            warm_stacks: WarmStacks::new(),
            members: Members::new(),
            alarm: Alarm::new(),
            pinned: RankedQueue::new(Some(index)),
            usage: Usage::new(),
            random: Cell::new(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(index as u64 + 1)),
        }
    }

    /// Makes the calling core M number `index`, running as its G0.
    ///
    /// # Safety
    /// This is the first thing that the core does, on its system stack, and no other has `index`.
    pub unsafe fn install(index: usize) {
        let m = Self::of(index);
        // SAFETY: the caller's promise.
        unsafe {
            local::install(&m.head, m.g0.head(), vm::system_stack(index));
            vectors::install();
        }
    }

    /// This core, for as long as the caller cannot leave it.
    #[inline(always)]
    pub fn current(_: &Guard) -> &Self {
        // SAFETY: `install` put the head of a static `M` there, and an `M` begins with its head.
        unsafe { &*local::held_core().cast() }
    }

    pub fn of(index: usize) -> &'static Self {
        &CORES[index]
    }

    /// The cores that have come up. They are numbered from zero without gaps.
    pub fn all() -> &'static [Self] {
        &CORES[..ONLINE.get().trailing_ones() as usize]
    }

    /// Counts this core in. Every core with a lower number has been.
    pub fn come_online(&self) {
        ONLINE.add(self);
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.head.index % MAX_CORES
    }

    #[inline(always)]
    pub(super) fn g0(&self) -> GPtr {
        GPtr(NonNull::from_ref(&self.g0))
    }

    #[inline(always)]
    pub(super) fn proc(&self) -> Option<&'static P> {
        (!self.attention.has(NO_PROC)).then(|| self.proc.get())
    }

    /// Says what this core, which has a P, is running. The next switch then looks for what waits.
    #[inline(always)]
    pub(super) fn set_rank(&self, priority: Priority) {
        self.rank.store(priority as u8, Relaxed);
        if !self.attention.has(URGENT) {
            self.attention.set(URGENT);
        }
    }

    /// A number below `bound`, evenly spread. It takes the top bits of a linear congruential
    /// generator: good statistics, no secrecy.
    #[inline(always)]
    pub fn random_below(&self, bound: usize) -> usize {
        let state = self
            .random
            .get()
            .wrapping_mul(0xd134_2543_de82_ef95)
            .wrapping_add(1);
        self.random.set(state);
        ((u128::from(state) * bound as u128) >> 64) as usize
    }
}

/// Adds to a counter that only one core writes.
#[inline(always)]
pub(super) fn count(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}
