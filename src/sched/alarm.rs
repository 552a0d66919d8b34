//! Each core's timers, and its one hardware alarm.
//!
//! Timers belong to the core that started them rather than to a P, because it is a core that has an
//! alarm: a handler, a sleeping core and a reserved core all have timers and no P. A core inside
//! `blocking` may mask its alarm, so meanwhile its timers are also served by the *deputy*: the
//! first core that is neither blocking nor reserved.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::*, fence};
use core::time::Duration;

use super::attention::FIRING;
use super::clock::{self, NEVER};
use super::idle::nearest;
use super::interrupt;
use super::m::{BLOCKING, M, ONLINE, RESERVED};
use super::priority;
use super::timer_queue::{Timer, TimerQueue};
use crate::arch::counter;
use crate::cpu::{Guard, SpinLock};

/// The most timers that one interrupt fires. If more are due, it comes again at once.
const BATCH: usize = 32;

/// While this many goroutines that timers woke are waiting for the core, waking more gains nothing,
/// and an interrupt for each would only delay them. So the alarm then rests for `SLACK`, or
/// until the core has nothing to run.
const BACKLOG: usize = 4;
const SLACK: Duration = Duration::from_micros(100);

pub(super) struct Alarm {
    timers: SpinLock<TimerQueue>,
    /// A copy of the queue's, written under its lock.
    earliest: AtomicU64,
    /// What the hardware is set to.
    armed: Cell<u64>,
    /// No timer sets the hardware earlier than this.
    not_before: Cell<u64>,
    /// The end of the slice or, while the core sleeps, of its nap.
    pub own_deadline: Cell<u64>,
}

impl Alarm {
    pub const fn new() -> Self {
        Self {
            timers: SpinLock::new(TimerQueue::new()),
            earliest: AtomicU64::new(NEVER),
            armed: Cell::new(NEVER),
            not_before: Cell::new(0),
            own_deadline: Cell::new(NEVER),
        }
    }

    #[inline(always)]
    fn edit<R>(&self, guard: &Guard, change: impl FnOnce(&mut TimerQueue) -> R) -> R {
        let mut timers = self.timers.lock(guard);
        let result = change(&mut timers);
        self.earliest.store(timers.earliest(), Relaxed);
        result
    }

    /// For the alarm's own core.
    #[inline(always)]
    fn arm(&self, deadline: u64) {
        let was_off = self.armed.replace(deadline) == NEVER;
        if deadline == NEVER {
            return counter::switch_alarm(false);
        }
        counter::set_alarm(deadline);
        if was_off {
            counter::switch_alarm(true);
        }
    }
}

/// Whether a timer may yet wake the program, when every core is idle and nothing else can.
///
/// The search gives up, and says yes, when the next timer is `overtime` late. That starts at zero,
/// so a live program is not delayed, and doubles here, so a fast ticker cannot cut it short for ever.
pub(super) fn is_awaited(guard: &Guard, overtime: &mut u64) -> bool {
    let alarms = || M::all().iter().map(|m| &m.alarm);
    if alarms().any(|alarm| alarm.timers.lock(guard).is_awaited()) {
        return true;
    }
    let next = alarms()
        .map(|alarm| alarm.earliest.load(Relaxed))
        .fold(NEVER, u64::min);
    let limit = next.saturating_add(*overtime);
    let out_of_time = || counter::now() >= limit;
    let awaited = alarms().any(|alarm| alarm.timers.lock(guard).has_audience(guard, out_of_time));
    if out_of_time() {
        *overtime = overtime.saturating_mul(2).max(1);
    }
    awaited
}

/// Has `timer` fire on this core at `deadline`.
///
/// # Safety
/// The timer is idle, and stays alive and in place until it has fired for the last time or been
/// cancelled. Calls of this and [`cancel`] on one timer do not overlap.
#[inline(always)]
pub unsafe fn start(guard: &Guard, timer: NonNull<Timer>, deadline: u64) {
    let m = M::current(guard);
    // SAFETY: the caller's promise.
    m.alarm.edit(guard, |timers| unsafe {
        timer.as_ref().home.set(m.index() as u8);
        timers.insert(timer, deadline);
    });
    let deadline = deadline.max(m.alarm.not_before.get());
    if deadline < m.alarm.armed.get() {
        m.alarm.arm(deadline);
    }
    if m.proc().is_none() && BLOCKING.has(m) {
        brief_deputy(guard);
    }
}

/// Stops `timer`, and tells whether it was pending. Afterwards it is idle, and not firing.
///
/// # Safety
/// The timer is alive. Calls of this and [`start`] on one timer do not overlap.
#[inline(never)]
pub unsafe fn cancel(guard: &Guard, timer: NonNull<Timer>) -> bool {
    // SAFETY: the caller's promise; a timer never leaves its home's queue for another's.
    unsafe {
        M::of(timer.as_ref().home.get().into())
            .alarm
            .edit(guard, |timers| timers.remove(timer))
    }
}

fn deputy() -> Option<usize> {
    nearest(ONLINE.get() & !BLOCKING.get() & !RESERVED.get(), 0)
}

fn blocking_cores() -> impl Iterator<Item = &'static M> {
    M::all().iter().filter(|m| BLOCKING.has(m))
}

/// Folds `each` over the alarms of every core whose timers `m` serves.
#[inline(always)]
fn fold_served<T>(m: &M, start: T, each: impl Fn(T, &Alarm) -> T) -> T {
    #[cold]
    #[inline(never)]
    fn as_deputy<T>(m: &M, start: T, each: impl Fn(T, &Alarm) -> T) -> T {
        let is_deputy = deputy() == Some(m.index());
        let served = blocking_cores().filter(|_| is_deputy);
        served.map(|m| &m.alarm).fold(start, each)
    }
    let own = each(start, &m.alarm);
    match BLOCKING.get() {
        0 => own,
        _ => as_deputy(m, own, each),
    }
}

/// Has the deputy set its alarm anew, after a change in who it is or in the timers that it serves.
#[inline(never)]
pub(super) fn brief_deputy(guard: &Guard) {
    fence(SeqCst);
    if blocking_cores().all(|m| m.alarm.earliest.load(Relaxed) == NEVER) {
        return;
    }
    match deputy() {
        Some(deputy) if deputy == guard.core_index() => rearm(guard),
        deputy => interrupt::wake(guard, deputy),
    }
}

/// Ends the alarm's rest, for a core that has run out of work. [`rearm`] follows.
#[inline]
pub(super) fn end_slack(guard: &Guard) {
    M::current(guard).alarm.not_before.set(0);
}

/// Sets the hardware for the next thing that this core must do.
#[inline]
pub(super) fn rearm(guard: &Guard) {
    let m = M::current(guard);
    let sooner = |soonest: u64, alarm: &Alarm| soonest.min(alarm.earliest.load(Relaxed));
    let deadline = fold_served(m, NEVER, sooner)
        .max(m.alarm.not_before.get())
        .min(m.alarm.own_deadline.get());
    if deadline != m.alarm.armed.get() {
        m.alarm.arm(deadline);
    }
}

/// Fires the timers that this core serves and that are due.
#[inline(always)]
pub(super) fn fire_due(guard: &Guard, now: u64) {
    let proof = guard.proof();
    fold_served(
        M::current(guard),
        (),
        #[inline(always)]
        move |(), alarm| fire(&proof.guard(), alarm, now),
    );
}

#[inline(always)]
fn fire(guard: &Guard, alarm: &Alarm, now: u64) {
    let is_due = || alarm.earliest.load(Relaxed) <= now;
    if !is_due() {
        return;
    }
    let m = M::current(guard);
    m.attention.set(FIRING);
    alarm.edit(guard, |timers| timers.fire_due(guard, now, BATCH));
    m.attention.clear(FIRING);
    let backlog = || m.proc().map_or(0, |p| p.due.len());
    // Any timer could be the one that wakes an urgent goroutine.
    if !priority::are_in_use() && backlog() >= BACKLOG && !is_due() {
        m.alarm.not_before.set(now + clock::ticks(SLACK));
    }
}
