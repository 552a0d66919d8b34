//! Waking cores for work, by the protocol of `idle`.

use super::attention::{PINNED, PROC_WANTED, SURRENDER};
use super::idle::{Idle, Summons, Work};
use super::interrupt;
use super::m::M;
use super::p::{P, global_len};
use super::priority::{self, Priority};
use crate::cpu::{Guard, Guarded};

pub static IDLE: Idle = Idle::new();

/// Sees that a core comes for the `work` that the caller has just added.
#[inline(always)]
pub fn for_work(guard: &Guard, work: Work) {
    if IDLE.needs_waking(work) {
        spinner(guard.proof());
    }
}

#[cold]
#[inline(never)]
fn spinner(proof: Guarded) {
    let guard = &proof.guard();
    interrupt::wake(
        guard,
        IDLE.with(guard, |idle| idle.wake_spinner(guard.core_index())),
    );
}

/// Whether any core could take a goroutine from a queue.
pub fn is_work_queued() -> bool {
    global_len() != 0
        || priority::WAITING.highest().is_some()
        || P::all()
            .iter()
            .any(|p| p.queue.ring_len() != 0 || !p.due.is_empty())
}

/// The look at every queue that follows a change to `IDLE`.
pub fn for_waiting_work(guard: &Guard) {
    if let Some(priority) = priority::WAITING.highest() {
        priority::find_core(guard, priority);
    }
    if is_work_queued() {
        for_work(guard, Work::Queued);
    } else if P::all().iter().any(|p| p.queue.peek_next().is_some()) {
        for_work(guard, Work::RunNext);
    }
}

/// Sees that `m` comes for the goroutine that has just been put on its pinned queue.
pub fn for_pinned(guard: &Guard, m: &M, priority: Priority) {
    m.attention.set(PINNED);
    match IDLE.with(guard, |idle| idle.wake_core(m.index())) {
        Summons::Granted => interrupt::wake(guard, Some(m.index())),
        Summons::AwakeAlready if priority > Priority::Normal => interrupt::reschedule(guard, m),
        Summons::AwakeAlready => {}
        Summons::WantsProc => {
            for other in M::all() {
                other.attention.set(PROC_WANTED);
            }
            if let Some(lower) = priority::lowest_core_below(priority, None) {
                lower.attention.set(SURRENDER);
                interrupt::reschedule(guard, lower);
            }
        }
    }
}
