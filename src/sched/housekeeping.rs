//! Chores that belong to no goroutine: sweeping idle stacks, and emptying the heap's caches.
//!
//! They are done in rounds of short steps, by one core at a time. A busy core takes one step at
//! each tick. A core with nothing to run goes on until an interrupt comes. Rounds stop once one has
//! found nothing and no goroutine has run since it began, so an idle machine stays asleep.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use super::attention::PACK;
use super::clock::{self, NEVER};
use super::g::GPtr;
use super::m::M;
use crate::arch::interrupts;
use crate::cpu::{Guard, MAX_CORES, PerCore, SpinLock};
use crate::heap;
use crate::vm::{self, Stack, Sweep};

/// The time from the start of one round to the next. The third to find a stack idle packs it.
const PERIOD: Duration = Duration::from_millis(400);

enum Round {
    Waiting,
    Sweeping { began: u64 },
    Tidying { began: u64, again: bool },
}

static ROUND: SpinLock<Round> = SpinLock::new(Round::Waiting);
/// When the next step is due. Written under the lock.
static DUE: AtomicU64 = AtomicU64::new(NEVER);
/// Whether a goroutine has run since the last round began.
static STIRRED: AtomicBool = AtomicBool::new(false);

/// Only its own core touches it.
struct Local {
    /// The count of shortages when the core last found its heap cache empty.
    shortages: AtomicUsize,
    /// The top of the stack that the core is to pack as soon as it has left it, or 0.
    to_pack: AtomicUsize,
}

static LOCAL: PerCore<Local> = PerCore::new(
    [const {
        Local {
            shortages: AtomicUsize::new(0),
            to_pack: AtomicUsize::new(0),
        }
    }; MAX_CORES],
);

/// Notes that this core has been running goroutines.
#[inline]
pub(super) fn stir() {
    if !STIRRED.load(Relaxed) {
        STIRRED.store(true, Relaxed);
    }
}

/// Takes at most one step, on a core that is running goroutines.
pub(super) fn at_tick(guard: &Guard, now: u64) {
    stir();
    let (seen, shortages) = (&LOCAL.get(guard).shortages, vm::shortages());
    if seen.load(Relaxed) == shortages || !heap::drain_own_cache(guard) {
        seen.store(shortages, Relaxed);
        step(guard, now, false);
    }
}

/// Works until `deadline` or an interrupt at the latest. Returns when to call again.
pub(super) fn before_sleep(guard: &Guard, deadline: u64) -> u64 {
    loop {
        let now = clock::now();
        if now >= deadline {
            return now;
        }
        if interrupts::is_pending() {
            // Not `now`: an alarm that is due would be served ahead of a device, time after time.
            return clock::after(PERIOD / 8);
        }
        let due = step(guard, now, true);
        if due > now {
            return due;
        }
    }
}

/// Takes a step if one is due, and returns when the next is.
#[inline]
fn step(guard: &Guard, now: u64, idle: bool) -> u64 {
    let due = DUE.load(Relaxed);
    if due > now && (due != NEVER || !STIRRED.load(Relaxed)) {
        return due;
    }
    // If the core that has the lock is busy, this one is wanted again soon.
    ROUND.try_lock(guard).map_or_else(
        || clock::after(PERIOD / 8),
        |mut round| {
            let due = advance(guard, &mut round, now, idle);
            DUE.store(due, Relaxed);
            due
        },
    )
}

#[inline(never)]
fn advance(guard: &Guard, round: &mut Round, now: u64, idle: bool) -> u64 {
    match *round {
        Round::Waiting => match DUE.load(Relaxed) {
            NEVER => return now + clock::ticks(PERIOD),
            due if due > now => return due,
            _ => {
                STIRRED.store(false, Relaxed);
                *round = Round::Sweeping { began: now };
            }
        },
        Round::Sweeping { began } => match vm::sweep() {
            Sweep::Going => {}
            outcome => {
                *round = Round::Tidying {
                    began,
                    again: outcome == Sweep::Ageing,
                }
            }
        },
        // On a busy machine there is always more to tidy, so that must not hold up the next round.
        Round::Tidying { began, again } => {
            let next = began + clock::ticks(PERIOD);
            let more = idle && heap::drain_caches(guard) || vm::tidy();
            if !more || now >= next {
                *round = Round::Waiting;
                return if more || again || STIRRED.load(Relaxed) {
                    next
                } else {
                    NEVER
                };
            }
        }
    }
    now
}

/// Has every stack packed whenever its goroutine parks, to test that nothing can tell.
pub fn pack_at_every_park() {
    (0..MAX_CORES).for_each(|core| M::of(core).attention.set(PACK));
}

/// Notes that the running goroutine must be packed once the core has switched to the scheduler.
/// Returns false if it has finished rather than parked.
#[cold]
pub(super) fn pack_later(guard: &Guard) -> bool {
    let g = GPtr::current(guard);
    if !g.is_stand_in() {
        // SAFETY: the goroutine is running.
        LOCAL
            .get(guard)
            .to_pack
            .store(unsafe { g.own_stack() }.top(), Relaxed);
    }
    !g.is_stand_in()
}

/// Packs the stack that [`pack_later`] named, if there is one.
#[cold]
pub(super) fn pack_parked(guard: &Guard) {
    match LOCAL.get(guard).to_pack.swap(0, Relaxed) {
        0 => {}
        top => Stack::pack_now(top),
    }
}
