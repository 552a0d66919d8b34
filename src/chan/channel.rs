//! The channel itself, with send and receive: Go's `hchan`, `chansend` and `chanrecv`.
//!
//! One spin lock covers the buffer and both queues of parked goroutines. Every operation works on a
//! *slot* (Go's `sudog.elem`), an `Option<T>` on its caller's stack: a send empties it and a
//! receive fills it. A message is always in exactly one slot or in the buffer, so it is delivered
//! or dropped exactly once.
//!
//! A hand-off goes as in Go:
//!
//! 1. A receiver finds no message in [`transfer_once`](Channel::transfer_once), queues its slot,
//!    and parks.
//! 2. A sender claims that waiter, and [`exchange`](Channel::exchange) copies the message straight
//!    into the receiver's slot.
//! 3. The sender unlocks and wakes the receiver (`goready`), which returns without taking the lock
//!    again.
//!
//! A sender that wakes with its slot still full was woken by a close. A receiver that wakes with
//! its slot still empty retries, because a cancelled [reservation](super::reservation) also wakes
//! it.

use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::hint;
use core::ptr::{self, NonNull};

use super::buffer::Buffer;
use super::reservation::wait_for_deferred_send;
use super::state::{Attempt, Side, State, Timeout, close};
use super::timer::expedite;
use crate::cpu::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::cpu::{Guard, SpinLock};
use crate::sched::{self, G, Priority, WaitReason};
use crate::wait::{Claimed, Left, Stale, WaitOptions};

/// `state` is the first field, so a select can cast to it without knowing `T`.
#[repr(C)]
pub struct Channel<T> {
    pub state: SpinLock<State>,
    /// Protected by the lock of `state`.
    pub buffer: UnsafeCell<Buffer<T>>,
    pub senders: AtomicUsize,
    pub receivers: AtomicUsize,
    /// What `capacity()` returns. The buffer can hold more: a timer's tick, or a message that was
    /// put back.
    pub capacity: Option<usize>,
}

// SAFETY: the lock covers the buffer, and messages are only ever moved, never shared.
unsafe impl<T: Send> Sync for Channel<T> {}

/// The result of [`Channel::transfer_once`].
enum Pass {
    /// The operation completed or found the channel closed, or else it timed out.
    Finished { in_time: bool },
    /// Nothing has been transferred: try again on the slow path.
    Retry,
    /// See [`Attempt::Deferred`].
    Deferred(Claimed),
}

impl<T> Channel<T> {
    /// Go's `makechan`. The counts of senders and receivers start at 1.
    pub fn new(capacity: Option<usize>) -> Arc<Self> {
        Self::with_buffer(capacity, capacity.unwrap_or(0))
    }

    /// Like [`new`](Self::new), with room for `buffered` messages allocated now.
    #[inline(always)]
    pub fn with_buffer(capacity: Option<usize>, buffered: usize) -> Arc<Self> {
        Arc::new(Self {
            state: SpinLock::new(State::new(capacity.unwrap_or(usize::MAX))),
            buffer: UnsafeCell::new(Buffer::with_capacity(buffered)),
            senders: AtomicUsize::new(1),
            receivers: AtomicUsize::new(1),
            capacity,
        })
    }

    /// Completes the operation if it need not wait.
    ///
    /// # Safety
    /// `state` is this channel's, locked. A sender's `slot` is full.
    #[inline(always)]
    pub unsafe fn attempt(&self, state: &mut State, side: Side, slot: &mut Option<T>) -> Attempt {
        // SAFETY: the caller's promise.
        unsafe {
            if state.is_fast_path(side) {
                self.attempt_fast(state, side, slot)
            } else {
                self.attempt_slow(state, side, slot)
            }
        }
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt), and [`State::is_fast_path`] is true.
    #[inline(always)]
    unsafe fn attempt_fast(&self, state: &mut State, side: Side, slot: &mut Option<T>) -> Attempt {
        let Ok(peer) = state.peers(side).claim() else {
            return Attempt::Retry;
        };
        // SAFETY: the caller's promise; on the fast path the peer is never a deferred send.
        unsafe { self.exchange(state, side, slot, peer) }
    }

    /// An operation on a closed or timed channel, or a receive that finds parked senders on a channel that a
    /// `Select` has used.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt), and [`State::is_fast_path`] is false.
    #[cold]
    unsafe fn attempt_slow(&self, state: &mut State, side: Side, slot: &mut Option<T>) -> Attempt {
        // SAFETY: the caller's promise. The peer is from this channel, and its slot is empty only
        // if it is a deferred send.
        unsafe {
            if state.is_timed() && !state.poll_for_newcomer() {
                return Attempt::WouldBlock;
            }
            if state.is_closed() {
                if side == Side::Receive {
                    self.exchange(state, side, slot, None);
                }
                return Attempt::Done { peer: None };
            }
            // Taking a message that was put back makes no room for a sender.
            let makes_room = state.len <= state.limit;
            match if makes_room {
                state.queue(Side::Send).claim()
            } else {
                Ok(None)
            } {
                Ok(Some(sender)) if slot_of::<T>(&sender).is_none() => {
                    self.meet_deferred_send(state, slot, sender)
                }
                Ok(sender) => self.exchange(state, Side::Receive, slot, sender),
                Err(Stale) => Attempt::Retry,
            }
        }
    }

    /// Moves a message between `slot` and the parked `peer` or the buffer. With a peer, this is
    /// Go's `send` and `recv`.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt). `peer` was parked on the other side, and is not a
    /// deferred send.
    #[inline(always)]
    pub unsafe fn exchange(
        &self,
        state: &mut State,
        side: Side,
        slot: &mut Option<T>,
        peer: Option<Claimed>,
    ) -> Attempt {
        // SAFETY: the caller's promise. A sender's slot is full, a receiver's is only written, and
        // the buffer holds `len` messages.
        unsafe {
            let buffer = self.buffer.get();
            match (side, &peer) {
                (Side::Send, Some(receiver)) => move_message(slot, slot_of(receiver)),
                (Side::Send, None) if state.len < state.limit => self.store(state, slot),
                (Side::Receive, Some(sender)) if state.len == 0 => {
                    move_message(slot_of(sender), slot)
                }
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

    /// Moves the message in `slot` to the buffer, ignoring the limit.
    ///
    /// # Safety
    /// `state` is this channel's, locked, and `slot` is full.
    #[inline(always)]
    pub unsafe fn store(&self, state: &mut State, slot: &mut Option<T>) {
        // SAFETY: the caller's promise.
        unsafe { (*self.buffer.get()).push(slot) };
        state.len += 1;
    }

    /// Go's `chansend`. Returns false on a time-out. If it returns true with the message still in
    /// `slot`, the channel is closed.
    ///
    /// # Panics
    /// If `slot` is empty.
    #[inline(always)]
    pub fn send(&self, slot: &mut Option<T>, timeout: Timeout) -> bool {
        assert!(slot.is_some());
        // SAFETY: the slot is full.
        unsafe { self.transfer(WaitReason::ChanSend, Side::Send, slot, timeout) }
    }

    /// Go's `chanrecv`, into an empty `slot` (an old value would be leaked). Returns false on a
    /// time-out. If it returns true with `slot` still empty, the channel is closed and empty. Dumps
    /// and traces show the wait as `reason`.
    #[inline(always)]
    pub fn recv(&self, reason: WaitReason, slot: &mut Option<T>, timeout: Timeout) -> bool {
        // SAFETY: only a send needs anything of its slot.
        unsafe { self.transfer(reason, Side::Receive, slot, timeout) }
    }

    /// Like [`recv`](Self::recv), with the general path inline, for a caller that is usually urgent.
    #[inline(always)]
    pub fn recv_urgent(&self, reason: WaitReason, slot: &mut Option<T>, timeout: Timeout) -> bool {
        // SAFETY: as in `recv`.
        unsafe { self.transfer_general(reason, Side::Receive, slot, timeout) }
    }

    /// The body of `send` and `recv`: the fast path inline, and then the slow path if that did not finish.
    ///
    /// # Safety
    /// A sender's `slot` is full.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        timeout: Timeout,
    ) -> bool {
        // SAFETY: the caller's promise, and an unfinished pass leaves the slot as it was.
        unsafe {
            match self.transfer_once::<true>(reason, side, slot, timeout) {
                Pass::Finished { in_time } => in_time,
                Pass::Retry | Pass::Deferred(_) => self.transfer_slow(reason, side, slot, timeout),
            }
        }
    }

    /// The slow path: a closed or timed channel, deferred sends, stale waiters, a receiver woken without
    /// a message, or a wait by a goroutine that is not [plain](G::is_plain).
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[cold]
    #[inline(never)]
    unsafe fn transfer_slow(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        timeout: Timeout,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.transfer_general(reason, side, slot, timeout) }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    unsafe fn transfer_general(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        timeout: Timeout,
    ) -> bool {
        loop {
            if side == Side::Receive && !matches!(timeout, Timeout::Immediate) {
                expedite(&self.state);
            }
            // SAFETY: the caller's promise, and an unfinished pass leaves the slot as it was.
            let sender = match unsafe { self.transfer_once::<false>(reason, side, slot, timeout) } {
                Pass::Finished { in_time } => return in_time,
                Pass::Retry => continue,
                Pass::Deferred(sender) => sender,
            };
            // SAFETY: the sender is from this channel, and the slot is an empty one of its type.
            if unsafe { wait_for_deferred_send(&self.state, sender, ptr::from_mut(slot).cast()) } {
                return true;
            }
        }
    }

    /// Locks the channel, and either completes the operation and wakes the peer, or queues `slot` and
    /// parks once. With `FAST_ONLY` it leaves every rare case to a retry, and never returns `Deferred`.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    unsafe fn transfer_once<const FAST_ONLY: bool>(
        &self,
        reason: WaitReason,
        side: Side,
        slot: &mut Option<T>,
        timeout: Timeout,
    ) -> Pass {
        let mut guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        // SAFETY: the state was locked just now, and the caller vouches for the slot.
        let attempt = unsafe {
            if !FAST_ONLY {
                self.attempt(&mut state, side, slot)
            } else if state.is_fast_path(side) {
                self.attempt_fast(&mut state, side, slot)
            } else if matches!(timeout, Timeout::Immediate)
                && state.is_timed()
                && !state.poll_clock()
            {
                // As when a loop polls its context.
                Attempt::WouldBlock
            } else {
                // Explicit drops: at the end of the scope they would add a test to the fast path.
                hint::cold_path();
                drop(state);
                drop(guard);
                return Pass::Retry;
            }
        };
        match attempt {
            Attempt::Done { peer } => {
                drop(state);
                if let Some(peer) = peer {
                    peer.wake(&guard);
                }
                return Pass::Finished { in_time: true };
            }
            Attempt::Deferred(sender) => return Pass::Deferred(sender),
            Attempt::WouldBlock if matches!(timeout, Timeout::Immediate) => {
                return Pass::Finished { in_time: false };
            }
            Attempt::WouldBlock => {}
            Attempt::Retry => {
                drop(state);
                drop(guard);
                return Pass::Retry;
            }
        }
        let options = match FAST_ONLY {
            true => (G::current(&guard).is_plain())
                .then(|| WaitOptions::plain(reason, timeout.deadline())),
            false => Some(WaitOptions::new(&guard, reason, timeout.deadline())),
        };
        let Some(options) = options else {
            hint::cold_path();
            drop(state);
            drop(guard);
            return Pass::Retry;
        };
        let lock = &self.state;
        // SAFETY: it parks under the same guard, and the queue is part of the borrowed channel. A wait
        // that no waker ended returns with the lock.
        let woken = unsafe {
            let enqueued = state
                .queue(side)
                .enqueue(&guard, ptr::from_mut(slot).cast(), options);
            if !FAST_ONLY {
                state.receivers_changed(&guard);
            }
            drop(state);
            let relock = |guard: &Guard| {
                lock.lock_raw(guard);
                NonNull::from_mut((*lock.data()).queue(side))
            };
            enqueued
                .park(&mut guard, relock, || lock.unlock_raw())
                .inspect_err(|_| {
                    (*lock.data()).receivers_changed(&guard);
                    lock.unlock_raw();
                })
        };
        drop(guard);
        match woken {
            Ok(_) if side == Side::Receive && slot.is_none() => Pass::Retry,
            Err(Left::Interrupted) => Pass::Retry,
            _ => Pass::Finished {
                in_time: woken.is_ok(),
            },
        }
    }

    /// A send without waiting, for an interrupt that is not [in a handler](sched::in_handler).
    #[inline(always)]
    pub fn send_from_interrupt(&self, guard: &Guard, slot: &mut Option<T>) {
        assert!(slot.is_some());
        let mut state = self.state.lock(guard);
        let attempt = match state.is_fast_path(Side::Send) {
            // SAFETY: the state was locked just now, and the slot is full.
            true => unsafe { self.attempt_fast(&mut state, Side::Send, slot) },
            false => Attempt::Retry,
        };
        drop(state);
        match attempt {
            Attempt::Done { peer: Some(peer) } => sched::ready_woken(guard, peer.into_waiting()),
            Attempt::Done { peer: None } | Attempt::WouldBlock => {}
            // SAFETY: the slot is still full.
            _ => sched::in_handler(guard, || unsafe {
                self.transfer_slow(WaitReason::ChanSend, Side::Send, slot, Timeout::Immediate);
            }),
        }
    }

    pub fn len(&self) -> usize {
        let held = self.state.lock(&Guard::enter()).len;
        held.min(self.capacity.unwrap_or(usize::MAX))
    }

    pub fn is_closed(&self) -> bool {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.is_timed() {
            state.poll_clock();
        }
        state.is_closed()
    }

    /// Called when the last receiver is dropped. Closes the channel and drops the buffered
    /// messages.
    pub fn disconnect_receivers(&self) {
        // Without senders there is nobody to observe the close.
        if self.senders.load(Relaxed) != 0 {
            close(&self.state, Priority::Normal);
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

/// The slot of a parked goroutine.
///
/// # Safety
/// `peer` was parked on a channel of `T`, and the reference is not used after its wake.
#[inline(always)]
pub unsafe fn slot_of<'a, T>(peer: &Claimed) -> &'a mut Option<T> {
    // SAFETY: a parked goroutine leaves its slot, an `Option<T>`, to whoever claims it.
    unsafe { &mut *peer.slot().cast() }
}

/// Go's `sendDirect` and `recvDirect`. It copies once, where `Option::take` copies a large message
/// several times. It does not read `to`, since the receiver's stack may not be in the cache.
///
/// # Safety
/// `from` is full.
#[inline(always)]
pub unsafe fn move_message<T>(from: &mut Option<T>, to: &mut Option<T>) {
    // SAFETY: the caller's promise, and `from` forgets what `to` now owns.
    unsafe {
        hint::assert_unchecked(from.is_some());
        ptr::copy_nonoverlapping(from, to, 1);
        ptr::write(from, None);
    }
}
