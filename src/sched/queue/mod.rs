//! The run queues. [`enqueue`] chooses one for a runnable goroutine.
//!
//! | Goroutine | Queue |
//! |---|---|
//! | Pinned | That of its core, for its priority |
//! | Urgent | [`global::URGENT`], for its priority |
//! | Other, on a core with a P | The P's [`LocalQueue`]: run-next, the ring, or the woken list |
//! | Other, without a P or at the end of its slice | [`global::NORMAL`] or [`global::WOKEN`] |

pub mod global;
mod local;
mod ring;
mod shared;

pub use local::{LocalQueue, local_queue_len};
pub use shared::PriorityQueues;

use super::idle::{self, Work};
use super::m::M;
use super::p::OwnedP;
use super::policy::core_priority;
use super::task::attrs::Priority;
use super::task::state::Runnable;
use crate::cpu::{Guard, GuardToken};

/// Where a goroutine goes if it is Normal and not pinned, and this core has a P.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It runs next, in what is left of this slice.
    RunNext,
    /// Ahead of the ring, behind others that timers and handlers woke.
    Woken,
    /// The back of the ring.
    Back,
    Global,
}

/// Queues `g`, and wakes or interrupts a core for it if it needs one.
#[inline(always)]
pub fn enqueue(guard: &Guard, g: Runnable, place: Place) {
    if !g.attrs.is_default() {
        let priority = g.attrs.priority();
        if let Some(m) = g.attrs.core().map(M::of) {
            return enqueue_pinned(guard.token(), g, m, priority);
        }
        if priority > Priority::Normal {
            global::URGENT.push(guard, g, priority);
            return core_priority::find_core(guard, priority);
        }
    }
    match (OwnedP::current(guard), place) {
        (Some(p), Place::RunNext) => return p.put_next(g),
        (Some(p), Place::Back) => return p.put(g),
        (Some(p), Place::Woken) => return p.put_woken(g),
        (None, Place::Woken) => global::put_woken(guard, [g]),
        (None, _) | (_, Place::Global) => global::NORMAL.push(guard, g),
    }
    idle::wake_p(guard, Work::Queued);
}

/// Like [`enqueue`], but `g` goes at the front of the queue for `priority`, if that is urgent.
pub fn enqueue_first(guard: &Guard, g: Runnable, priority: Priority) {
    match g.attrs.core().map(M::of) {
        _ if priority == Priority::Normal => enqueue(guard, g, Place::Woken),
        Some(m) => {
            m.pinned.of(priority).push_front(guard, g);
            idle::wake_for_pinned(guard, m, priority);
        }
        None => {
            global::URGENT.of(priority).push_front(guard, g);
            core_priority::find_core(guard, priority);
        }
    }
}

#[inline(never)]
fn enqueue_pinned(token: GuardToken, g: Runnable, m: &M, priority: Priority) {
    let guard = &token.guard();
    m.pinned.push(guard, g, priority);
    idle::wake_for_pinned(guard, m, priority);
}
