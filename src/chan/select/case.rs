//! The cases of a select.

use core::marker::PhantomData;
use core::ptr::NonNull;

use crate::chan::channel::Channel;
use crate::chan::state::{Attempt, Side, State};
use crate::chan::{Receiver, Sender};
use crate::cpu::{Guard, SpinLock};
use crate::sched::{GPtr, Priority};
use crate::wait::Waiter;

/// One operation of a select, with its message type erased: Go's `scase`. It is not `Clone`,
/// because `select!` makes it public, and a send that is attempted after it has completed would
/// read an empty slot.
pub struct Case<'a> {
    /// The first field of a channel.
    pub(in crate::chan) state: NonNull<SpinLock<State>>,
    pub(in crate::chan) slot: *mut (),
    pub(in crate::chan) attempt:
        unsafe fn(NonNull<SpinLock<State>>, &mut State, *mut ()) -> Attempt,
    pub(in crate::chan) side: Side,
    /// The caller's number for the case, which survives sorting.
    pub(in crate::chan) index: u32,
    borrows: PhantomData<&'a mut ()>,
}

impl<'a> Case<'a> {
    /// A receive into `slot`, which is emptied first.
    #[inline(always)]
    pub fn recv<T>(index: u32, receiver: &'a Receiver<T>, slot: &'a mut Option<T>) -> Self {
        *slot = None;
        // SAFETY: the slot is empty, and borrowed for as long as the case lives.
        unsafe { Self::new::<T, false>(index, &receiver.channel, slot) }
    }

    /// A send from `slot`, which must be full.
    #[inline(always)]
    pub fn send<T>(index: u32, sender: &'a Sender<T>, slot: &'a mut Option<T>) -> Self {
        assert!(slot.is_some());
        // SAFETY: the slot is full, and borrowed for as long as the case lives.
        unsafe { Self::new::<T, true>(index, &sender.channel, slot) }
    }

    /// # Safety
    /// Whenever the case is attempted, its `slot` is valid and is what its `attempt` expects: by
    /// default, full for a send and empty for a receive.
    #[inline(always)]
    pub(in crate::chan) unsafe fn new<T, const SENDS: bool>(
        index: u32,
        channel: &'a Channel<T>,
        slot: *mut Option<T>,
    ) -> Self {
        const fn side(sends: bool) -> Side {
            if sends { Side::Send } else { Side::Receive }
        }
        Self {
            state: NonNull::from_ref(channel).cast(),
            slot: slot.cast(),
            // SAFETY: these are the types that were erased, and the caller holds the lock.
            attempt: |channel, state, slot| unsafe {
                let channel = channel.cast::<Channel<T>>().as_ref();
                channel.attempt(state, side(SENDS), &mut *slot.cast())
            },
            side: side(SENDS),
            index,
            borrows: PhantomData,
        }
    }

    /// # Safety
    /// Once either copy has completed, neither is attempted until its slot has been reset.
    #[inline(always)]
    pub(in crate::chan) unsafe fn duplicate(&self) -> Self {
        Self { ..*self }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> &'a SpinLock<State> {
        // SAFETY: the case borrows the channel.
        unsafe { self.state.as_ref() }
    }

    /// Queues `waiter` for the case at `position`.
    ///
    /// # Safety
    /// `state` is that of the case's channel, locked. The running goroutine has begun a claimable wait
    /// at `priority`, in which the waiter wins or is [dequeued](Self::dequeue).
    #[inline(always)]
    pub(super) unsafe fn enqueue(
        &self,
        guard: &Guard,
        state: &mut State,
        waiter: NonNull<Waiter>,
        position: usize,
        priority: Priority,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            waiter.write(Waiter::new(
                GPtr::current(guard),
                self.slot,
                position as u32 + 1,
                priority,
            ));
            state.queue(self.side).insert(waiter, priority, false);
        }
        state.receivers_changed(guard);
    }

    /// # Safety
    /// `waiter` was given to [`enqueue`](Self::enqueue) for this case, or is [`Waiter::unqueued`].
    #[inline(always)]
    pub(super) unsafe fn dequeue(&self, guard: &Guard, waiter: NonNull<Waiter>) {
        let mut state = self.lock().lock(guard);
        // SAFETY: the caller's promise.
        unsafe { state.queue(self.side).remove(waiter) };
        state.receivers_changed(guard);
    }
}
