//! The background scavenger (Go's `bgscavenge`): packs and shrinks idle stacks, and has the heap's
//! caches drained.
//!
//! It works in cycles of short steps, on one core at a time. A busy core takes a few after each
//! tick, as an assist, and an idle core takes them until an interrupt is pending. Cycles stop once
//! one has found nothing and no goroutine has run since it began, so that an idle machine stays
//! asleep.
//!
//! The heap is built on `vm`, so callers pass in the step that drains its caches. That step returns
//! false once they are empty.

#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use crate::arch::{counter, interrupts};
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Guard, MAX_CORES, PerCore, SpinLock};
use crate::vm::operations;
use crate::vm::reclaim::ScanStatus;

/// The time from the start of one cycle to the next. The third to find a stack idle packs it.
const PERIOD: Duration = Duration::from_millis(400);
const STEPS_PER_TICK: u8 = 8;

/// How far the current cycle has got. `began` is its start time.
enum Phase {
    Waiting,
    /// Scanning the resident stacks.
    Scanning {
        began: u64,
    },
    /// Draining caches and finishing deferred work. `rescan`: some stacks were too young to pack.
    Flushing {
        began: u64,
        rescan: bool,
    },
}

static PHASE: SpinLock<Phase> = SpinLock::new(Phase::Waiting);
/// When the next step is due. Written under the lock of `PHASE`.
static DUE: AtomicU64 = AtomicU64::new(NEVER);
/// Whether a goroutine has run since the last cycle began.
static ACTIVE: AtomicBool = AtomicBool::new(false);
/// The count of shortages when each core last found its heap cache empty.
static SHORTAGES_SEEN: PerCore<AtomicUsize> =
    PerCore::new([const { AtomicUsize::new(0) }; MAX_CORES]);
static STEPS_LEFT: PerCore<AtomicU8> = PerCore::new([const { AtomicU8::new(0) }; MAX_CORES]);

/// Records that this core has run goroutines, so that another cycle is needed.
#[inline]
pub fn note_activity() {
    if !ACTIVE.load(Relaxed) {
        ACTIVE.store(true, Relaxed);
    }
}

/// Gives a core that is running goroutines a few steps to take, if any are due.
#[inline]
pub fn at_tick(guard: &Guard, now: u64) {
    note_activity();
    if is_due(now) || SHORTAGES_SEEN.get(guard).load(Relaxed) != operations::shortages() {
        STEPS_LEFT.get(guard).store(STEPS_PER_TICK, Relaxed);
    }
}

/// Whether this core has steps left from its last tick.
#[inline(always)]
pub fn has_steps_left(guard: &Guard) -> bool {
    STEPS_LEFT.get(guard).load(Relaxed) > 0
}

/// Takes one of those steps, and returns false if there is none. After a shortage of frames, they go
/// to draining this core's heap cache until it is empty.
pub fn assist(guard: &Guard, drain_own_cache: impl FnOnce(&Guard) -> bool) -> bool {
    let Some(mut left) = STEPS_LEFT.get(guard).load(Relaxed).checked_sub(1) else {
        return false;
    };
    let (seen, shortages) = (SHORTAGES_SEEN.get(guard), operations::shortages());
    if seen.load(Relaxed) == shortages || !drain_own_cache(guard) {
        seen.store(shortages, Relaxed);
        let now = counter::now();
        if step(guard, now, |_| false) > now {
            left = 0;
        }
    }
    STEPS_LEFT.get(guard).store(left, Relaxed);
    true
}

/// Takes steps on an idle core, until `deadline` or an interrupt at the latest. Returns when to
/// call again.
pub fn before_sleep(guard: &Guard, deadline: u64, drain_caches: impl Fn(&Guard) -> bool) -> u64 {
    loop {
        let now = counter::now();
        if now >= deadline {
            return now;
        }
        if interrupts::is_pending() {
            // Returning `now` would keep the timer interrupt pending, and starve device interrupts.
            return clock::after(PERIOD / 8);
        }
        let due = step(guard, now, &drain_caches);
        if due > now {
            return due;
        }
    }
}

#[inline(always)]
fn is_due(now: u64) -> bool {
    let due = DUE.load(Relaxed);
    due <= now || due == NEVER && ACTIVE.load(Relaxed)
}

/// Takes a step if one is due, and returns when the next is.
#[inline]
fn step(guard: &Guard, now: u64, drain: impl FnOnce(&Guard) -> bool) -> u64 {
    if !is_due(now) {
        return DUE.load(Relaxed);
    }
    // The lock's holder may be a busy core, which takes only a few steps, so try again soon.
    PHASE.try_lock(guard).map_or_else(
        || clock::after(PERIOD / 8),
        |mut phase| {
            let due = advance(guard, &mut phase, now, drain);
            DUE.store(due, Relaxed);
            due
        },
    )
}

#[inline(never)]
fn advance(guard: &Guard, phase: &mut Phase, now: u64, drain: impl FnOnce(&Guard) -> bool) -> u64 {
    match *phase {
        Phase::Waiting => match DUE.load(Relaxed) {
            NEVER => return now + clock::ticks(PERIOD),
            due if due > now => return due,
            _ => {
                ACTIVE.store(false, Relaxed);
                *phase = Phase::Scanning { began: now };
            }
        },
        Phase::Scanning { began } => match operations::scan() {
            ScanStatus::InProgress => {}
            status => {
                *phase = Phase::Flushing {
                    began,
                    rescan: status == ScanStatus::NeedsRescan,
                }
            }
        },
        // A busy machine always has more deferred work, so this phase also ends with the period.
        Phase::Flushing { began, rescan } => {
            let next = began + clock::ticks(PERIOD);
            let more = drain(guard) || operations::flush_deferred();
            if !more || now >= next {
                *phase = Phase::Waiting;
                return if more || rescan || ACTIVE.load(Relaxed) {
                    next
                } else {
                    NEVER
                };
            }
        }
    }
    now
}
