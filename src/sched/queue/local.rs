//! A P's own run queue, and what its owner does with it.

use core::iter;
use core::ptr::NonNull;

use super::global;
use super::ring::{CAPACITY, Entry, Owner, Ring};
use super::shared::{SharedQueue, Tag};
use crate::cpu::atomic::{AtomicU32, Ordering::Relaxed};
use crate::cpu::{Guard, GuardToken};
use crate::sched::idle::{self, Work, gomaxprocs};
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::task::g::G;
use crate::sched::task::state::{GPtr, Runnable};

/// A P polls the global queue once in this many switches, however busy its own is.
const POLL_INTERVAL: u32 = 61;

/// The most goroutines that one step takes from the global queue. The same pick may also fire a timer
/// and make a stack, and all of that must fit the bound on lateness.
const DRAW_STEP: usize = 16;

/// The most goroutines on a P's woken list, which one step must be able to move.
const MAX_WOKEN: usize = 16;

#[repr(C)]
pub struct LocalQueue {
    /// With the run-next slot.
    pub ring: Ring<Runnable>,
    /// Switches left until the global queue is polled. Only the owner writes it, and `polls`.
    until_poll: AtomicU32,
    polls: AtomicU32,
    /// Goroutines that timers and handlers woke. They go before the ring.
    pub woken: SharedQueue,
}

impl Entry for Runnable {
    type Target = G;

    #[inline(always)]
    fn into_pointer(self) -> NonNull<G> {
        self.into_raw().0
    }

    #[inline(always)]
    unsafe fn from_pointer(g: NonNull<G>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw(GPtr(g)) }
    }
}

impl LocalQueue {
    /// # Safety
    /// No other `LocalQueue` is made for P number `p`.
    pub const unsafe fn new(p: usize) -> Self {
        Self {
            ring: Ring::new(),
            until_poll: AtomicU32::new(POLL_INTERVAL),
            polls: AtomicU32::new(0),
            // SAFETY: the caller's promise.
            woken: unsafe { SharedQueue::new(Tag::Woken { p }) },
        }
    }

    /// A number that changes whenever the P switches goroutines (Go's `schedtick`).
    pub fn switches(&self) -> u32 {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        polls
            .wrapping_mul(POLL_INTERVAL)
            .wrapping_sub(self.until_poll.load(Relaxed))
    }

    pub fn len(&self) -> usize {
        self.ring.len() + usize::from(self.ring.peek_next().is_some()) + self.woken.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ring.has_no_entry() && self.woken.is_empty()
    }

    /// Moves every goroutine to the global queues. It wakes no core.
    ///
    /// # Safety
    /// The caller has detached the P, and has not yet returned it to `idle`.
    pub unsafe fn drain_to_global(&self, guard: &Guard) {
        // SAFETY: no other core can own the P until it has been returned.
        let mut ring = unsafe { self.ring.owner() };
        if !self.woken.is_empty() {
            global::put_woken(guard, iter::from_fn(|| self.woken.pop(guard)));
        }
        if !self.ring.has_no_entry() {
            // Run-next goes last, since its slice does not go with it.
            let next = ring.take_next();
            global::NORMAL.extend(guard, ring.take_all().chain(next));
        }
    }
}

impl OwnedP<'_> {
    #[inline(always)]
    fn queue(&self) -> &'static LocalQueue {
        &self.p().queue
    }

    #[inline(always)]
    fn ring(&self) -> Owner<'static, Runnable> {
        // SAFETY: this core owns the P, the guard keeps its handlers out, and no function in this file
        // uses one `Owner` while another is in the middle of an operation.
        unsafe { self.queue().ring.owner() }
    }

    /// Takes run-next, or else the front of the ring (Go's `runqget`).
    #[inline(always)]
    pub fn get(&self) -> Option<Runnable> {
        self.ring().take_next().or_else(|| self.ring().pop())
    }

    /// [`get`](Self::get), and if that finds a goroutine, [`put`](Self::put).
    #[inline(always)]
    pub fn get_and_put(&self, g: impl FnOnce() -> Runnable) -> Option<Runnable> {
        if let Some(next) = self.take_next() {
            self.put(g());
            return Some(next);
        }
        let next = self.ring().rotate(g)?;
        idle::wake_p(self.guard(), Work::Queued);
        Some(next)
    }

    #[inline(always)]
    pub fn take_next(&self) -> Option<Runnable> {
        self.ring().take_next()
    }

    /// Puts `g` at the back of the ring (Go's `runqput`), and wakes a core that could steal it.
    #[inline(always)]
    pub fn put(&self, g: Runnable) {
        if let Err(g) = self.ring().push(g) {
            put_slow(self.guard().token(), g);
        }
        idle::wake_p(self.guard(), Work::Queued);
    }

    /// Puts `g` in run-next, and what was there at the back of the ring.
    #[inline(always)]
    pub fn put_next(&self, g: Runnable) {
        match self.ring().replace_next(g) {
            None => idle::wake_p(self.guard(), Work::RunNext),
            Some(displaced) => self.put(displaced),
        }
    }

    /// Like [`put`](Self::put), for a goroutine that a timer or a handler woke.
    #[inline(always)]
    pub fn put_woken(&self, g: Runnable) {
        if self.queue().woken.len() < MAX_WOKEN && global::WOKEN.is_empty() {
            self.queue().woken.push(self.guard(), g);
            self.m().request_locally(Pending::WOKEN);
        } else {
            global::put_woken(self.guard(), [g]);
        }
        idle::wake_p(self.guard(), Work::Queued);
    }

    /// Moves half of `victim`'s ring to this one, which is empty (Go's `runqsteal`). Returns the count.
    pub fn steal_half(&self, victim: &LocalQueue) -> usize {
        self.ring().steal_half(&victim.ring)
    }

    /// Takes a goroutine from the global queue, and moves this P's share of the rest to its ring
    /// (Go's `globrunqgetbatch`).
    #[inline(always)]
    pub fn get_global(&self) -> Option<Runnable> {
        #[inline(never)]
        fn get_batch(token: GuardToken) -> Option<Runnable> {
            let guard = &token.guard();
            let p = OwnedP::current(guard)?;
            let first = global::NORMAL.pop(guard)?;
            p.take_global(p.global_share());
            Some(first)
        }
        (!global::NORMAL.is_empty()).then(|| get_batch(self.guard().token()))?
    }

    fn global_share(&self) -> usize {
        global::NORMAL.len().div_ceil(gomaxprocs()).min(CAPACITY)
    }

    /// Has this core's next picks move the P's share of the global queue to its ring.
    pub fn start_drawing_global(&self) {
        self.m().to_draw.set(self.global_share());
        if !global::NORMAL.is_empty() {
            self.m().request(Pending::DRAW_GLOBAL);
        }
    }

    /// Takes a step of that. A step that finds no room counts as one goroutine, so that it ends.
    #[inline(never)]
    pub fn draw_global(token: GuardToken) {
        let guard = &token.guard();
        let Some(p) = OwnedP::current(guard) else {
            return;
        };
        let wanted = p.m().to_draw.get();
        let left = wanted.saturating_sub(p.take_global(wanted).max(1));
        p.m().to_draw.set(left);
        if left == 0 || global::NORMAL.is_empty() {
            p.m().acknowledge(Pending::DRAW_GLOBAL);
        }
    }

    /// Moves up to `wanted` goroutines from the global queue to the back of the ring, as far as there is
    /// room and a step allows. Returns how many.
    fn take_global(&self, wanted: usize) -> usize {
        // The end of a slice adds one, which would send half of a full ring back.
        let room = (CAPACITY - 1).saturating_sub(self.queue().ring.len());
        let mut moved = 0;
        global::NORMAL.take(self.guard(), wanted.min(room).min(DRAW_STEP), |g| {
            assert!(self.ring().push(g).is_ok());
            moved += 1;
        });
        if moved != 0 {
            // A core that looked while they were on neither queue may have gone idle.
            idle::wake_p(self.guard(), Work::Queued);
        }
        moved
    }

    /// Counts a switch, and returns whether the global queue is now to be polled. An empty one is not.
    #[inline(always)]
    pub fn count_switch(&self) -> bool {
        let left = self.queue().until_poll.load(Relaxed).wrapping_sub(1);
        self.queue().until_poll.store(left, Relaxed);
        if left != 0 {
            return false;
        }
        core::hint::cold_path();
        self.restart_poll_interval();
        !global::NORMAL.is_empty()
    }

    /// Counts a switch to run-next, unless the global queue would have to be polled.
    #[inline(always)]
    pub fn take_next_unless_polling(&self) -> Option<Runnable> {
        let ring = self.ring();
        ring.has_next()
            .then(|| self.pick_unless_polling(|| ring.swap_next()))?
    }

    /// Whether the next switch is one at which the global queue is polled.
    #[inline(always)]
    pub fn is_poll_due(&self) -> bool {
        self.queue().until_poll.load(Relaxed) == 1
    }

    /// Counts a switch to what `pick` finds, unless the global queue would have to be polled.
    #[inline(always)]
    pub fn pick_unless_polling(&self, pick: impl FnOnce() -> Option<Runnable>) -> Option<Runnable> {
        let left = self.queue().until_poll.load(Relaxed).wrapping_sub(1);
        let g = (left != 0).then(pick)??;
        self.queue().until_poll.store(left, Relaxed);
        Some(g)
    }

    /// Starts counting towards the next poll of the global queue.
    #[inline(always)]
    fn restart_poll_interval(&self) {
        let LocalQueue {
            until_poll, polls, ..
        } = self.queue();
        until_poll.store(POLL_INTERVAL, Relaxed);
        polls.store(polls.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Moves half of the full ring, and `g`, to the global queue (Go's `runqputslow`).
#[cold]
#[inline(never)]
fn put_slow(token: GuardToken, g: Runnable) {
    let guard = &token.guard();
    let mut ring = OwnedP::current(guard).map(|p| p.ring());
    let half = ring.iter_mut().flat_map(Owner::take_half);
    global::NORMAL.extend(guard, half.chain([g]));
}

/// How many goroutines are in the ring of this core's P.
#[inline]
pub fn local_queue_len(guard: &Guard) -> usize {
    OwnedP::current(guard).map_or(0, |p| p.queue().ring.len())
}
