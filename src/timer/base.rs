//! Each core's timers, and the one hardware timer that they share with the scheduler's tick.
//!
//! The hardware watches every level that is not marked as due. Its interrupt fires at most one timer,
//! and marks the other levels that are due, for the scheduler to [`fire`]: `sched::policy::timers` has
//! that protocol. A level is watched again once nothing in it is due.
//!
//! Timers belong to the core that started them rather than to a P, because it is a core that has a
//! hardware timer: a handler, an idle core and a reserved core all have timers and no P. A core
//! inside `blocking` may mask its interrupts, so meanwhile its timers are also watched by the
//! *migration target*: the first core that is neither blocking nor reserved.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::*, fence};

use super::levels::{Levels, fire_first};
use super::raw::{Level, RawTimer};
use crate::arch::counter;
use crate::arch::vectors::Frame;
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Guard, GuardToken, MAX_CORES, ONLINE, PerCore, SpinLock, num_online};
use crate::machine::interrupt::send_ipi;
use crate::sched::{self, DueTimers, Priority, Waiting, blocking_cores, reserved_cores};

// A size that is a power of two makes indexing a shift.
#[repr(align(512))]
struct Base {
    levels: SpinLock<Levels>,
    /// No timer of a watched level is due before this. It is written under the lock, and stays as it
    /// is when a timer is cancelled.
    next: AtomicU64,
    /// What the hardware is set to. Only the base's own core uses it.
    programmed: AtomicU64,
}

static BASES: PerCore<Base> = PerCore::new(
    [const {
        Base {
            levels: SpinLock::new(Levels::new()),
            next: AtomicU64::new(NEVER),
            programmed: AtomicU64::new(NEVER),
        }
    }; MAX_CORES],
);

impl Base {
    /// For the base's own core. `before` is what it was set to.
    #[inline(always)]
    fn program(&self, before: u64, deadline: u64) {
        self.programmed.store(deadline, Relaxed);
        if deadline == NEVER {
            return counter::enable_timer(false);
        }
        counter::set_timer(deadline);
        if before == NEVER {
            counter::enable_timer(true);
        }
    }
}

/// Has `timer` expire at `deadline`, among this core's timers of `level`.
///
/// # Safety
/// The timer is not pending, and stays alive and in place until it has expired or been cancelled.
/// Calls of this and [`cancel_raw`] on one timer do not overlap.
#[inline(always)]
pub unsafe fn start_raw(guard: &Guard, timer: NonNull<RawTimer>, level: Level, deadline: u64) {
    let (base, core) = (BASES.get(guard), guard.core_index());
    let mut levels = base.levels.lock(guard);
    // SAFETY: the caller's promise.
    let is_first = unsafe {
        timer.as_ref().core.set(core as u8);
        levels.insert(timer, level, deadline)
    };
    let is_marked = |priority| DueTimers::get().contains(core, priority);
    if is_first && !level.priority().is_some_and(is_marked) && deadline < base.next.load(Relaxed) {
        watch(guard.token(), core, deadline);
    }
}

/// Has the hardware interrupt for the timers of `core` at `deadline`, which is earlier than before.
/// Their lock is held.
#[inline(never)]
fn watch(token: GuardToken, core: usize, deadline: u64) {
    let (guard, base) = (&token.guard(), BASES.of(core));
    base.next.store(deadline, Relaxed);
    if core != guard.core_index() {
        send_ipi(core);
    } else if let before = base.programmed.load(Relaxed)
        && deadline < before
    {
        base.program(before, deadline);
    }
    if blocking_cores().contains(core) {
        update_migration_target(guard);
    }
}

/// Stops `timer`, and returns whether it was pending.
///
/// # Safety
/// The timer is alive. Calls of this and [`start_raw`] on one timer do not overlap.
#[inline(never)]
pub unsafe fn cancel_raw(guard: &Guard, timer: NonNull<RawTimer>) -> bool {
    // SAFETY: the caller's promise. It never leaves the base that it was started on for another.
    unsafe {
        let base = BASES.of(timer.as_ref().core.get().into());
        base.levels.lock(guard).cancel(timer)
    }
}

/// Whether any core has a timer that is not in the background.
pub fn has_foreground(guard: &Guard) -> bool {
    (0..num_online()).any(|core| BASES.of(core).levels.lock(guard).has_foreground())
}

/// Fires one of the timers of `core` that were marked as due at `priority`. Returns a goroutine for
/// the caller to wake.
#[inline(always)]
pub fn fire(token: GuardToken, core: usize, priority: Priority) -> Option<Waiting> {
    #[cold]
    #[inline(never)]
    fn unmark(token: GuardToken, core: usize, priority: Priority, earliest: u64) {
        if sched::unmark_timers(core, priority) && earliest < BASES.of(core).next.load(Relaxed) {
            watch(token, core, earliest);
        }
    }
    let (guard, level) = (&token.guard(), Level::of(priority));
    let (levels, now) = (BASES.of(core).levels.lock(guard), clock::now());
    fire_first(guard, levels, level, now, |levels| {
        if levels.earliest(level) > now {
            unmark(token, core, priority, levels.earliest(level));
        }
    })
}

/// The timer interrupt: handles the timers that are due, then the scheduler's tick if that is.
#[inline(never)]
pub fn interrupt(token: GuardToken, interrupted: Option<&Frame>) {
    let (guard, now) = (&token.guard(), clock::now());
    fold_bases(
        guard,
        (),
        #[inline(always)]
        move |(), core, base| {
            if base.next.load(Relaxed) <= now {
                expire(&token.guard(), core, base, now, interrupted.is_none());
            }
        },
    );
    sched::tick_if_due(guard, interrupted, now);
    reprogram(guard);
}

/// Fires the most urgent due timer of `base`, if this core is idle or its goroutine would be next.
/// The levels that are due below it, or that must wait, are marked.
#[inline(always)]
fn expire(guard: &Guard, core: usize, base: &Base, now: u64, is_idle: bool) {
    let mut levels = base.levels.lock(guard);
    let (mut chosen, mut next) = (None, NEVER);
    for (level, earliest) in levels.occupied() {
        match level.priority() {
            Some(priority) if DueTimers::get().contains(core, priority) => {}
            _ if earliest > now => next = next.min(earliest),
            Some(priority)
                if chosen.is_some() || !(is_idle || sched::is_timer_next(guard, priority)) =>
            {
                sched::mark_timers_due(guard.token(), core, priority);
            }
            _ => chosen = Some(level),
        }
    }
    let Some(level) = chosen else {
        return base.next.store(next, Relaxed);
    };
    let set_next = |levels: &Levels| base.next.store(next.min(levels.earliest(level)), Relaxed);
    if let Some(g) = fire_first(guard, levels, level, now, set_next) {
        sched::ready_woken(guard, g);
    }
}

/// Sets the hardware for the next timer that this core watches, or for its next tick.
#[inline]
pub fn reprogram(guard: &Guard) {
    let own = BASES.get(guard);
    let sooner = |soonest: u64, _, base: &Base| soonest.min(base.next.load(Relaxed));
    let deadline = fold_bases(guard, sched::next_tick(guard), sooner);
    let before = own.programmed.load(Relaxed);
    if deadline != before {
        own.program(before, deadline);
    }
}

fn migration_target() -> Option<usize> {
    (ONLINE.get() - blocking_cores() - reserved_cores()).next_from(0)
}

/// Folds `each` over every base that this core watches, with the number of its core.
#[inline(always)]
fn fold_bases<T>(guard: &Guard, start: T, each: impl Fn(T, usize, &Base) -> T) -> T {
    #[cold]
    #[inline(never)]
    fn fold_migrated<T>(own: usize, start: T, each: impl Fn(T, usize, &Base) -> T) -> T {
        let is_target = migration_target() == Some(own);
        let migrated = blocking_cores().iter().filter(|_| is_target);
        migrated.fold(start, |result, core| each(result, core, BASES.of(core)))
    }
    let own = each(start, guard.core_index(), BASES.get(guard));
    match blocking_cores().is_empty() {
        true => own,
        false => fold_migrated(guard.core_index(), own, each),
    }
}

/// Has the migration target reprogram its hardware, after a change in which core that is or in the
/// timers that it watches.
#[inline(never)]
pub fn update_migration_target(guard: &Guard) {
    fence(SeqCst);
    if blocking_cores()
        .iter()
        .all(|core| BASES.of(core).next.load(Relaxed) == NEVER)
    {
        return;
    }
    match migration_target() {
        Some(core) if core == guard.core_index() => reprogram(guard),
        Some(core) => send_ipi(core),
        None => {}
    }
}
