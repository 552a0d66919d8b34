//! Each core's timers, and the one hardware timer that they share with the scheduler's tick.
//!
//! Timers belong to the core that started them rather than to a P, because it is a core that has a
//! hardware timer: a handler, an idle core and a reserved core all have timers and no P. A core
//! inside `blocking` may mask its interrupts, so meanwhile its timers are also run by the *migration
//! target*: the first core that is neither blocking nor reserved.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::*, fence};
use core::time::Duration;

use super::queue::TimerQueue;
use super::raw::RawTimer;
use crate::arch::counter;
use crate::arch::vectors::Frame;
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Guard, GuardToken, MAX_CORES, ONLINE, PerCore, SpinLock, num_online};
use crate::machine::interrupt::send_ipi;
use crate::sched::{self, blocking_cores, reserved_cores};

/// The most timers that one interrupt runs. If more are due, it comes again at once.
const BATCH: usize = 32;

/// While this many timer-woken goroutines wait for the core, waking more gains nothing, and an
/// interrupt for each would only delay them. So the next comes no sooner than `SLACK` later, unless
/// the core runs out of work.
const BACKLOG: usize = 4;
const SLACK: Duration = Duration::from_micros(100);

struct Base {
    queue: SpinLock<TimerQueue>,
    /// A copy of the queue's, written under its lock.
    earliest: AtomicU64,
    /// What the hardware is set to. Only the base's own core uses this and `slack_until`.
    programmed: AtomicU64,
    /// No timer sets the hardware earlier than this.
    slack_until: AtomicU64,
}

static BASES: PerCore<Base> = PerCore::new(
    [const {
        Base {
            queue: SpinLock::new(TimerQueue::new()),
            earliest: AtomicU64::new(NEVER),
            programmed: AtomicU64::new(NEVER),
            slack_until: AtomicU64::new(0),
        }
    }; MAX_CORES],
);

impl Base {
    #[inline(always)]
    fn with_queue<R>(&self, guard: &Guard, change: impl FnOnce(&mut TimerQueue) -> R) -> R {
        let mut queue = self.queue.lock(guard);
        let result = change(&mut queue);
        self.earliest.store(queue.earliest(), Relaxed);
        result
    }

    /// For the base's own core.
    #[inline(always)]
    fn program(&self, deadline: u64) {
        let was_off = self.programmed.load(Relaxed) == NEVER;
        self.programmed.store(deadline, Relaxed);
        if deadline == NEVER {
            return counter::enable_timer(false);
        }
        counter::set_timer(deadline);
        if was_off {
            counter::enable_timer(true);
        }
    }

    /// The base that `timer` was last started on. It never leaves that one's queue for another's.
    ///
    /// # Safety
    /// The timer is alive, and is not being started.
    #[inline(always)]
    unsafe fn of(timer: NonNull<RawTimer>) -> &'static Self {
        // SAFETY: the caller's promise.
        BASES.of(unsafe { timer.as_ref() }.core.get().into())
    }
}

/// Has `timer` expire on this core at `deadline`.
///
/// # Safety
/// The timer is not pending, and stays alive and in place until it has expired for the last time or
/// been cancelled. Calls of this and [`cancel_raw`] on one timer do not overlap.
#[inline(always)]
pub unsafe fn start_raw(guard: &Guard, timer: NonNull<RawTimer>, deadline: u64) {
    let (base, core) = (BASES.get(guard), guard.core_index());
    // SAFETY: the caller's promise.
    base.with_queue(guard, |queue| unsafe {
        timer.as_ref().core.set(core as u8);
        queue.insert(timer, deadline);
    });
    let deadline = deadline.max(base.slack_until.load(Relaxed));
    if deadline < base.programmed.load(Relaxed) {
        base.program(deadline);
    }
    if sched::is_core_blocking(guard) {
        update_migration_target(guard);
    }
}

/// Stops `timer`, and returns whether it was pending. Afterwards its callback is not running.
///
/// # Safety
/// The timer is alive. Calls of this and [`start_raw`] on one timer do not overlap.
#[inline(never)]
pub unsafe fn cancel_raw(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { Base::of(timer).with_queue(guard, |queue| queue.remove(timer)) }
}

/// Whether `timer` is pending. If it is not, its callback is not running either.
///
/// # Safety
/// As for [`cancel_raw`].
pub(super) unsafe fn is_pending(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
    // SAFETY: the caller's promise, and the link is read under its queue's lock.
    unsafe { Base::of(timer).with_queue(guard, |_| timer.as_ref().link.is_linked()) }
}

/// Whether `test` holds for any core's queue. It runs under that queue's lock.
#[inline]
pub fn any_queue(guard: &Guard, mut test: impl FnMut(&TimerQueue) -> bool) -> bool {
    (0..num_online()).any(|core| test(&BASES.of(core).queue.lock(guard)))
}

/// The timer interrupt: runs the timers that are due, then the scheduler's tick if that is.
#[inline(never)]
pub fn interrupt(token: GuardToken, interrupted: Option<&Frame>) {
    let (guard, now) = (&token.guard(), clock::now());
    fold_bases(
        guard,
        (),
        #[inline(always)]
        move |(), base| run_due(&token.guard(), base, now),
    );
    sched::tick_if_due(guard, interrupted, now);
    reprogram(guard);
}

/// Runs a batch of the due timers of `base`, which may be a blocking core's.
#[inline(always)]
fn run_due(guard: &Guard, base: &Base, now: u64) {
    let is_due = || base.earliest.load(Relaxed) <= now;
    if !is_due() {
        return;
    }
    sched::running_timers(
        guard,
        #[inline(always)]
        || base.with_queue(guard, |queue| queue.run_due(guard, now, BATCH)),
    );
    // With priorities, any timer could be the one that wakes an urgent goroutine.
    if !sched::priorities_in_use() && sched::timer_woken_len(guard) >= BACKLOG && !is_due() {
        let slack_until = now + clock::ticks(SLACK);
        BASES.get(guard).slack_until.store(slack_until, Relaxed);
    }
}

/// Sets the hardware for the next timer that this core must run, or for its next tick.
#[inline]
pub fn reprogram(guard: &Guard) {
    let own = BASES.get(guard);
    let sooner = |soonest: u64, base: &Base| soonest.min(base.earliest.load(Relaxed));
    let deadline = fold_bases(guard, NEVER, sooner)
        .max(own.slack_until.load(Relaxed))
        .min(sched::next_tick(guard));
    if deadline != own.programmed.load(Relaxed) {
        own.program(deadline);
    }
}

/// Like [`reprogram`], and ends the [`SLACK`], since the core has run out of work.
#[inline]
pub fn reprogram_for_idle(guard: &Guard) {
    BASES.get(guard).slack_until.store(0, Relaxed);
    reprogram(guard);
}

fn migration_target() -> Option<usize> {
    (ONLINE.get() - blocking_cores() - reserved_cores()).next_from(0)
}

fn blocking_bases() -> impl Iterator<Item = &'static Base> {
    blocking_cores().iter().map(|core| BASES.of(core))
}

/// Folds `each` over every base whose timers this core runs.
#[inline(always)]
fn fold_bases<T>(guard: &Guard, start: T, each: impl Fn(T, &Base) -> T) -> T {
    #[cold]
    #[inline(never)]
    fn fold_migrated<T>(core: usize, start: T, each: impl Fn(T, &Base) -> T) -> T {
        let is_target = migration_target() == Some(core);
        blocking_bases().filter(|_| is_target).fold(start, each)
    }
    let own = each(start, BASES.get(guard));
    match blocking_cores().is_empty() {
        true => own,
        false => fold_migrated(guard.core_index(), own, each),
    }
}

/// Has the migration target reprogram its hardware, after a change in which core that is or in the
/// timers that it runs.
#[inline(never)]
pub fn update_migration_target(guard: &Guard) {
    fence(SeqCst);
    if blocking_bases().all(|base| base.earliest.load(Relaxed) == NEVER) {
        return;
    }
    match migration_target() {
        Some(core) if core == guard.core_index() => reprogram(guard),
        Some(core) => send_ipi(core),
        None => {}
    }
}
