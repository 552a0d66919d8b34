//! M: a core, as the scheduler sees it.
//!
//! [`M`] is the part that every core may use, so it holds only atomics and locks. [`ThisM`] adds the
//! core's private state, and only that core can get one, under the guard.

use core::cell::Cell;
use core::ops::Deref;

use super::p::P;
use super::pending::PendingWord;
use super::policy::core_priority::CorePriority;
use super::queue::PriorityQueues;
use super::stats::Counters;
use super::task::g::G;
use super::task::registry::RegistryShard;
use super::task::stacks::StackCache;
use super::task::state::Runnable;
use crate::arch::local::{self, CoreHead};
use crate::arch::vectors;
use crate::cpu::clock::NEVER;
use crate::cpu::{Guard, MAX_CORES, num_online};
use crate::vm;

/// The shared state of a core.
#[repr(C)]
pub struct M {
    head: CoreHead,
    pub pending: PendingWord,
    pub priority: CorePriority,
    /// The runnable goroutines that are pinned to this core.
    pub pinned: PriorityQueues,
    /// The live goroutines that were spawned on this core.
    pub registry: RegistryShard,
    pub counters: Counters,
}

/// The calling core.
// Its size is a power of two, so that finding a core by its number takes a shift.
#[repr(C, align(1024))]
pub struct ThisM {
    shared: M,
    p: Cell<&'static P>,
    /// When the slice ends or, while the core is idle, when it must wake.
    pub next_tick: Cell<u64>,
    /// The tick has ended the running goroutine's slice.
    pub slice_expired: Cell<bool>,
    /// How many goroutines it has yet to draw from the global queue, while `DRAW_GLOBAL` is pending.
    pub to_draw: Cell<usize>,
    /// It has run a pinned goroutine since it acquired its P.
    pub ran_pinned: Cell<bool>,
    /// A goroutine that the running handler has woken, and that gets the core when the handler ends.
    handoff: Cell<Option<Runnable>>,
    /// The last goroutine id that it gave out.
    pub last_id: Cell<u64>,
    /// When it last charged CPU time to a goroutine, plus the time in interrupts since.
    pub charged_until: Cell<u64>,
    /// The CPU time that it has charged since a tick last counted towards a demotion.
    pub uncounted: Cell<u64>,
    /// The top of the stack that it is to pack as soon as it has left it.
    pub stack_to_pack: Cell<Option<usize>>,
    /// The state of [`random_below`].
    pub(super) random: Cell<u64>,
    /// The descriptor that is current while the core runs no goroutine.
    pub g0: G,
    pub stack_cache: StackCache,
}

struct Cores([ThisM; MAX_CORES]);

// SAFETY: `M::of` gives out only the shared part. Only `ThisM::get` gives out the rest: to the core
// itself, while the guard keeps its handlers and other goroutines out.
unsafe impl Sync for Cores {}

static CORES: Cores = Cores([
    ThisM::new(0),
    ThisM::new(1),
    ThisM::new(2),
    ThisM::new(3),
    ThisM::new(4),
    ThisM::new(5),
    ThisM::new(6),
    ThisM::new(7),
]);

impl M {
    #[inline(always)]
    pub fn of(core: usize) -> &'static Self {
        &CORES.0[core].shared
    }

    /// The cores that are online.
    #[inline(always)]
    pub fn all() -> impl Iterator<Item = &'static Self> {
        CORES.0[..num_online()].iter().map(|m| &m.shared)
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.head.index % MAX_CORES
    }
}

impl ThisM {
    const fn new(index: usize) -> Self {
        Self {
            shared: M {
                head: CoreHead::new(index),
                pending: PendingWord::new(),
                priority: CorePriority::new(),
                // SAFETY: no other M has this index.
                pinned: unsafe { PriorityQueues::new(Some(index)) },
                registry: RegistryShard::new(),
                counters: Counters::new(),
            },
            p: Cell::new(P::of(index)),
            next_tick: Cell::new(NEVER),
            slice_expired: Cell::new(false),
            to_draw: Cell::new(0),
            ran_pinned: Cell::new(false),
            handoff: Cell::new(None),
            last_id: Cell::new(0),
            charged_until: Cell::new(0),
            uncounted: Cell::new(0),
            stack_to_pack: Cell::new(None),
            random: Cell::new(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(index as u64 + 1)),
            g0: G::placeholder(),
            stack_cache: StackCache::new(),
        }
    }

    /// This core, for as long as the caller cannot leave it.
    #[inline(always)]
    pub fn get(_: &Guard) -> &Self {
        // SAFETY: `init_m` put the head of a static `ThisM` there, and a `ThisM` begins with it.
        unsafe { &*local::held_core().cast() }
    }

    /// The P that it owns or, while `NO_P` is pending, owned last.
    #[inline(always)]
    pub fn last_p(&self) -> &'static P {
        self.p.get()
    }

    /// # Safety
    /// `NO_P` is pending, and stays so unless the core owns `p`.
    pub unsafe fn set_last_p(&self, p: &'static P) {
        self.p.set(p);
    }

    #[inline(always)]
    pub fn has_handoff(&self) -> bool {
        // SAFETY: a `ThisM` is not shared, and nothing changes the cell during this call.
        unsafe { (*self.handoff.as_ptr()).is_some() }
    }

    /// The caller has seen that there is no hand-off yet.
    #[inline(always)]
    pub fn set_handoff(&self, g: Runnable) {
        self.handoff.set(Some(g));
    }

    #[inline(always)]
    pub fn take_handoff(&self) -> Option<Runnable> {
        self.handoff.take()
    }
}

impl Deref for ThisM {
    type Target = M;

    #[inline(always)]
    fn deref(&self) -> &M {
        &self.shared
    }
}

/// Makes the calling core M number `index`, running as its G0.
///
/// # Safety
/// This is the first thing that the core does, on its system stack, and no other has `index`.
pub unsafe fn init_m(index: usize) {
    let m = &CORES.0[index];
    // SAFETY: the caller's promise.
    unsafe {
        local::install(&m.head, m.g0.head(), vm::system_stack(index));
        vectors::install();
    }
}

/// A number below `bound`, evenly spread (Go's `cheaprandn`). It takes the top bits of a linear
/// congruential generator, so it is predictable.
#[inline(always)]
pub fn random_below(guard: &Guard, bound: usize) -> usize {
    let random = &ThisM::get(guard).random;
    random.update(|state| state.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1));
    ((u128::from(random.get()) * bound as u128) >> 64) as usize
}
