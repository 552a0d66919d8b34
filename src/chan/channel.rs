//! The state that a channel's handles share, and the two operations on it.
//!
//! One spin lock covers the buffer and both queues of parked goroutines. Every operation works on a
//! *slot*, an `Option<T>` on its caller's stack: a send empties it and a receive fills it. Whoever
//! completes the operation of a parked goroutine does that for it, so a woken goroutine has nothing
//! left to do, and a slot that is unchanged means that the channel was closed. Since a message is
//! always in exactly one slot or in the buffer, it is delivered or dropped exactly once.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::ptr;

use super::buffer::Buffer;
use super::clockwork::Clockwork;
use crate::cpu::atomic::AtomicUsize;
use crate::cpu::{Guard, SpinLock};
use crate::sched::wait_queue::{Claimed, Enqueued, WaitQueue};
use crate::sched::{WaitReason, clock};

/// It begins with its `state`, through which a select reaches it without knowing `T`.
#[repr(C)]
pub struct Channel<T> {
    pub state: SpinLock<State>,
    /// Belongs to the lock.
    buffer: UnsafeCell<Buffer<T>>,
    pub senders: AtomicUsize,
    pub receivers: AtomicUsize,
    /// As reported. The buffer can hold more: a timer's tick, or a message that was put back.
    pub capacity: Option<usize>,
    /// What sends on a timer's channel.
    pub clockwork: Option<Box<Clockwork>>,
}

// SAFETY: the lock covers the buffer, and messages are only ever moved, never shared.
unsafe impl<T: Send> Sync for Channel<T> {}

pub struct State {
    closed: bool,
    len: usize,
    limit: usize,
    senders: WaitQueue,
    receivers: WaitQueue,
}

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
    WouldBlock,
}

impl State {
    #[inline(always)]
    pub fn queue(&mut self, side: Side) -> &mut WaitQueue {
        match side {
            Side::Send => &mut self.senders,
            Side::Receive => &mut self.receivers,
        }
    }

    /// Whether an attempt is worth making. It can still fail, if another waker gets the peer first.
    #[inline(always)]
    pub fn looks_ready(&self, side: Side) -> bool {
        self.closed
            || match side {
                Side::Send => self.len < self.limit || !self.receivers.is_empty(),
                Side::Receive => self.len > 0 || !self.senders.is_empty(),
            }
    }
}

impl<T> Channel<T> {
    /// A channel that counts one handle on each side.
    pub fn new(capacity: Option<usize>) -> Arc<Self> {
        Self::with(capacity, None)
    }

    /// A timer's channel holds one message, but as in Go it looks like a rendezvous.
    #[inline(always)]
    pub fn with(capacity: Option<usize>, clockwork: Option<Box<Clockwork>>) -> Arc<Self> {
        let reported = if clockwork.is_some() {
            Some(0)
        } else {
            capacity
        };
        Arc::new(Self {
            state: SpinLock::new(State {
                closed: false,
                len: 0,
                limit: capacity.unwrap_or(usize::MAX),
                senders: WaitQueue::new(),
                receivers: WaitQueue::new(),
            }),
            buffer: UnsafeCell::new(Buffer::with_capacity(capacity.unwrap_or(0))),
            senders: AtomicUsize::new(1),
            receivers: AtomicUsize::new(1),
            capacity: reported,
            clockwork,
        })
    }

    /// Does the operation if that needs no waiting. A sender's `slot` is full, a receiver's empty.
    ///
    /// # Safety
    /// `state` is this channel's, locked.
    #[inline(always)]
    pub unsafe fn attempt(&self, state: &mut State, side: Side, slot: &mut Option<T>) -> Attempt {
        // SAFETY: the caller holds the lock.
        let buffer = unsafe { &mut *self.buffer.get() };
        // SAFETY: a parked goroutine leaves its slot, an `Option<T>`, to whoever claims it.
        let slot_of = |peer: &Claimed| unsafe { &mut *peer.slot().cast::<Option<T>>() };
        // SAFETY: a sender's slot is full until this empties it.
        let empty = |slot: &mut Option<T>| unsafe { slot.take().unwrap_unchecked() };
        // The old value is `None`, and must not be read: a receiver's stack may be cold.
        // SAFETY: it is a valid place.
        let fill = |slot: &mut Option<T>, message| unsafe { ptr::write(slot, message) };

        let peer = match side {
            _ if state.closed => None,
            Side::Send => state.receivers.claim(),
            Side::Receive => state.senders.claim(),
        };
        match (side, &peer) {
            (Side::Send, Some(receiver)) => fill(slot_of(receiver), Some(empty(slot))),
            (Side::Send, None) if !state.closed && state.len < state.limit => {
                buffer.push(empty(slot));
                state.len += 1;
            }
            (Side::Receive, Some(sender)) if state.len == 0 => {
                fill(slot, Some(empty(slot_of(sender))))
            }
            (Side::Receive, Some(sender)) => {
                fill(slot, buffer.pop());
                buffer.push(empty(slot_of(sender)));
            }
            (Side::Receive, None) if state.len > 0 => {
                fill(slot, buffer.pop());
                state.len -= 1;
            }
            (_, None) if state.closed => {}
            (_, None) => return Attempt::WouldBlock,
        }
        Attempt::Done { peer }
    }

    /// Sends from `slot` or receives into it. Returns false if patience ran out.
    #[inline(always)]
    pub fn transfer(&self, side: Side, slot: &mut Option<T>, patience: Patience) -> bool {
        let mut guard = Guard::enter();
        match self.begin(&guard, side, slot, patience) {
            Ok(done) => done,
            Err(enqueued) => enqueued
                .park(&mut guard, |guard, leave| {
                    leave(self.state.lock(guard).queue(side))
                })
                .is_some(),
        }
    }

    #[inline(always)]
    fn begin(
        &self,
        guard: &Guard,
        side: Side,
        slot: &mut Option<T>,
        patience: Patience,
    ) -> Result<bool, Enqueued> {
        let mut state = self.state.lock(guard);
        // SAFETY: it was locked just now.
        if let Attempt::Done { peer } = unsafe { self.attempt(&mut state, side, slot) } {
            drop(state);
            if let Some(peer) = peer {
                peer.wake(guard);
            }
            return Ok(true);
        }
        let reason = match (patience, side) {
            (Patience::None, _) => return Ok(false),
            (_, Side::Send) => WaitReason::ChanSend,
            (_, Side::Receive) => WaitReason::ChanReceive,
        };
        Err(state.queue(side).enqueue(
            guard,
            reason,
            ptr::from_mut(slot).cast(),
            patience.deadline(),
        ))
    }

    pub fn len(&self) -> usize {
        let held = self.state.lock(&Guard::enter()).len;
        held.min(self.capacity.unwrap_or(usize::MAX))
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock(&Guard::enter()).closed
    }

    pub fn is_full(&self) -> bool {
        Some(self.len()) == self.capacity
    }

    /// Closes the channel, and drops what it holds, since nobody is left to receive that.
    pub fn abandon(&self) {
        if let Some(clockwork) = &self.clockwork {
            clockwork.stop();
            return;
        }
        close(&self.state);
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if core::mem::take(&mut state.len) != 0 {
            // SAFETY: the lock is held.
            let messages = unsafe { self.buffer.get().replace(Buffer::with_capacity(0)) };
            drop(state);
            drop(guard);
            drop(messages);
        }
    }
}

/// Fails every send from now on, and wakes whoever is parked.
pub fn close(state: &SpinLock<State>) {
    loop {
        let guard = Guard::enter();
        let mut state = state.lock(&guard);
        state.closed = true;
        if !state.receivers.wake_batch(&guard) && !state.senders.wake_batch(&guard) {
            return;
        }
    }
}
