//! Priority inheritance: a goroutine that waits for a mutex lends its priority to the owner, which
//! keeps it until it holds no mutex.
//!
//! Raising the owner's priority is one store. If the owner is on a queue it must also be moved, and
//! if it waits for another mutex it is nudged awake to lend in its turn. The owner can be between
//! two of those places just then, and closing that gap would put a barrier in every wake-up. So the
//! lender looks again shortly afterwards, and then once a slice.

use core::sync::atomic::{Ordering::*, fence};
use core::time::Duration;

use super::contest::{self, Terms};
use super::g::GPtr;
use super::idle::Work;
use super::m::M;
use super::p::{GLOBAL, GLOBAL_DUE, P};
use super::priority::{Priority, WAITING};
use super::ready::{Place, enqueue};
use super::{clock, interrupt, preempt, wake};
use crate::cpu::{Guard, fatal};

const SECOND_LOOK: Duration = Duration::from_micros(50);

/// What one call of `lock` remembers of its lending.
#[derive(Default)]
pub struct Loan {
    next_look: Option<u64>,
}

impl Loan {
    /// Lends the running goroutine's priority to `owner`, which cannot unlock meanwhile. Returns how
    /// to wait, for a caller that gives up at `deadline` and otherwise calls again when it wakes.
    #[inline(always)]
    pub fn renew(&mut self, guard: &Guard, owner: GPtr, now: u64, deadline: Option<u64>) -> Terms {
        let me = GPtr::current(guard);
        let mut terms = Terms::until(deadline);
        terms.nudgeable = me.locks_held.load(Relaxed) != 0;
        if me.route.priority() > Priority::Normal && !owner.is_stand_in() {
            let next_look = self.lend(guard, owner, now);
            terms.deadline = Some(deadline.map_or(next_look, |deadline| deadline.min(next_look)));
            terms.background = deadline.is_none();
        }
        terms
    }

    #[inline(never)]
    fn lend(&mut self, guard: &Guard, owner: GPtr, now: u64) -> u64 {
        let priority = GPtr::current(guard).route.priority();
        let raised = owner.route.raise(priority);
        let next_look = match self.next_look {
            _ if raised => now + clock::ticks(SECOND_LOOK),
            // A nudge must not be passed on for its own sake, or it would go round a cycle for ever.
            Some(next_look) if now < next_look => return next_look,
            _ => now + preempt::slice(),
        };
        if !contest::nudge(guard, owner) && take_off_queue(guard, owner) {
            enqueue(guard, owner, Place::Back);
        }
        *self.next_look.insert(next_look)
    }
}

/// Makes the caller the holder of `g`, if that is on some queue.
fn take_off_queue(guard: &Guard, g: GPtr) -> bool {
    let ranked = M::all().iter().map(|m| &m.pinned).chain([&WAITING]);
    let mut shared = ranked
        .flat_map(|ranked| ranked.queues())
        .chain(P::all().iter().map(|p| &p.due))
        .chain([&GLOBAL, &GLOBAL_DUE]);
    shared.any(|queue| queue.remove(guard, g))
        || P::all().iter().any(|p| take_off_ring(guard, p, g))
}

fn take_off_ring(guard: &Guard, p: &P, g: GPtr) -> bool {
    if p.queue.steal_next(g.0) {
        return true;
    }
    let Some(position) = p.queue.position(g.0) else {
        return false;
    };
    // Entries leave a ring only from its head, so those before it move to the global queue.
    let mut found = false;
    let taken = core::iter::from_fn(|| p.queue.steal_first())
        .take(position + 1)
        .map(GPtr);
    GLOBAL.extend(
        guard,
        taken.filter(|&other| {
            found |= other == g;
            other != g
        }),
    );
    wake::for_work(guard, Work::Queued);
    found
}

/// Notes that the running goroutine has taken a mutex.
#[inline(always)]
pub fn locked(me: GPtr) {
    // Not a plain store: a handler that takes a mutex counts it for the goroutine it interrupted.
    if me.locks_held.fetch_add(1, Relaxed) == u32::MAX {
        // At zero its descriptor would be freed while mutexes still name it.
        fatal!("a goroutine holds more than {} mutexes", u32::MAX);
    }
}

/// Notes that the running goroutine has given up a mutex.
#[inline(always)]
pub fn unlocked(me: GPtr) {
    if me.locks_held.fetch_sub(1, Relaxed) == 1 && !me.route.is_plain() {
        repay();
    }
}

#[inline(never)]
fn repay() {
    let guard = &Guard::enter();
    let (m, me) = (M::current(guard), GPtr::current(guard));
    let own = me
        .extras()
        .map_or(Priority::Normal, |extras| extras.priority);
    if me.route.lower(own) {
        if m.proc().is_some() {
            m.set_rank(own);
        }
        fence(SeqCst);
        if WAITING.highest().max(m.pinned.highest()) > Some(own) {
            interrupt::reschedule(guard, m);
        }
    }
}
