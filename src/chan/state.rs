//! The part of a channel that does not depend on the type of its messages, which is all that a select
//! sees of it.

use crate::cpu::{Guard, SpinLock, clock};
use crate::wait::{Claimed, WaitQueue};

pub struct State {
    /// A test of these keeps all that is rare off an operation's path.
    flags: u8,
    /// It passes `limit` only by messages that were put back.
    pub len: usize,
    /// The capacity, less the room that is reserved.
    pub limit: usize,
    /// Who is parked, by [`Side`].
    queues: [WaitQueue; 2],
}

const CLOSED: u8 = 1;
/// A `Select` has used it, so a parked sender may be an offer, and the buffer overfull.
const IRREGULAR: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

/// How long an operation may wait.
#[derive(Clone, Copy)]
pub enum Patience {
    None,
    Until(u64),
    Endless,
}

impl Patience {
    #[inline(always)]
    pub fn until(deadline: u64) -> Self {
        if deadline > clock::now() {
            Self::Until(deadline)
        } else {
            Self::None
        }
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<u64> {
        match self {
            Self::Until(deadline) => Some(deadline),
            Self::None | Self::Endless => None,
        }
    }
}

pub enum Attempt {
    /// It is over, perhaps because the channel is closed. The peer is woken after the unlock.
    Done {
        peer: Option<Claimed>,
    },
    /// A receiver has claimed an offer, and must [`collect`](super::offer::collect) from it after the unlock.
    Promised(Claimed),
    WouldBlock,
}

impl State {
    #[inline(always)]
    pub fn new(limit: usize) -> Self {
        Self {
            flags: 0,
            len: 0,
            limit,
            queues: [WaitQueue::new(), WaitQueue::new()],
        }
    }

    #[inline(always)]
    pub fn queue(&mut self, side: Side) -> &mut WaitQueue {
        &mut self.queues[side as usize]
    }

    /// Those who wait for an operation on `side`.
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

    /// Must come before an offer is parked or a message is put back.
    pub fn make_irregular(&mut self) {
        self.flags |= IRREGULAR;
    }

    /// Whether an operation on `side` goes as it would on an open channel that no `Select` has used.
    #[inline(always)]
    pub fn is_routine(&self, side: Side) -> bool {
        match side {
            Side::Send => !self.is_closed(),
            Side::Receive if self.flags == 0 => true,
            Side::Receive => {
                core::hint::cold_path();
                !self.has_parked(Side::Send) && (self.len > 0 || !self.is_closed())
            }
        }
    }

    /// Whether an attempt is worth making. It can still fail, if another waker gets the peer first.
    #[inline(always)]
    pub fn looks_ready(&self, side: Side) -> bool {
        self.is_closed()
            || match side {
                Side::Send => self.len < self.limit || self.has_parked(Side::Receive),
                Side::Receive => self.len > 0 || self.has_parked(Side::Send),
            }
    }
}

/// Fails every send from now on, and wakes whoever is parked.
pub fn close(state: &SpinLock<State>) {
    loop {
        let guard = Guard::enter();
        let mut state = state.lock(&guard);
        state.flags |= CLOSED;
        let wake = |queue: &mut WaitQueue| !queue.is_empty() && queue.wake_batch(&guard);
        if !state.queues.iter_mut().any(wake) {
            return;
        }
    }
}
