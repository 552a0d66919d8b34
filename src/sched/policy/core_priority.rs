//! Finding a core for an urgent goroutine, like Linux's `cpupri`.
//!
//! Each core publishes the priority that it is running at. Whoever queues an urgent goroutine calls
//! [`find_core`], which interrupts a core that is lower. The danger is a core whose priority changes
//! just then: one that falls may be passed over, and one that rises may be chosen in vain. So each
//! side writes, passes a full barrier, and then reads what the other wrote:
//!
//! - [`find_core`] reads the cores' priorities after the goroutine has been queued.
//! - A core reads [`global::URGENT`] after it has changed its priority. It then takes what is there,
//!   or calls `find_core` for it. After a hand-off it does so only once it has been asked to.
//!
//! The same holds for an urgent timer that is due, and for a goroutine whose boost ends.

#![forbid(unsafe_code)]

use super::blocking::blocking_cores;
use super::preempt::{recheck_boost, resched_core};
use super::timers::DueTimers;
use crate::arch::interrupts;
use crate::cpu::atomic::{AtomicU8, Ordering::*, fence};
use crate::cpu::{Guard, GuardToken};
use crate::sched::idle::{self, StartError};
use crate::sched::m::{M, ThisM};
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::queue::global;
use crate::sched::task::attrs::Priority;
use crate::sched::task::state::Runnable;

/// The priority that a goroutine must exceed to preempt a core. Only that core writes it. It is a
/// hint to the others: the core itself decides whether to switch.
pub struct CorePriority(AtomicU8);

/// The value for a core without a P, which no goroutine exceeds.
const UNAVAILABLE: u8 = Priority::Highest as u8 + 1;

impl CorePriority {
    pub const fn new() -> Self {
        Self(AtomicU8::new(UNAVAILABLE))
    }

    #[inline(always)]
    pub fn is(&self, priority: Priority) -> bool {
        self.0.load(Relaxed) == priority as u8
    }

    /// Whether the core has a P, and runs a goroutine above `priority`.
    pub fn is_above(&self, priority: Priority) -> bool {
        (priority as u8 + 1..UNAVAILABLE).contains(&self.0.load(Relaxed))
    }

    pub fn set_normal(&self) {
        self.0.store(Priority::Normal as u8, Relaxed);
    }

    pub fn set_unavailable(&self) {
        self.0.store(UNAVAILABLE, Relaxed);
    }
}

/// Publishes what this core, which has a P, is running. Its next switch then takes the slow path, and
/// so publishes again. Returns what was pending before.
#[inline(always)]
pub fn publish(m: &ThisM, priority: Priority) -> Pending {
    m.priority.0.store(priority as u8, Relaxed);
    m.fetch_request(Pending::URGENT)
}

/// Like [`publish`], and finds another core for a goroutine that may have counted on this one.
#[inline(always)]
pub fn publish_and_recheck(guard: &Guard, priority: Priority) {
    publish(ThisM::get(guard), priority);
    fence(SeqCst);
    find_core_for_queued(guard);
}

/// Takes the most urgent goroutine above Normal, if it is at least `least`. If there is none and
/// `least` is Normal, the core's priority falls to that.
#[inline(always)]
pub fn pick_urgent(p: &OwnedP, least: Priority) -> Option<Runnable> {
    let (m, guard) = (p.m(), p.guard());
    let mut lowered = false;
    loop {
        let (pinned, shared) = (m.pinned.highest(), global::URGENT.highest());
        let Some(priority) = pinned
            .max(shared)
            .filter(|&found| found >= least.max(Priority::High))
        else {
            if lowered && DueTimers::get().has_urgent() {
                find_core_for_queued(guard);
            }
            if least > Priority::Normal || lowered || !m.has_pending(Pending::URGENT) {
                return None;
            }
            m.priority.set_normal();
            m.acknowledge(Pending::URGENT);
            fence(SeqCst);
            lowered = true;
            continue;
        };
        let pinned_first = if pinned == shared {
            let turn = p.p().pinned_turn.load(Relaxed);
            p.p().pinned_turn.store(!turn, Relaxed);
            turn
        } else {
            pinned > shared
        };
        let queues = if pinned_first {
            &m.pinned
        } else {
            &global::URGENT
        };
        if let Some(g) = queues.pop(guard, priority) {
            publish_and_recheck(guard, priority);
            recheck_boost(guard, &g, priority);
            return Some(g);
        }
    }
}

/// The core with a P that runs at the lowest priority, if that is below `priority`.
pub fn lowest_core_below(priority: Priority, except: Option<usize>) -> Option<&'static M> {
    let others = M::all().filter(|m| Some(m.index()) != except);
    others
        .map(|m| (m.priority.0.load(Relaxed), m))
        .filter(|&(level, _)| level < priority as u8)
        .min_by_key(|&(level, _)| level)
        .map(|(_, m)| m)
}

/// Calls [`find_core`] for the most urgent goroutine in [`global::URGENT`], or due timer, if there is one.
#[inline(always)]
pub fn find_core_for_queued(guard: &Guard) {
    #[cold]
    #[inline(never)]
    fn find(token: GuardToken) {
        let most_urgent = global::URGENT.highest().max(DueTimers::get().highest());
        if let Some(priority) = most_urgent.filter(|&priority| priority > Priority::Normal) {
            find_core(&token.guard(), priority);
        }
    }
    if global::URGENT.has_urgent() | DueTimers::get().has_urgent() {
        find(guard.token());
    }
}

/// Gets a core to come for a goroutine of `priority` that is in [`global::URGENT`], or its timer.
///
/// This core is best, since it is awake and its caches are warm; what it was running can move to
/// an idle one. If two goroutines choose one core, that core calls this again for the other.
#[inline]
pub fn find_core(guard: &Guard, priority: Priority) {
    fence(SeqCst);
    let m = ThisM::get(guard);
    if m.priority.0.load(Relaxed) < priority as u8 {
        m.request(Pending::URGENT);
        resched_core(guard, m);
        // A critical section could keep this core for long, so then another is asked as well.
        if guard.in_interrupt() || !interrupts::are_masked() {
            return;
        }
    }
    find_other_core(guard, priority);
}

/// Prefers an idle core, then the lowest with a P, then one inside `blocking` if a P is free for it.
#[inline(never)]
fn find_other_core(guard: &Guard, priority: Priority) {
    let Err(error) = idle::start_idle_m(guard) else {
        return;
    };
    let blocking = || match error {
        StartError::NoIdleCore => blocking_cores().next_from(0).map(M::of),
        StartError::NoFreeP => None,
    };
    if let Some(m) = lowest_core_below(priority, Some(guard.core_index())).or_else(blocking) {
        m.request(Pending::URGENT);
        resched_core(guard, m);
    }
}

#[cfg(all(test, loom))]
mod loom_tests;
