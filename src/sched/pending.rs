//! Each core's pending flags: everything rare that it must check before it switches goroutines.
//! They are Linux's `TIF_NEED_RESCHED` and its relatives, in one word.
//!
//! The fast paths test the word once, and take the slow path unless it is zero. Only this file
//! writes it. There are two kinds of flag:
//!
//! - A *mode* describes the core, and has functions of its own that set and clear it.
//! - A *request* is a hint. Any core sets one with [`M::request`], after making it true. Only the
//!   word's own core clears one, with [`ThisM::acknowledge`], and then checks the condition again.

use super::m::{M, ThisM};
use crate::cpu::atomic::{AtomicU32, Ordering::*};
use crate::cpu::{Guard, MAX_CORES};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Pending: u32 {
        /// Mode: the core has no P.
        const NO_P = 1 << 0;
        /// Mode: a trace is on.
        const TRACE = 1 << 1;
        /// Mode: the core runs a handler or a timer's callback, so those that it wakes go first.
        const IN_HANDLER = 1 << 2;
        /// Request: woken goroutines may be queued, on the core's P or globally, or Normal timers due.
        const WOKEN = 1 << 3;
        /// Request: goroutines pinned to the core may be queued.
        const PINNED = 1 << 4;
        /// Request: a goroutine above Normal may be queued or have a timer due, or is running here.
        const URGENT = 1 << 5;
        /// Request: another core may need a P for its pinned goroutines.
        const P_WANTED = 1 << 6;
        /// Request: the core may have to release its P now, before the slice ends.
        const RELEASE_P = 1 << 7;
        /// Request: the core has yet to move its P's share of the global queue to the ring.
        const DRAW_GLOBAL = 1 << 8;
        /// Mode: every stack is packed when its goroutine parks. It is never cleared.
        const PACK_ALWAYS = 1 << 16;
        // Testing all 32 bits takes one instruction fewer than testing the named ones.
        const _ = !0;
    }
}

const MODES: Pending = Pending::NO_P
    .union(Pending::TRACE)
    .union(Pending::IN_HANDLER)
    .union(Pending::PACK_ALWAYS);

/// The flags of one core.
pub struct PendingWord(AtomicU32);

impl PendingWord {
    pub const fn new() -> Self {
        Self(AtomicU32::new(Pending::NO_P.bits()))
    }

    #[inline(always)]
    fn set(&self, flags: Pending) {
        self.0.fetch_or(flags.bits(), Release);
    }

    /// Whatever a core did before it set one of `flags` is visible afterwards.
    #[inline(always)]
    fn clear(&self, flags: Pending) {
        self.0.fetch_and(!flags.bits(), Acquire);
    }
}

impl M {
    #[inline(always)]
    pub fn pending(&self) -> Pending {
        Pending::from_bits_retain(self.pending.0.load(Relaxed))
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub fn has_pending(&self, flags: Pending) -> bool {
        self.pending().intersects(flags)
    }

    /// Sets `requests` on this core. It does not interrupt the core.
    #[inline(always)]
    pub fn request(&self, requests: Pending) {
        self.pending.set(requests - MODES);
    }
}

impl ThisM {
    /// Like [`M::request`] for one flag, without the atomic update if it is set already.
    #[inline(always)]
    pub fn request_locally(&self, request: Pending) {
        if !self.has_pending(request) {
            self.request(request);
        }
    }

    /// Like [`M::request`], and returns what was pending before.
    #[inline(always)]
    pub fn fetch_request(&self, requests: Pending) -> Pending {
        Pending::from_bits_retain(self.pending.0.fetch_or((requests - MODES).bits(), Release))
    }

    /// Clears `requests`. The caller then checks again for what they stand for.
    #[inline(always)]
    pub fn acknowledge(&self, requests: Pending) {
        self.pending.clear(requests - MODES);
    }

    /// Clears `NO_P`, and sets the requests that the core may have missed while it had no P.
    ///
    /// # Safety
    /// The core owns the P that [`last_p`](Self::last_p) gives.
    #[inline]
    pub unsafe fn mark_p_acquired(&self) {
        self.pending.clear(Pending::NO_P);
        self.request(Pending::WOKEN | Pending::PINNED | Pending::URGENT);
    }

    #[inline]
    pub fn mark_p_released(&self) {
        self.pending.set(Pending::NO_P);
    }
}

/// Sets `requests` on every core.
pub fn request_all(requests: Pending) {
    M::all().for_each(|m| m.request(requests));
}

/// Sends every core down the slow paths, which record events, or lets them back on the fast ones.
pub fn set_tracing(on: bool) {
    for m in M::all() {
        match on {
            true => m.pending.set(Pending::TRACE),
            false => m.pending.clear(Pending::TRACE),
        }
    }
}

/// Has every stack packed whenever its goroutine parks, to test that no program can tell.
pub fn pack_at_every_park() {
    (0..MAX_CORES).for_each(|core| M::of(core).pending.set(Pending::PACK_ALWAYS));
}

/// Runs `handler`. The goroutines that it makes ready count as *woken*, and so go first.
#[inline(always)]
pub fn in_handler<R>(guard: &Guard, handler: impl FnOnce() -> R) -> R {
    let pending = &ThisM::get(guard).pending;
    pending.set(Pending::IN_HANDLER);
    let result = handler();
    pending.clear(Pending::IN_HANDLER);
    result
}
