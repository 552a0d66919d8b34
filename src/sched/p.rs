//! P: the right to run goroutines, with the queues that go with it; and how a core gets and
//! gives up one.

use core::cell::Cell;
use core::iter;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::attention::{DUE, NO_PROC, PINNED, SURRENDER, URGENT};
use super::g::{G, GPtr};
use super::idle::{Set, Work};
use super::m::{M, UNAVAILABLE};
use super::run_queue::{CAPACITY, Owner, RunQueue};
use super::shared_queue::{SharedQueue, Tag};
use super::wake::{self, IDLE};
use super::{interrupt, observe};
use crate::cpu::{Guard, Guarded, MAX_CORES};

/// A P looks at the global queue once in this many switches, however busy its own is.
const POLL_INTERVAL: u32 = 61;

/// The `Cell`s belong to the core that holds the P.
#[repr(C, align(64))]
pub struct P {
    pub(super) queue: RunQueue<G>,
    /// Switches left until the next look at the global queue.
    until_poll: AtomicU32,
    polls: AtomicU32,
    /// Goroutines that timers woke. They go before the queue.
    pub(super) due: SharedQueue,
    /// How many of those have run in a row.
    pub(super) due_streak: Cell<u8>,
    /// Pinned goroutines and all others take turns.
    pub(super) pinned_turn: Cell<bool>,
    /// One more than the core that is using it, for diagnostics.
    holder: AtomicUsize,
    pub index: usize,
}

// SAFETY: a P changes hands under the lock of `IDLE`, which orders the uses of its `Cell`s.
unsafe impl Sync for P {}

pub(super) static PROCS: [P; MAX_CORES] = [
    P::new(0),
    P::new(1),
    P::new(2),
    P::new(3),
    P::new(4),
    P::new(5),
    P::new(6),
    P::new(7),
];

/// Runnable goroutines that belong to no P.
pub(super) static GLOBAL: SharedQueue = SharedQueue::new(Tag::Global);

/// Those that timers woke on a core without a P. The next P to schedule takes them as its own.
pub(super) static GLOBAL_DUE: SharedQueue = SharedQueue::new(Tag::GlobalDue);

/// Changed under the lock of `IDLE`.
static GOMAXPROCS: AtomicUsize = AtomicUsize::new(0);

impl P {
    const fn new(index: usize) -> Self {
        Self {
            queue: RunQueue::new(),
            until_poll: AtomicU32::new(POLL_INTERVAL),
            polls: AtomicU32::new(0),
            due: SharedQueue::new(Tag::Due { proc: index }),
            due_streak: Cell::new(0),
            pinned_turn: Cell::new(true),
            holder: AtomicUsize::new(0),
            index,
        }
    }

    /// Every P that could be held. One beyond GOMAXPROCS may not have been given up yet.
    pub fn all() -> &'static [Self] {
        &PROCS[..M::all().len()]
    }

    /// A number that changes whenever this P switches goroutines.
    pub fn switches(&self) -> u32 {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        polls
            .wrapping_mul(POLL_INTERVAL)
            .wrapping_sub(self.until_poll.load(Relaxed))
    }

    pub fn holder(&self) -> Option<usize> {
        self.holder.load(Relaxed).checked_sub(1)
    }

    pub fn len(&self) -> usize {
        self.queue.ring_len() + usize::from(self.queue.peek_next().is_some()) + self.due.len()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.due.is_empty()
    }
}

/// A P that this core holds.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub p: &'static P,
    pub m: &'a M,
    pub guard: &'a Guard,
}

impl<'a> Held<'a> {
    #[inline(always)]
    pub fn current(guard: &'a Guard) -> Option<Self> {
        let m = M::current(guard);
        Some(Self {
            p: m.proc()?,
            m,
            guard,
        })
    }

    /// This core's P, unless one of the attention `bits` is set.
    #[inline(always)]
    pub fn unless(guard: &'a Guard, bits: u32) -> Option<Self> {
        let m = M::current(guard);
        (!m.attention.has(bits | NO_PROC)).then(|| Self {
            p: m.proc.get(),
            m,
            guard,
        })
    }

    /// The P that this core was seen to hold earlier under the same guard, and has not given up.
    #[inline(always)]
    pub fn last(guard: &'a Guard) -> Self {
        let m = M::current(guard);
        debug_assert!(!m.attention.has(NO_PROC));
        Self {
            p: m.proc.get(),
            m,
            guard,
        }
    }

    /// Starts to use P number `index`, which `IDLE` has just given to this core.
    pub fn take(guard: &'a Guard, index: usize) -> Self {
        let (m, p) = (M::current(guard), &PROCS[index]);
        m.proc.set(p);
        p.holder.store(m.index() + 1, Relaxed);
        m.served_pinned.set(false);
        m.rank.store(0, Relaxed);
        m.attention.clear(NO_PROC);
        // Whatever happened while it had no P was not addressed to it.
        m.attention.set(DUE | PINNED | URGENT);
        // The last holder may have passed the P on before it heard that GOMAXPROCS had fallen.
        if index >= gomaxprocs() {
            m.attention.set(SURRENDER);
        }
        observe::proc_taken(guard, p);
        Self { p, m, guard }
    }

    /// Takes a free P, if possible the one that this core last had.
    pub fn acquire(guard: &'a Guard) -> Option<Self> {
        let m = M::current(guard);
        let index = IDLE.with(guard, |idle| {
            let reserved = idle.reserved & super::idle::bit(m.index()) != 0;
            if reserved {
                None
            } else {
                idle.acquire(m.proc.get().index)
            }
        })?;
        Some(Self::take(guard, index))
    }

    /// Stops using the P. The caller then hands it to `IDLE`, by the number that this returns.
    pub fn let_go(self) -> usize {
        observe::proc_left(self.guard, self.p);
        self.p.holder.store(0, Relaxed);
        self.m.rank.store(UNAVAILABLE, Relaxed);
        self.m.attention.set(NO_PROC);
        self.p.index
    }

    /// Gives up the P and sees that its goroutines are served: by a sleeping core that takes the P
    /// over, or else by the other cores, from the global queue.
    pub fn hand_off(self) {
        let (guard, core) = (self.guard, self.m.index());
        let index = self.let_go();
        let taker = self.p.has_work().then(|| {
            IDLE.with(guard, |idle| {
                if index < gomaxprocs() {
                    idle.pass_on(index, core)
                } else {
                    None
                }
            })
        });
        if let Some(taker) = taker.flatten() {
            return interrupt::wake(guard, Some(taker));
        }
        // `IDLE` still counts the P as this core's.
        let queue = self.queue();
        while let Some(g) = self.p.due.pop(guard) {
            push_global_due(guard, g);
        }
        let queued = queue
            .take_next()
            .into_iter()
            .chain(iter::from_fn(|| queue.pop()));
        for g in queued.map(GPtr) {
            GLOBAL.push(guard, g);
        }
        interrupt::wake(guard, IDLE.with(guard, |idle| idle.release(index, core)));
        wake::for_waiting_work(guard);
    }

    #[inline(always)]
    pub fn queue(self) -> Owner<'static, G> {
        // SAFETY: this core holds the P, and the guard keeps its handlers out.
        unsafe { self.p.queue.owner() }
    }

    /// Counts a switch, and tells whether it is the global queue's turn.
    #[inline(always)]
    pub fn count_switch(self) -> bool {
        let left = self.p.until_poll.load(Relaxed).wrapping_sub(1);
        self.p.until_poll.store(left, Relaxed);
        left == 0
    }

    /// Counts a switch to what `pick` finds, unless it would be the global queue's turn.
    #[inline(always)]
    pub fn unless_poll(self, pick: impl FnOnce() -> Option<GPtr>) -> Option<GPtr> {
        let left = self.p.until_poll.load(Relaxed).wrapping_sub(1);
        let g = (left != 0).then(pick)??;
        self.p.until_poll.store(left, Relaxed);
        Some(g)
    }

    /// Starts counting towards the global queue's next turn.
    pub fn restart_poll(self) {
        self.p.until_poll.store(POLL_INTERVAL, Relaxed);
        self.p
            .polls
            .store(self.p.polls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn pop(self) -> Option<GPtr> {
        self.queue()
            .take_next()
            .or_else(|| self.queue().pop())
            .map(GPtr)
    }

    /// Puts `g` at the back, and wakes a core that could take it.
    #[inline(always)]
    pub fn push(self, g: GPtr) {
        if !self.queue().push(g.0) {
            Self::overflow(self.guard.proof(), g);
        }
        wake::for_work(self.guard, Work::Queued);
    }

    /// Like [`push`](Self::push), for a goroutine that a timer woke.
    #[inline(always)]
    pub fn push_due(self, g: GPtr) {
        self.p.due.push(self.guard, g);
        if !self.m.attention.has(DUE) {
            self.m.attention.set(DUE);
        }
        wake::for_work(self.guard, Work::Queued);
    }

    #[cold]
    #[inline(never)]
    fn overflow(proof: Guarded, g: GPtr) {
        let guard = &proof.guard();
        let mut queue = Held::current(guard).map(Held::queue);
        let half = queue.iter_mut().flat_map(Owner::take_half);
        GLOBAL.extend(guard, half.map(GPtr).chain([g]));
    }

    /// Takes this P's share of the global queue, and returns the first. Its own queue is empty.
    #[inline(never)]
    pub fn refill(proof: Guarded) -> Option<GPtr> {
        let guard = &proof.guard();
        let held = Held::current(guard)?;
        let first = GLOBAL.pop(guard)?;
        held.draw();
        Some(first)
    }

    /// Moves this P's share of the global queue to its own queue's back, as far as there is room.
    pub fn draw(self) {
        let share = GLOBAL.len().div_ceil(gomaxprocs());
        let room = CAPACITY - self.p.queue.ring_len();
        let mut queued = false;
        GLOBAL.take(self.guard, share.min(room).min(CAPACITY / 2), |g| {
            queued = self.queue().push(g.0);
            assert!(queued);
        });
        if queued {
            // A core that looked while they were on neither queue has gone to sleep.
            wake::for_work(self.guard, Work::Queued);
        }
    }
}

/// Leaves `g`, which a timer woke, for whichever P schedules first.
#[inline(never)]
pub(super) fn push_global_due(guard: &Guard, g: GPtr) {
    GLOBAL_DUE.push(guard, g);
    for m in M::all() {
        m.attention.set(DUE);
    }
}

/// How many goroutines of Normal priority wait on no P.
#[inline(always)]
pub(super) fn global_len() -> usize {
    GLOBAL.len() + GLOBAL_DUE.len()
}

/// How many goroutines can run at once.
#[inline]
pub fn gomaxprocs() -> usize {
    GOMAXPROCS.load(Relaxed)
}

/// How many goroutines wait in the queue of this core's P.
#[inline]
pub fn queued_here() -> usize {
    Held::current(&Guard::enter()).map_or(0, |held| held.p.queue.ring_len())
}

/// Allows `count` Ps, at most one for each core, and returns how many there were. Those that are
/// now too many are given up soon: see [`is_resized`].
pub fn resize(guard: &Guard, count: usize) -> usize {
    let count = count.clamp(1, M::all().len());
    let previous = IDLE.with(guard, |idle| {
        idle.allowed = Set::MAX >> (Set::BITS as usize - count);
        GOMAXPROCS.swap(count, Relaxed)
    });
    observe::procs_resized(guard, count);
    if count < previous {
        for m in M::all() {
            m.attention.set(SURRENDER);
            interrupt::send(m.index());
        }
    }
    while let Some(core) = IDLE.with(guard, |idle| idle.serve_wanting(0)) {
        interrupt::wake(guard, Some(core));
    }
    wake::for_waiting_work(guard);
    previous
}

/// Whether every P beyond GOMAXPROCS has been given up.
pub fn is_resized(guard: &Guard) -> bool {
    IDLE.with(guard, |idle| idle.held & !idle.allowed == 0)
}
