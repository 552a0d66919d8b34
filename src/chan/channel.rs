//! What a channel's handles share, and the two operations on it.
//!
//! One spin lock covers the buffer and both queues of parked goroutines. Every operation works on a
//! *slot*, an `Option<T>` on its caller's stack: a send empties it and a receive fills it. Whoever
//! completes the operation of a parked goroutine does that for it, so a woken goroutine has nothing
//! left to do. A sender whose slot is unchanged has seen the channel close; such a receiver tries
//! again, because `offer` can also wake it. Since a message is always in exactly one slot or in the
//! buffer, it is delivered or dropped exactly once.

use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::{hint, ptr};

use super::buffer::Buffer;
use super::offer::collect;
use super::state::{Attempt, Patience, Side, State, close};
use super::timer::ChanTimer;
use crate::cpu::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::wait::{Claimed, WaitOptions};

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
    pub timer: Option<ChanTimer>,
}

// SAFETY: the lock covers the buffer, and messages are only ever moved, never shared.
unsafe impl<T: Send> Sync for Channel<T> {}

impl<T> Channel<T> {
    /// A channel that counts one handle on each side.
    pub fn new(capacity: Option<usize>) -> Arc<Self> {
        Self::with(capacity, None)
    }

    /// A timer's channel holds one message, but as in Go it looks like a rendezvous.
    #[inline(always)]
    pub fn with(capacity: Option<usize>, timer: Option<ChanTimer>) -> Arc<Self> {
        let reported = if timer.is_some() { Some(0) } else { capacity };
        Arc::new(Self {
            state: SpinLock::new(State::new(capacity.unwrap_or(usize::MAX))),
            buffer: UnsafeCell::new(Buffer::with_capacity(capacity.unwrap_or(0))),
            senders: AtomicUsize::new(1),
            receivers: AtomicUsize::new(1),
            capacity: reported,
            timer,
        })
    }

    /// Does the operation if that needs no waiting. A sender's `slot` is full, a receiver's empty.
    ///
    /// # Safety
    /// `state` is this channel's, locked.
    #[inline(always)]
    pub unsafe fn attempt(&self, state: &mut State, side: Side, slot: &mut Option<T>) -> Attempt {
        // SAFETY: the caller's promise.
        unsafe {
            if state.is_routine(side) {
                self.attempt_routine(state, side, slot)
            } else {
                self.attempt_with_care(state, side, slot)
            }
        }
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt), and the operation [is routine](State::is_routine).
    #[inline(always)]
    unsafe fn attempt_routine(
        &self,
        state: &mut State,
        side: Side,
        slot: &mut Option<T>,
    ) -> Attempt {
        let peer = state.peers(side).claim();
        // SAFETY: the caller's promise; a routine operation meets no offer.
        unsafe { self.exchange(state, side, slot, peer) }
    }

    /// An operation on a closed channel, or a receive that finds senders parked on an irregular one.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt), and the operation is not routine.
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
            // Taking a message that was put back makes no room for a sender.
            let makes_room = state.len <= state.limit;
            match makes_room
                .then(|| state.queue(Side::Send).claim())
                .flatten()
            {
                Some(sender) if slot_of::<T>(&sender).is_none() => {
                    self.meet_offer(state, slot, sender)
                }
                sender => self.exchange(state, Side::Receive, slot, sender),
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
        // SAFETY: the caller's promise. A sender's slot is full, a receiver's is empty, and the
        // buffer holds `len` messages.
        unsafe {
            let buffer = self.buffer.get();
            match (side, &peer) {
                (Side::Send, Some(receiver)) => hand_over(slot, slot_of(receiver)),
                (Side::Send, None) if state.len < state.limit => self.store(state, slot),
                (Side::Receive, Some(sender)) if state.len == 0 => hand_over(slot_of(sender), slot),
                (Side::Receive, Some(sender)) => {
                    (*buffer).pop(slot);
                    (*buffer).push(slot_of(sender));
                }
                (Side::Receive, None) if state.len > 0 => {
                    (*buffer).pop(slot);
                    state.len -= 1;
                }
                (_, None) => return Attempt::WouldBlock,
            }
        }
        Attempt::Done { peer }
    }

    /// Empties `slot` into the buffer, whatever the limit.
    ///
    /// # Safety
    /// `state` is this channel's, locked, and `slot` is full.
    #[inline(always)]
    pub unsafe fn store(&self, state: &mut State, slot: &mut Option<T>) {
        // SAFETY: the caller's promise.
        unsafe { (*self.buffer.get()).push(slot) };
        state.len += 1;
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

    /// All that is rare: an operation that is not routine, and a receiver woken without a message.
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
    fn take_turn<const ONLY_ROUTINE: bool>(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        patience: Patience,
    ) -> Result<bool, Option<Claimed>> {
        let mut guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        // SAFETY: it was locked just now.
        let attempt = unsafe {
            if !ONLY_ROUTINE {
                self.attempt(&mut state, side, slot)
            } else if state.is_routine(side) {
                self.attempt_routine(&mut state, side, slot)
            } else {
                // Left to the end of the scope, these would make the routine path test twice.
                hint::cold_path();
                drop(state);
                drop(guard);
                return Err(None);
            }
        };
        match attempt {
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
        let options = WaitOptions::until(patience.deadline());
        // SAFETY: it parks under the same guard, and the queue is part of the borrowed channel.
        let woken = unsafe {
            let enqueued = state.queue(side).enqueue(&guard, reason, place, options);
            drop(state);
            enqueued.park(&mut guard, |guard, remove| {
                remove(self.state.lock(guard).queue(side))
            })
        }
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

    /// Closes the channel, and drops what it holds, since nobody is left to receive that.
    pub fn abandon(&self) {
        if let Some(timer) = &self.timer {
            timer.stop();
            return;
        }
        // With no handle left, nobody can tell whether it is closed.
        if self.senders.load(Relaxed) != 0 {
            close(&self.state);
        }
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

/// # Safety
/// `peer` was parked on a channel of `T`, and the reference is not used after its wake.
#[inline(always)]
pub unsafe fn slot_of<'a, T>(peer: &Claimed) -> &'a mut Option<T> {
    // SAFETY: a parked goroutine leaves its slot, an `Option<T>`, to whoever claims it.
    unsafe { &mut *peer.slot().cast() }
}

/// Moves a message with one copy, where `Option::take` makes more of a large one. It does not read
/// `to`, since a receiver's stack may be cold.
///
/// # Safety
/// `from` is full.
#[inline(always)]
pub unsafe fn hand_over<T>(from: &mut Option<T>, to: &mut Option<T>) {
    // SAFETY: the caller's promise, and `from` forgets what `to` now owns.
    unsafe {
        hint::assert_unchecked(from.is_some());
        ptr::copy_nonoverlapping(from, to, 1);
        ptr::write(from, None);
    }
}
