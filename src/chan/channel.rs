//! The state that a channel's handles share, and the two operations on it.
//!
//! One spin lock covers the buffer and both queues of parked goroutines. Every operation works on a
//! *slot*, an `Option<T>` on its caller's stack: a send empties it and a receive fills it. Whoever
//! completes the operation of a parked goroutine does that for it, so a woken goroutine has nothing
//! left to do. A sender whose slot is unchanged has seen the channel close; such a receiver tries
//! again, because `offer` can also wake it. Since a message is always in exactly one slot or in the
//! buffer, it is delivered or dropped exactly once.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::ptr;

use super::buffer::Buffer;
use super::clockwork::Clockwork;
use super::offer::collect;
use crate::cpu::atomic::AtomicUsize;
use crate::cpu::{Guard, SpinLock};
use crate::sched::wait_queue::{Claimed, WaitQueue};
use crate::sched::{WaitReason, clock};

/// It begins with its `state`, through which a select reaches it without knowing `T`.
#[repr(C)]
pub struct Channel<T> {
    pub state: SpinLock<State>,
    /// Belongs to the lock.
    pub buffer: UnsafeCell<Buffer<T>>,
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
    pub mode: Mode,
    pub len: usize,
    /// The capacity, less the room that is reserved.
    pub limit: usize,
    senders: WaitQueue,
    receivers: WaitQueue,
}

/// One test of this keeps all that is rare off an operation's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Ordinary,
    /// A `Select` has had a send on it, so some of its parked senders may be offers.
    WithOffers,
    Closed,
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
    /// A receiver has claimed an offer, and must [`collect`] from it after the unlock.
    Promised(Claimed),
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

    /// Those who wait for an operation on `side`.
    #[inline(always)]
    pub fn peers(&mut self, side: Side) -> &mut WaitQueue {
        match side {
            Side::Send => &mut self.receivers,
            Side::Receive => &mut self.senders,
        }
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.mode == Mode::Closed
    }

    /// Whether an attempt is worth making. It can still fail, if another waker gets the peer first.
    #[inline(always)]
    pub fn looks_ready(&self, side: Side) -> bool {
        self.is_closed()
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
                mode: Mode::Ordinary,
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
        // SAFETY: the caller's promise. An ordinary channel has no offers.
        unsafe {
            if state.mode != Mode::Ordinary {
                return self.attempt_with_care(state, side, slot);
            }
            let peer = state.peers(side).claim();
            self.exchange(state, side, slot, peer)
        }
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt).
    #[cold]
    unsafe fn attempt_with_care(
        &self,
        state: &mut State,
        side: Side,
        slot: &mut Option<T>,
    ) -> Attempt {
        // SAFETY: the caller's promise. The peer is from this channel, and only an offer's is empty.
        unsafe {
            if state.is_closed() {
                if side == Side::Receive {
                    self.exchange(state, side, slot, None);
                }
                return Attempt::Done { peer: None };
            }
            match state.peers(side).claim() {
                Some(sender) if side == Side::Receive && slot_of::<T>(&sender).is_none() => {
                    self.meet_offer(state, slot, sender)
                }
                peer => self.exchange(state, side, slot, peer),
            }
        }
    }

    /// Moves the messages of an operation on an open channel.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt). `peer` was parked on the other side, and is not an offer.
    #[inline(always)]
    pub unsafe fn exchange(
        &self,
        state: &mut State,
        side: Side,
        slot: &mut Option<T>,
        peer: Option<Claimed>,
    ) -> Attempt {
        // SAFETY: the caller holds the lock.
        let buffer = unsafe { &mut *self.buffer.get() };
        // SAFETY: the caller's promise.
        let slot_of = |peer: &Claimed| unsafe { slot_of::<T>(peer) };
        // SAFETY: a sender's slot is full until this empties it.
        let empty = |slot: &mut Option<T>| unsafe { slot.take().unwrap_unchecked() };
        // The old value is `None`, and must not be read: a receiver's stack may be cold.
        // SAFETY: it is a valid place.
        let fill = |slot: &mut Option<T>, message| unsafe { ptr::write(slot, message) };

        match (side, &peer) {
            (Side::Send, Some(receiver)) => fill(slot_of(receiver), Some(empty(slot))),
            (Side::Send, None) if state.len < state.limit => {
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
            (_, None) => return Attempt::WouldBlock,
        }
        Attempt::Done { peer }
    }

    /// Sends from `slot` or receives into it. Returns false if patience ran out.
    #[inline(always)]
    pub fn transfer(&self, side: Side, slot: &mut Option<T>, patience: Patience) -> bool {
        let reason = match side {
            Side::Send => WaitReason::ChanSend,
            Side::Receive => WaitReason::ChanReceive,
        };
        self.transfer_as(reason, side, slot, patience)
    }

    #[inline(always)]
    pub fn transfer_as(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        patience: Patience,
    ) -> bool {
        self.take_turn::<true>(reason, side, slot, patience)
            .unwrap_or_else(|_| self.persist(reason, side, slot, patience))
    }

    /// All that is rare: a channel that is not ordinary, and a receiver woken without a message.
    #[cold]
    #[inline(never)]
    fn persist(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        patience: Patience,
    ) -> bool {
        loop {
            let offer = match self.take_turn::<false>(reason, side, slot, patience) {
                Ok(done) => return done,
                Err(offer) => offer,
            };
            let slot = ptr::from_mut(slot).cast();
            // SAFETY: the offer is from this channel, and the slot is an empty one of its type.
            if offer.is_some_and(|offer| unsafe { collect(&self.state, offer, slot) }) {
                return true;
            }
        }
    }

    /// Parks at most once. It fails if the operation is unfinished, with any offer that it has met.
    #[inline(always)]
    fn take_turn<const ONLY_ORDINARY: bool>(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        patience: Patience,
    ) -> Result<bool, Option<Claimed>> {
        let mut guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if ONLY_ORDINARY && state.mode != Mode::Ordinary {
            core::hint::cold_path();
            return Err(None);
        }
        // SAFETY: it was locked just now.
        match unsafe { self.attempt(&mut state, side, slot) } {
            Attempt::Done { peer } => {
                drop(state);
                if let Some(peer) = peer {
                    peer.wake(&guard);
                }
                return Ok(true);
            }
            Attempt::Promised(offer) => return Err(Some(offer)),
            Attempt::WouldBlock if matches!(patience, Patience::None) => return Ok(false),
            Attempt::WouldBlock => {}
        }
        let place = ptr::from_mut(slot).cast();
        let enqueued = state
            .queue(side)
            .enqueue(&guard, reason, place, patience.deadline());
        drop(state);
        let woken = enqueued
            .park(&mut guard, |guard, leave| {
                leave(self.state.lock(guard).queue(side))
            })
            .is_some();
        drop(guard);
        if woken && side == Side::Receive && slot.is_none() {
            Err(None)
        } else {
            Ok(woken)
        }
    }

    pub fn len(&self) -> usize {
        let held = self.state.lock(&Guard::enter()).len;
        held.min(self.capacity.unwrap_or(usize::MAX))
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock(&Guard::enter()).is_closed()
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
        state.mode = Mode::Closed;
        if !state.receivers.wake_batch(&guard) && !state.senders.wake_batch(&guard) {
            return;
        }
    }
}

/// # Safety
/// `peer` was parked on a channel of `T`, and the reference is not used after its wake.
#[inline(always)]
pub unsafe fn slot_of<'a, T>(peer: &Claimed) -> &'a mut Option<T> {
    // SAFETY: a parked goroutine leaves its slot, an `Option<T>`, to whoever claims it.
    unsafe { &mut *peer.slot().cast() }
}
