//! Waits that several wakers could end: the cases of a select, a deadline, or the goroutine itself
//! after a change of its priority. One compare-and-swap on the goroutine's [`WakeClaim`] decides which
//! of them does, as with Go's `g.selectDone`. Such a wait is *claimable*.

use super::boost::Boost;
use super::deadline;
use super::storage::timer_of;
use crate::cpu::Guard;
use crate::cpu::atomic::{AtomicU32, Ordering::*};
use crate::sched::{self, G, GPtr, Priority, WaitReason, Waiting};
use crate::timer::{self, Kind};

/// How the running goroutine waits.
#[derive(Clone, Copy)]
pub struct WaitOptions {
    pub reason: WaitReason,
    pub deadline: Option<u64>,
    /// That of its place in a queue, and of its timer.
    pub priority: Priority,
    /// It goes ahead of its equals.
    pub ahead: bool,
    /// It lends its priority meanwhile.
    pub lends: bool,
    /// The deadline is ignored by deadlock detection.
    pub(super) background: bool,
    /// It holds a lock, so its priority can change.
    interruptible: bool,
}

impl WaitOptions {
    #[inline(always)]
    pub fn new(guard: &Guard, reason: WaitReason, deadline: Option<u64>) -> Self {
        let g = G::current(guard);
        Self {
            priority: g.attrs.wait_priority(),
            interruptible: g.holds_lock(),
            ..Self::plain(reason, deadline)
        }
    }

    /// Like [`new`](Self::new), for a goroutine that [is plain](G::is_plain). They are constants, so the
    /// compiler leaves out all that deals with priorities.
    #[inline(always)]
    pub fn plain(reason: WaitReason, deadline: Option<u64>) -> Self {
        Self {
            reason,
            deadline,
            priority: Priority::Normal,
            ahead: false,
            lends: false,
            background: false,
            interruptible: false,
        }
    }

    #[inline(always)]
    pub(super) fn is_claimable(self) -> bool {
        self.deadline.is_some() || self.interruptible
    }
}

/// `OPEN` until a waker has claimed the goroutine, and then that one's number.
pub struct WakeClaim(AtomicU32);

const OPEN: u32 = 0;
const ABORTED: u32 = u32::MAX - 1;
pub(super) const TIMED_OUT: u32 = u32::MAX;

impl WakeClaim {
    #[inline(always)]
    pub const fn new() -> Self {
        Self(AtomicU32::new(OPEN))
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.0.load(Relaxed) == OPEN
    }
}

/// How a claimable wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The waker with this number claimed the goroutine.
    Woken(u32),
    TimedOut,
    /// The goroutine gave the wait up, or a waker claimed it and then had nothing for it.
    Aborted,
}

/// A claimable wait of the running goroutine. Whichever waker claims it gets its [`Waiting`].
#[must_use = "the wait must be finished"]
pub struct Wait {
    options: WaitOptions,
    has_timer: bool,
}

impl Wait {
    /// # Safety
    /// The caller calls [`park`](Self::park) before it releases `guard`, and then
    /// [`finish`](Self::finish).
    #[inline(always)]
    pub unsafe fn begin(guard: &Guard, options: WaitOptions) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            sched::prepare_park(guard, options.reason).into_raw();
            G::current(guard).wake_claim.0.store(OPEN, Relaxed);
            if options.interruptible {
                sched::allow_interrupt(guard, options.priority);
            }
        }
        let has_timer = false;
        Self { options, has_timer }
    }

    /// Begins a wait in which the goroutine goes on running, and may be preempted.
    ///
    /// # Safety
    /// It is no handler or critical section, and begins no other wait until it has called
    /// [`finish`](Self::finish). It parks only through [`park_awake`](Self::park_awake).
    pub unsafe fn begin_awake(guard: &Guard, options: WaitOptions) -> Self {
        G::current(guard).wake_claim.0.store(OPEN, Relaxed);
        G::current(guard).attrs.set_awake();
        let options = WaitOptions {
            interruptible: true,
            ..options
        };
        let has_timer = false;
        Self { options, has_timer }
    }

    /// Whether no waker has claimed the goroutine yet.
    pub fn is_open(&self, guard: &Guard) -> bool {
        G::current(guard).wake_claim.is_open()
    }

    #[inline(always)]
    fn start_timer(&mut self, guard: &Guard) {
        let WaitOptions {
            priority,
            lends,
            background,
            ..
        } = self.options;
        if let Some(deadline) = self.options.deadline {
            let kind = if lends { Kind::Lend } else { Kind::Wait };
            // SAFETY: `finish` cancels it.
            unsafe { deadline::start(guard.token(), deadline, priority, kind, !background) };
            self.has_timer = true;
        }
    }

    /// Parks. Returns true if a change of priority has interrupted the wait, which goes on until it
    /// is [aborted](Self::abort) or finished.
    ///
    /// # Safety
    /// It follows [`begin`](Self::begin), under the same guard.
    #[inline(always)]
    pub unsafe fn park(&mut self, guard: &mut Guard) -> bool {
        self.start_timer(guard);
        // SAFETY: the caller's promise.
        unsafe { sched::park_for_peer(guard) };
        self.is_interrupted(guard)
    }

    /// Like [`park`](Self::park), after [`begin_awake`](Self::begin_awake).
    ///
    /// # Safety
    /// It is called at most once, under the outermost guard.
    pub unsafe fn park_awake(&mut self, guard: &mut Guard) -> bool {
        self.start_timer(guard);
        // SAFETY: the caller's promise, and `finish` waits for the waker.
        unsafe { sched::park_awake(guard, self.options.reason, self.options.priority) };
        self.is_interrupted(guard)
    }

    #[inline(always)]
    fn is_interrupted(&self, guard: &mut Guard) -> bool {
        if self.is_awake(guard) {
            pause_at(guard, self.options.priority);
        }
        self.is_awake(guard)
    }

    #[inline(always)]
    fn is_awake(&self, guard: &Guard) -> bool {
        self.options.interruptible && G::current(guard).attrs.is_awake()
    }

    /// Ends a wait in which the goroutine is awake, and returns true, unless a waker has claimed it.
    pub fn abort(&self, guard: &Guard) -> bool {
        // SAFETY: it is in a claimable wait. Being awake, it needs no `Waiting`.
        let won = unsafe { claim(GPtr::current(guard), ABORTED) }.map(Waiting::into_raw);
        won.inspect(|_| _ = G::current(guard).attrs.end_wait())
            .is_some()
    }

    /// Waits for any waker that has yet to finish with the goroutine, and stops the timer.
    ///
    /// # Safety
    /// The goroutine has been woken or claimed. Unless it has been woken or has aborted the wait, the
    /// guard is the outermost and no lock is held.
    #[inline(always)]
    pub unsafe fn finish(self, guard: &mut Guard) -> Outcome {
        while self.is_awake(guard) {
            let priority = G::current(guard).attrs.wait_priority();
            // SAFETY: the caller's promise.
            unsafe { sched::park_awake(guard, self.options.reason, priority) };
        }
        let number = G::current(guard).wake_claim.0.load(Relaxed);
        if self.has_timer && number != TIMED_OUT {
            // SAFETY: it is the running goroutine's own.
            unsafe { timer::cancel_raw(guard, timer_of(GPtr::current(guard))) };
        }
        if number < ABORTED {
            return Outcome::Woken(number);
        }
        core::hint::cold_path();
        match number {
            TIMED_OUT => Outcome::TimedOut,
            _ => Outcome::Aborted,
        }
    }
}

/// Lets interrupts in, for a goroutine that may park again under this guard, as may each one along a chain
/// of locks. It keeps the priority that it `waited_at` meanwhile, since it may have lent that.
#[inline(always)]
fn pause_at(guard: &mut Guard, waited_at: Priority) {
    let mut own = match G::current(guard).attrs.wait_priority() < waited_at {
        // SAFETY: it is lowered below.
        true => unsafe { Boost::keep_current(guard, waited_at) },
        false => Boost::NONE,
    };
    guard.reenter();
    own.lower_to(guard, Priority::Normal);
}

/// Tries to become the one waker of `g`, under a `number` from 1 up.
///
/// # Safety
/// `g` has begun a claimable wait, and cannot return from it meanwhile.
#[inline(always)]
pub(super) unsafe fn claim(g: GPtr, number: u32) -> Option<Waiting> {
    // SAFETY: the caller's promise, and only one exchange finds the claim open.
    unsafe {
        // Relaxed, since `ready` publishes whatever else the winner writes.
        let won = g
            .as_ref()
            .wake_claim
            .0
            .compare_exchange(OPEN, number, Relaxed, Relaxed);
        won.ok().map(|_| Waiting::from_raw(g))
    }
}

/// Makes the wait of `g`, which the caller has claimed, end as [`Outcome::Aborted`].
pub(super) fn abort_claim(g: &G) {
    g.wake_claim.0.store(ABORTED, Relaxed);
}
