//! P: the right to run goroutines, and the run queue that goes with it.
//!
//! Any core may look at a [`P`] and steal from it. [`OwnedP`] is the proof that this core owns one.
//! `idle` decides which core owns which, and `queue::local` has the owner's queue operations.

use super::idle::gomaxprocs;
use super::m::ThisM;
use super::pending::Pending;
use super::policy::tick;
use super::policy::turns::Turns;
use super::queue::LocalQueue;
use super::trace;
use crate::cpu::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::cpu::clock::NEVER;
use crate::cpu::{Guard, MAX_CORES, num_online};

/// Only the owner writes the fields outside `queue`. A P changes owners under the idle lock.
#[repr(C, align(64))]
pub struct P {
    pub queue: LocalQueue,
    pub turns: Turns,
    /// When its slice ends, while it is between owners. See [`tick`].
    pub next_tick: AtomicU64,
    /// Whether a pinned goroutine goes next. They alternate with unpinned ones.
    pub pinned_turn: AtomicBool,
    /// One more than the core that owns it, or 0.
    owner: AtomicUsize,
    pub index: usize,
}

static PROCS: [P; MAX_CORES] = [
    P::new(0),
    P::new(1),
    P::new(2),
    P::new(3),
    P::new(4),
    P::new(5),
    P::new(6),
    P::new(7),
];

impl P {
    const fn new(index: usize) -> Self {
        Self {
            // SAFETY: no other P has this index.
            queue: unsafe { LocalQueue::new(index) },
            turns: Turns::new(),
            next_tick: AtomicU64::new(NEVER),
            pinned_turn: AtomicBool::new(true),
            owner: AtomicUsize::new(0),
            index,
        }
    }

    pub const fn of(index: usize) -> &'static Self {
        &PROCS[index]
    }

    /// Every P that could be owned. One beyond GOMAXPROCS may not have been released yet.
    pub fn all() -> &'static [Self] {
        &PROCS[..num_online()]
    }

    /// The core that owns it. The answer may be stale.
    pub fn owner(&self) -> Option<usize> {
        self.owner.load(Relaxed).checked_sub(1)
    }
}

/// The P that this core owns.
pub struct OwnedP<'a> {
    p: &'static P,
    m: &'a ThisM,
    guard: &'a Guard,
}

impl<'a> OwnedP<'a> {
    #[inline(always)]
    pub fn current(guard: &'a Guard) -> Option<Self> {
        Self::unless_pending(guard, Pending::empty())
    }

    /// This core's P, unless one of `flags` is pending. It takes one test, so the fast paths use it.
    #[inline(always)]
    pub fn unless_pending(guard: &'a Guard, flags: Pending) -> Option<Self> {
        let m = ThisM::get(guard);
        (!m.has_pending(flags | Pending::NO_P)).then(|| Self {
            p: m.last_p(),
            m,
            guard,
        })
    }

    /// Attaches P number `index` to this core (Go's `acquirep`).
    ///
    /// # Safety
    /// The core has no P, and `idle` has just given it this one.
    pub unsafe fn attach(guard: &'a Guard, index: usize) -> Self {
        let (m, p) = (ThisM::get(guard), P::of(index));
        p.owner.store(m.index() + 1, Relaxed);
        m.ran_pinned.set(false);
        m.priority.set_normal();
        // SAFETY: the caller's promise.
        unsafe {
            m.set_last_p(p);
            m.mark_p_acquired();
        }
        // The last owner may have passed the P on before it saw that GOMAXPROCS had fallen.
        if index >= gomaxprocs() {
            m.request(Pending::RELEASE_P);
        }
        tick::resume(guard, p);
        trace::p_start(guard, p);
        Self { p, m, guard }
    }

    /// Detaches the P from this core (Go's `releasep`). The caller then returns it to `idle`.
    ///
    /// # Safety
    /// No other `OwnedP` of this core is used afterwards.
    pub unsafe fn detach(self) -> &'static P {
        trace::p_stop(self.guard, self.p);
        self.p.next_tick.store(self.m.next_tick.get(), Relaxed);
        self.p.owner.store(0, Relaxed);
        self.m.priority.set_unavailable();
        self.m.mark_p_released();
        self.p
    }

    #[inline(always)]
    pub fn p(&self) -> &'static P {
        self.p
    }

    #[inline(always)]
    pub fn m(&self) -> &'a ThisM {
        self.m
    }

    #[inline(always)]
    pub fn guard(&self) -> &'a Guard {
        self.guard
    }
}
