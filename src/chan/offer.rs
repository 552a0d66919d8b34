//! Sends whose message comes only after they have been chosen, as those of a `Select` do.
//!
//! The choice gives such a send a [`Grant`], with which it cannot fail to go through at once: room
//! in the buffer, or a claimed receiver. When parked it is an *offer*, a sender whose slot is empty.
//! A receiver that makes room grants it that. One that needs its message grants it itself, and waits.
//!
//! A grant that is not used goes back: the room to the next sender, and the receiver is turned away
//! to try again. It cannot simply rejoin the queue, as its claim has made it miss other wakes.

use core::mem;

use super::channel::{Channel, hand_over, slot_of};
use super::state::{Attempt, Side, State};
use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::wait::{Claimed, WaitOptions, WaitQueue};

/// The slot of a `Select`'s case, with what an offer needs behind it.
#[repr(C)]
pub struct Berth<T> {
    pub slot: Option<T>,
    /// Belongs to the lock of the channel whose case was chosen.
    grant: Grant,
}

#[derive(Default)]
enum Grant {
    /// The channel is closed.
    #[default]
    Nothing,
    Room,
    Receiver(Claimed),
}

impl<T> Berth<T> {
    pub const EMPTY: Self = Self {
        slot: None,
        grant: Grant::Nothing,
    };

    /// # Safety
    /// `berth` is alive.
    unsafe fn grant(berth: *mut Self) -> *mut Grant {
        // SAFETY: the caller's promise.
        unsafe { &raw mut (*berth).grant }
    }
}

impl<T> Channel<T> {
    pub fn expect_offers(&self) {
        self.state.lock(&Guard::enter()).make_irregular();
    }

    /// Gets a send its grant, if that needs no waiting.
    ///
    /// # Safety
    /// `state` is that of a channel of `T`, locked, and `berth` is alive and has no grant.
    pub unsafe fn reserve(state: &mut State, berth: *mut Berth<T>) -> Attempt {
        let grant = if state.is_closed() {
            Grant::Nothing
        } else if let Some(receiver) = state.peers(Side::Send).claim() {
            Grant::Receiver(receiver)
        } else if state.len < state.limit {
            state.limit -= 1;
            Grant::Room
        } else {
            return Attempt::WouldBlock;
        };
        // SAFETY: the caller's promise.
        unsafe { Berth::grant(berth).write(grant) };
        Attempt::Done { peer: None }
    }

    /// Goes on with a receive whose peer has turned out to be an offer.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt), `offer` is one of this channel's, and the buffer is not
    /// overfull.
    pub unsafe fn meet_offer(
        &self,
        state: &mut State,
        slot: &mut Option<T>,
        offer: Claimed,
    ) -> Attempt {
        // SAFETY: the caller's promise; an offer's slot begins its berth.
        unsafe {
            let berth = offer.slot().cast::<Berth<T>>();
            if let Attempt::WouldBlock = self.exchange(state, Side::Receive, slot, None) {
                offer.set_slot(Berth::grant(berth).cast());
                return Attempt::Promised(offer);
            }
            // The receive has made room, so this cannot fail.
            Self::reserve(state, berth);
        }
        Attempt::Done { peer: Some(offer) }
    }

    /// Uses the grant in `berth` to empty `slot`, unless the channel is closed. If `slot` is empty
    /// already, it gives the grant back.
    ///
    /// # Safety
    /// `berth` is that of a send on this channel that has been chosen.
    pub unsafe fn redeem(&self, berth: *mut Berth<T>, slot: &mut Option<T>) {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        // SAFETY: the caller's promise, and the lock is held. Every peer is from this channel.
        let peer = unsafe {
            match mem::take(&mut *Berth::grant(berth)) {
                Grant::Nothing => None,
                Grant::Receiver(receiver) => {
                    match slot {
                        None => receiver.abort(),
                        Some(_) => hand_over(slot, slot_of(&receiver)),
                    }
                    Some(receiver)
                }
                Grant::Room => {
                    state.limit += 1;
                    self.use_room(&mut state, slot)
                }
            }
        };
        drop(state);
        if let Some(peer) = peer {
            peer.wake(&guard);
        }
    }

    /// Fills the room that has come back from `slot`, or else from a parked sender.
    ///
    /// # Safety
    /// `state` is this channel's, locked.
    unsafe fn use_room(&self, state: &mut State, slot: &mut Option<T>) -> Option<Claimed> {
        if state.is_closed() {
            return None;
        }
        // SAFETY: the caller's promise. Every peer is from this channel.
        unsafe {
            if slot.is_some() {
                let receiver = Self::give_to_parked(state, slot);
                if receiver.is_none() {
                    self.store(state, slot);
                }
                return receiver;
            }
            let sender = (state.len < state.limit).then(|| state.queue(Side::Send).claim())??;
            match slot_of::<T>(&sender) {
                None => _ = Self::reserve(state, sender.slot().cast()),
                full => self.store(state, full),
            }
            Some(sender)
        }
    }

    /// Makes a message that was received the next to be received, even if there is no room for it.
    pub fn put_back(&self, message: T) {
        let mut slot = Some(message);
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        // SAFETY: it is this channel's state, and the slot is full.
        let receiver = unsafe { Self::give_to_parked(&mut state, &mut slot) };
        if let Some(message) = slot {
            state.make_irregular();
            // SAFETY: the lock is held.
            unsafe { &mut *self.buffer.get() }.push_front(message);
            state.len += 1;
        }
        drop(state);
        if let Some(receiver) = receiver {
            receiver.wake(&guard);
        }
    }

    /// Empties `slot` into that of a parked receiver, if there is one.
    ///
    /// # Safety
    /// `state` is that of a channel of `T`, locked, and `slot` is full.
    unsafe fn give_to_parked(state: &mut State, slot: &mut Option<T>) -> Option<Claimed> {
        let receiver = state.queue(Side::Receive).claim()?;
        // SAFETY: the caller's promise.
        unsafe { hand_over(slot, slot_of(&receiver)) };
        Some(receiver)
    }
}

/// Waits for the message of an offer, and tells whether it came. A handler cannot wait, so it only
/// gets the offer out of its way.
///
/// # Safety
/// `offer` was [promised](Attempt::Promised) by the channel of `state`, and `slot` is an empty
/// `Option` of that channel's type.
#[cold]
pub unsafe fn collect(state: &SpinLock<State>, offer: Claimed, slot: *mut ()) -> bool {
    let mut guard = Guard::enter();
    if guard.is_nested() {
        offer.abort();
        offer.wake(&guard);
        return false;
    }
    let locked = state.lock(&guard);
    let grant = offer.slot().cast::<Grant>();
    offer.wake(&guard);
    let mut alone = WaitQueue::new();
    let options = WaitOptions::until(None);
    // SAFETY: it parks under the same guard, with no deadline. The woken sender takes the lock before
    // it touches its berth or lets go of it.
    unsafe {
        let enqueued = alone.enqueue(&guard, WaitReason::ChanReceive, slot, options);
        grant.write(alone.claim().map_or(Grant::Nothing, Grant::Receiver));
        drop(locked);
        enqueued.park(&mut guard, |_, _| ()) == Some(slot)
    }
}
