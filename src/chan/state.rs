//! The part of a channel that is independent of the message type. A select sees only this.

#![forbid(unsafe_code)]

use super::timer::Source;
use crate::cpu::{Guard, SpinLock, clock};
use crate::sched::{GPtr, Priority};
use crate::wait::{Claimed, Stale, WaitQueue};

/// The unsafe code in `chan` relies on `len` being the number of messages in the buffer, and on
/// every queued waiter pointing at a slot of the channel's message type.
pub struct State {
    /// `CLOSED`, `USED_BY_SELECT` and `TIMED`. One test of this byte keeps the rare cases off the fast path.
    flags: u8,
    /// The number of buffered messages: Go's `qcount`. Only `put_back` takes it past `limit`.
    pub len: usize,
    /// The capacity (Go's `dataqsiz`), minus what `Select` sends have reserved.
    pub limit: usize,
    /// The parked goroutines, indexed by [`Side`]: Go's `sendq` and `recvq`.
    queues: [WaitQueue; 2],
    /// What takes the place of senders, in the channel of a timer or a context.
    source: Option<Source>,
}

const CLOSED: u8 = 1;
/// It has a source, so the clock can make it ready.
const TIMED: u8 = 2;
/// A `Select` has used the channel, so a parked sender may be a deferred send (see
/// [`reservation`](super::reservation)), and the buffer may be over its limit.
const USED_BY_SELECT: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

/// How long an operation may wait.
#[derive(Clone, Copy)]
pub enum Timeout {
    /// It must not park.
    Immediate,
    /// A deadline, in ticks.
    Until(u64),
    Never,
}

impl Timeout {
    #[inline(always)]
    pub fn until(deadline: u64) -> Self {
        if deadline > clock::now() {
            Self::Until(deadline)
        } else {
            Self::Immediate
        }
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<u64> {
        match self {
            Self::Until(deadline) => Some(deadline),
            Self::Immediate | Self::Never => None,
        }
    }
}

/// The result of trying an operation under the channel's lock.
pub enum Attempt {
    /// It completed, or the channel is closed. The caller wakes `peer` after unlocking.
    Done {
        peer: Option<Claimed>,
    },
    /// A receiver has claimed a deferred send. After unlocking it calls
    /// [`wait_for_deferred_send`](super::reservation::wait_for_deferred_send).
    Deferred(Claimed),
    WouldBlock,
    /// It met a step's worth of stale waiters. The caller lets interrupts in, and tries again.
    Retry,
}

impl State {
    #[inline(always)]
    pub fn new(limit: usize) -> Self {
        Self {
            flags: 0,
            len: 0,
            limit,
            queues: [WaitQueue::new(), WaitQueue::new()],
            source: None,
        }
    }

    #[inline(always)]
    pub fn queue(&mut self, side: Side) -> &mut WaitQueue {
        &mut self.queues[side as usize]
    }

    /// The goroutines parked on the side opposite to `side`.
    #[inline(always)]
    pub fn peers(&mut self, side: Side) -> &mut WaitQueue {
        &mut self.queues[1 - side as usize]
    }

    #[inline(always)]
    fn has_parked(&self, side: Side) -> bool {
        !self.queues[side as usize].is_empty()
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.flags & CLOSED != 0
    }

    pub fn set_closed(&mut self) {
        self.flags |= CLOSED;
    }

    #[inline(always)]
    pub fn is_timed(&self) -> bool {
        self.flags & TIMED != 0
    }

    #[inline(always)]
    pub fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    pub fn set_source(&mut self, source: Source) {
        self.source = Some(source);
        self.flags |= TIMED;
    }

    /// Call this after a receiver has joined its queue, or has left it other than by a send.
    #[inline(always)]
    pub fn receivers_changed(&mut self, guard: &Guard) {
        if self.is_timed() {
            self.update_timer(guard.token());
        }
    }

    /// Call this before parking a deferred send or putting a message back.
    pub fn set_used_by_select(&mut self) {
        self.flags |= USED_BY_SELECT;
    }

    /// Whether an operation on `side` can ignore closing, deferred sends and the clock.
    #[inline(always)]
    pub fn is_fast_path(&self, side: Side) -> bool {
        match side {
            Side::Send => !self.is_closed(),
            Side::Receive if self.flags == 0 => true,
            Side::Receive => {
                core::hint::cold_path();
                !self.is_timed()
                    && !self.has_parked(Side::Send)
                    && (self.len > 0 || !self.is_closed())
            }
        }
    }

    /// Whether an operation on `side` appears ready. It can still fail, if another waker claims the
    /// peer first.
    #[inline(always)]
    pub fn may_be_ready(&mut self, side: Side) -> bool {
        if self.flags & (CLOSED | TIMED) != 0 {
            return !self.is_timed() || self.poll_for_newcomer();
        }
        match side {
            Side::Send => self.len < self.limit || self.has_parked(Side::Receive),
            Side::Receive => self.len > 0 || self.has_parked(Side::Send),
        }
    }

    /// Like [`may_be_ready`](Self::may_be_ready), but no peer counts that is stale or is `me`.
    pub fn is_ready_for(&mut self, side: Side, me: GPtr) -> Result<bool, Stale> {
        let needs_no_peer = match side {
            _ if self.flags & (CLOSED | TIMED) != 0 => return Ok(self.may_be_ready(side)),
            Side::Send => self.len < self.limit,
            Side::Receive => self.len > 0,
        };
        Ok(needs_no_peer || self.peers(side).has_open(me)?)
    }
}

/// Go's `closechan`: makes every later send fail, and wakes the parked goroutines of at least priority
/// `least`. It unlocks between batches, to bound the interrupt latency.
pub fn close(state: &SpinLock<State>, least: Priority) {
    loop {
        let guard = Guard::enter();
        let mut state = state.lock(&guard);
        state.set_closed();
        // Only a select leaves goroutines parked on both sides.
        let [senders, receivers] = &mut state.queues;
        let queue = if senders.highest() > receivers.highest() {
            senders
        } else {
            receivers
        };
        if queue.highest() < Some(least) {
            return;
        }
        queue.wake_batch(&guard, least);
        state.receivers_changed(&guard);
    }
}
