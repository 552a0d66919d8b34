//! Waiting on several channels at once.
//!
//! A select locks all its channels, in the order of their addresses, and so sees them at one
//! instant: the choice among ready cases is uniform, and `default` is taken only if none is ready.
//! Otherwise it leaves a contested node on each; the first waker to claim the goroutine completes
//! that one case, and the select takes the other nodes back.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::time::Duration;

use super::channel::{Attempt, Channel, Patience, Side, State};
use super::offer::collect;
pub use super::sender::outcome as send_outcome;
use super::{Receiver, Sender};
use crate::cpu::{Guard, SpinLock};
use crate::sched::m::M;
use crate::sched::wait_queue::{self, Waiter};
use crate::sched::{WaitReason, clock, park};

/// One operation of a select, without its type.
#[derive(Clone)]
pub struct Case<'a> {
    /// The first field of a channel.
    pub(super) state: NonNull<SpinLock<State>>,
    pub(super) slot: *mut (),
    pub(super) attempt: unsafe fn(&Case, &mut State) -> Attempt,
    pub(super) side: Side,
    /// The caller's number for it. The cases get sorted.
    pub(super) index: u32,
    borrows: PhantomData<&'a mut ()>,
}

impl<'a> Case<'a> {
    /// A receive into `slot`, which is emptied first.
    #[inline(always)]
    pub fn recv<T>(index: u32, receiver: &'a Receiver<T>, slot: &'a mut Option<T>) -> Self {
        *slot = None;
        Self::new::<T, false>(index, &receiver.channel, slot)
    }

    /// A send from `slot`, which must be full.
    #[inline(always)]
    pub fn send<T>(index: u32, sender: &'a Sender<T>, slot: &'a mut Option<T>) -> Self {
        assert!(slot.is_some());
        Self::new::<T, true>(index, &sender.channel, slot)
    }

    #[inline(always)]
    pub(super) fn new<T, const SENDS: bool>(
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
            attempt: |case, state| unsafe {
                case.state.cast::<Channel<T>>().as_ref().attempt(
                    state,
                    side(SENDS),
                    &mut *case.slot.cast(),
                )
            },
            side: side(SENDS),
            index,
            borrows: PhantomData,
        }
    }

    #[inline(always)]
    fn lock(&self) -> &'a SpinLock<State> {
        // SAFETY: the case borrows the channel.
        unsafe { self.state.as_ref() }
    }
}

/// The channels of some cases, all locked.
struct Locked<'a, 'b>(&'a [Case<'b>]);

impl<'a, 'b> Locked<'a, 'b> {
    /// `cases` are sorted by channel.
    #[inline(always)]
    fn new(guard: &Guard, cases: &'a [Case<'b>]) -> Self {
        let locked = Self(cases);
        locked.each_lock(|lock| lock.lock_raw(guard));
        locked
    }

    #[inline(always)]
    fn each_lock(&self, mut each: impl FnMut(&SpinLock<State>)) {
        let mut last = None;
        for case in self.0 {
            if last.replace(case.state) != Some(case.state) {
                each(case.lock());
            }
        }
    }

    /// `case` is one of this one's.
    #[inline(always)]
    fn state(&mut self, case: &Case) -> &mut State {
        // SAFETY: its lock is held, and the borrow of `self` keeps this the only reference.
        unsafe { &mut *case.lock().data() }
    }

    /// One of the cases that look ready, each as likely as any other.
    #[inline(always)]
    fn choose(&mut self, guard: &Guard) -> Option<&'a Case<'b>> {
        let (mut chosen, mut ready) = (None, 0);
        for case in self.0 {
            if self.state(case).looks_ready(case.side) {
                ready += 1;
                if ready == 1 || M::current(guard).random_below(ready) == 0 {
                    chosen = Some(case);
                }
            }
        }
        chosen
    }
}

impl Drop for Locked<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` took exactly these.
        self.each_lock(|lock| unsafe { lock.unlock_raw() });
    }
}

/// Completes one of `cases` and returns its index, unless `timeout` passes first.
#[inline(always)]
pub fn select<const N: usize>(mut cases: [Case; N], timeout: Option<Duration>) -> Option<u32> {
    let patience = match timeout {
        None => Patience::Endless,
        Some(Duration::ZERO) => Patience::None,
        Some(timeout) => Patience::Until(clock::after(timeout)),
    };
    complete_one(&mut cases, patience).map(|case| case.index)
}

/// The case that is completed is spent, and must not be offered again.
#[inline(never)]
pub(super) fn complete_one<'a, 'b>(
    cases: &'a mut [Case<'b>],
    patience: Patience,
) -> Option<&'a Case<'b>> {
    cases.sort_unstable_by_key(|case| case.state);
    take_turn(cases, patience).unwrap_or_else(|| persist(cases, patience))
}

#[cold]
fn persist<'a, 'b>(cases: &'a [Case<'b>], patience: Patience) -> Option<&'a Case<'b>> {
    loop {
        if let Some(outcome) = take_turn(cases, patience) {
            return outcome;
        }
    }
}

/// Parks at most once. Returns `None` if the select was turned away, and must begin again.
#[inline(always)]
fn take_turn<'a, 'b>(cases: &'a [Case<'b>], patience: Patience) -> Option<Option<&'a Case<'b>>> {
    let mut guard = Guard::enter();
    let mut locked = Locked::new(&guard, cases);
    while let Some(case) = locked.choose(&guard) {
        // SAFETY: the state is that of the case's channel, locked.
        match unsafe { (case.attempt)(case, locked.state(case)) } {
            Attempt::Done { peer } => {
                drop(locked);
                if let Some(peer) = peer {
                    peer.wake(&guard);
                }
                return Some(Some(case));
            }
            Attempt::Promised(offer) => {
                drop(locked);
                drop(guard);
                // SAFETY: the offer is from the case's channel, and the slot is an empty one.
                return unsafe { collect(case.lock(), offer, case.slot) }.then_some(Some(case));
            }
            Attempt::WouldBlock => {}
        }
    }
    if let Patience::None = patience {
        return Some(None);
    }

    let terms = park::Terms::until(patience.deadline());
    let g = park::prepare_contest(&guard, WaitReason::Select, terms);
    // SAFETY: the nodes are used for this wait only. Each has won or been removed before the return.
    let waiters = unsafe { wait_queue::spare_waiters(&guard, cases.len()) };
    for (position, case) in cases.iter().enumerate() {
        // SAFETY: as above; there is room for a node for each case.
        unsafe {
            waiters
                .add(position)
                .write(Waiter::new(g, case.slot, position as u32 + 1));
            locked
                .state(case)
                .queue(case.side)
                .push(waiters.add(position));
        }
    }
    drop(locked);
    let winner = park::park_contested(&mut guard, terms).map(|number| number as usize - 1);
    for (position, case) in cases.iter().enumerate() {
        if Some(position) != winner {
            // SAFETY: that node was pushed on this queue.
            unsafe {
                case.lock()
                    .lock(&guard)
                    .queue(case.side)
                    .remove(waiters.add(position))
            };
        }
    }
    winner.map_or(Some(None), |position| cases.get(position).map(Some))
}
