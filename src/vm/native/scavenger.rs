//! The background scavenger (Go's `bgscavenge`): packs and shrinks idle stacks, and has the heap's
//! caches drained.
//!
//! It works in cycles of short steps, on one core at a time. A busy core takes one step at each
//! tick, and an idle core takes steps until an interrupt is pending. Cycles stop once one has found
//! nothing and no goroutine has run since it began, so that an idle machine stays asleep.
//!
//! The heap is built on `vm`, so callers pass in the step that drains its caches. That step returns
//! false once they are empty.

#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use crate::arch::{counter, interrupts};
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Guard, MAX_CORES, PerCore, SpinLock};
use crate::vm::operations;
use crate::vm::reclaim::ScanStatus;

/// The time from the start of one cycle to the next. The third to find a stack idle packs it.
const PERIOD: Duration = Duration::from_millis(400);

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

/// Records that this core has run goroutines, so that another cycle is needed.
#[inline]
pub fn note_activity() {
    if !ACTIVE.load(Relaxed) {
        ACTIVE.store(true, Relaxed);
    }
}

/// Takes at most one step, on a core that is running goroutines. After a shortage of frames, the
/// steps go to draining this core's heap cache until it is empty.
pub fn at_tick(guard: &Guard, now: u64, drain_own_cache: impl FnOnce(&Guard) -> bool) {
    note_activity();
    let (seen, shortages) = (SHORTAGES_SEEN.get(guard), operations::shortages());
    if seen.load(Relaxed) == shortages || !drain_own_cache(guard) {
        seen.store(shortages, Relaxed);
        step(guard, now, |_| false);
    }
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

/// Takes a step if one is due, and returns when the next is.
#[inline]
fn step(guard: &Guard, now: u64, drain: impl FnOnce(&Guard) -> bool) -> u64 {
    let due = DUE.load(Relaxed);
    if due > now && (due != NEVER || !ACTIVE.load(Relaxed)) {
        return due;
    }
    // The lock's holder may be a busy core, which takes only one step, so try again soon.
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
