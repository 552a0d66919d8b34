//! Reservations for the sends of a `Select`, whose message is supplied only after the case has been
//! selected. Go has no counterpart: its select evaluates every message first.
//!
//! Selecting such a send gives it a [`Reservation`], so that [`commit`](Channel::commit) never
//! waits: either one unit of the buffer's capacity, or a claimed receiver. While parked it is a
//! *deferred send*: a queued sender whose slot is empty. A receiver that frees capacity reserves it
//! for that sender. A receiver that finds the buffer empty becomes the reservation itself, and
//! waits for the message.
//!
//! An unused reservation is cancelled. Capacity passes to the next sender. A receiver's wait is
//! aborted, and it retries; it cannot just be queued again, because it has missed other wake-ups
//! while it was claimed.

use core::mem;
use core::ptr::NonNull;

use super::channel::{Channel, move_message, slot_of};
use super::state::{Attempt, Side, State};
use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::wait::{Claimed, Stale, WaitOptions, WaitQueue};

/// The slot of a `Select`'s case. `slot` is the first field, so a waiter's slot pointer also leads
/// to the reservation.
#[repr(C)]
pub struct SelectSlot<T> {
    pub slot: Option<T>,
    /// Protected by the lock of the selected case's channel.
    reservation: Reservation,
}

#[derive(Default)]
enum Reservation {
    /// Nothing is reserved. For a selected send, this means that the channel is closed.
    #[default]
    None,
    /// One unit, subtracted from `State::limit`.
    Capacity,
    Receiver(Claimed),
}

impl Reservation {
    /// The buffer has room.
    fn capacity(state: &mut State) -> Self {
        state.limit -= 1;
        Self::Capacity
    }
}

impl<T> SelectSlot<T> {
    pub const EMPTY: Self = Self {
        slot: None,
        reservation: Reservation::None,
    };

    /// # Safety
    /// `select_slot` is alive.
    unsafe fn reservation(select_slot: *mut Self) -> *mut Reservation {
        // SAFETY: the caller's promise.
        unsafe { &raw mut (*select_slot).reservation }
    }
}

impl<T> Channel<T> {
    /// Call this before a deferred send can park on the channel.
    pub fn allow_deferred_sends(&self) {
        self.state.lock(&Guard::enter()).set_used_by_select();
    }

    /// Makes a reservation for a send, if that needs no waiting.
    ///
    /// # Safety
    /// `state` is that of a channel of `T`, locked, and `select_slot` is alive and has no reservation.
    pub unsafe fn reserve(state: &mut State, select_slot: *mut SelectSlot<T>) -> Attempt {
        let receiver = if state.is_closed() {
            Ok(None)
        } else {
            state.peers(Side::Send).claim()
        };
        let reservation = match receiver {
            Err(Stale) => return Attempt::Retry,
            Ok(Some(receiver)) => Reservation::Receiver(receiver),
            Ok(None) if state.is_closed() => Reservation::None,
            Ok(None) if state.len < state.limit => Reservation::capacity(state),
            Ok(None) => return Attempt::WouldBlock,
        };
        // SAFETY: the caller's promise.
        unsafe { SelectSlot::reservation(select_slot).write(reservation) };
        Attempt::Done { peer: None }
    }

    /// Continues a receive whose claimed peer is a deferred send.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt). `deferred` was parked on this channel, and the buffer is
    /// not over its limit.
    pub unsafe fn meet_deferred_send(
        &self,
        state: &mut State,
        slot: &mut Option<T>,
        deferred: Claimed,
    ) -> Attempt {
        // SAFETY: the caller's promise; a deferred send's slot is the first field of a
        // `SelectSlot`.
        unsafe {
            let select_slot = deferred.slot().cast::<SelectSlot<T>>();
            if let Attempt::WouldBlock = self.exchange(state, Side::Receive, slot, None) {
                deferred.set_slot(SelectSlot::reservation(select_slot).cast());
                return Attempt::Deferred(deferred);
            }
            SelectSlot::reservation(select_slot).write(Reservation::capacity(state));
        }
        Attempt::Done {
            peer: Some(deferred),
        }
    }

    /// Sends the message in `slot` using the reservation, unless the channel is closed. If `slot`
    /// is empty, it cancels the reservation.
    ///
    /// # Safety
    /// `select_slot` is that of a send on this channel that has been chosen.
    pub unsafe fn commit(&self, select_slot: *mut SelectSlot<T>, slot: &mut Option<T>) {
        // SAFETY: the caller's promise, and the lock is held. Every peer is from this channel.
        self.change(|state, _| unsafe {
            match mem::take(&mut *SelectSlot::reservation(select_slot)) {
                Reservation::None => Ok(None),
                Reservation::Receiver(receiver) => {
                    match slot {
                        None => receiver.abort(),
                        Some(_) => move_message(slot, slot_of(&receiver)),
                    }
                    Ok(Some(receiver))
                }
                Reservation::Capacity => {
                    state.limit += 1;
                    self.use_capacity(state, slot).inspect_err(|Stale| {
                        SelectSlot::reservation(select_slot).write(Reservation::capacity(state));
                    })
                }
            }
        });
    }

    /// Runs `step` under the lock, until it gets past any stale waiters, and wakes whom it returns.
    fn change(&self, mut step: impl FnMut(&mut State, &Guard) -> Result<Option<Claimed>, Stale>) {
        loop {
            let guard = Guard::enter();
            let outcome = step(&mut self.state.lock(&guard), &guard);
            if let Ok(peer) = outcome {
                return peer.map_or((), |peer| peer.wake(&guard));
            }
        }
    }

    /// Uses a unit of capacity that is no longer reserved: for the message in `slot`, or else for a
    /// parked sender. Returns the goroutine to wake.
    ///
    /// # Safety
    /// `state` is this channel's, locked.
    unsafe fn use_capacity(
        &self,
        state: &mut State,
        slot: &mut Option<T>,
    ) -> Result<Option<Claimed>, Stale> {
        if state.is_closed() {
            return Ok(None);
        }
        // SAFETY: the caller's promise. Every peer is from this channel.
        unsafe {
            if slot.is_some() {
                let receiver = Self::send_to_parked(state, slot)?;
                if receiver.is_none() {
                    self.store(state, slot);
                }
                return Ok(receiver);
            }
            let has_room = state.len < state.limit;
            let sender = if has_room {
                state.queue(Side::Send).claim()?
            } else {
                None
            };
            Ok(sender.inspect(|sender| match slot_of::<T>(sender) {
                None => {
                    let select_slot = sender.slot().cast::<SelectSlot<T>>();
                    SelectSlot::reservation(select_slot).write(Reservation::capacity(state));
                }
                full => self.store(state, full),
            }))
        }
    }

    /// Undoes a receive: `message` is the next to be received, even if that exceeds the capacity.
    pub fn put_back(&self, message: T) {
        let mut slot = Some(message);
        self.change(|state, guard| {
            // SAFETY: it is this channel's state, and the slot stays full until this succeeds.
            let receiver = unsafe { Self::send_to_parked(state, &mut slot) }?;
            if let Some(message) = slot.take() {
                state.set_used_by_select();
                // SAFETY: the lock is held.
                unsafe { &mut *self.buffer.get() }.push_front(message);
                state.len += 1;
            }
            state.receivers_changed(guard);
            Ok(receiver)
        });
    }

    /// Moves the message in `slot` to a parked receiver, if there is one.
    ///
    /// # Safety
    /// `state` is that of a channel of `T`, locked, and `slot` is full.
    unsafe fn send_to_parked(
        state: &mut State,
        slot: &mut Option<T>,
    ) -> Result<Option<Claimed>, Stale> {
        let receiver = state.queue(Side::Receive).claim()?;
        // SAFETY: the caller's promise.
        Ok(receiver.inspect(|receiver| unsafe { move_message(slot, slot_of(receiver)) }))
    }
}

/// Wakes a deferred send with the caller as its reservation, and parks until that is committed or
/// cancelled. Returns whether a message arrived. A handler cannot park, so it aborts the sender's
/// wait instead, and the sender retries.
///
/// # Safety
/// `deferred` is from an [`Attempt::Deferred`] on the channel of `state`, and `slot` is an empty
/// `Option` of that channel's message type.
#[cold]
pub unsafe fn wait_for_deferred_send(
    state: &SpinLock<State>,
    deferred: Claimed,
    slot: *mut (),
) -> bool {
    let mut guard = Guard::enter();
    if guard.is_nested() {
        deferred.abort();
        deferred.wake(&guard);
        return false;
    }
    let locked = state.lock(&guard);
    let reservation = deferred.slot().cast::<Reservation>();
    deferred.wake(&guard);
    let mut own_queue = WaitQueue::new();
    let options = WaitOptions::new(&guard, WaitReason::ChanReceive, None);
    // SAFETY: it parks under the same guard, with no deadline, and has been claimed by then. The woken
    // sender takes the lock before it uses or frees its `SelectSlot`.
    unsafe {
        let enqueued = own_queue.enqueue(&guard, slot, options);
        let me = own_queue.claim().ok().flatten();
        reservation.write(me.map_or(Reservation::None, Reservation::Receiver));
        drop(locked);
        let own_queue = NonNull::from_mut(&mut own_queue);
        enqueued.park(&mut guard, |_| own_queue, || ()) == Ok(slot)
    }
}
