//! Waiting on several channels at once.
//!
//! A select locks all its channels, and so sees them at one instant: the choice among ready cases is
//! uniform, and `default` is taken only if none is ready. Otherwise it leaves a contested node on
//! each; the first waker to claim the goroutine completes that one case, and the select takes the
//! other nodes back.
//!
//! Waiting for several locks is safe only in the order of their addresses. But sorting costs as much
//! as all the rest, so a select first just tries them as they come.
//!
//! A release build inlines that first turn into `select!`, where the cases are known and so never
//! reach memory. For that to hold, the turn only walks the cases in order, and never indexes them.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::time::Duration;

use super::channel::Channel;
use super::offer::collect;
use super::scratch;
pub use super::sender::outcome as send_outcome;
use super::state::{Attempt, Patience, Side, State};
use super::{Receiver, Sender};
use crate::cpu::{Guard, SpinLock, clock};
use crate::sched::{WaitReason, random_below};
use crate::wait::{self, WaitOptions, Waiter};

/// One operation of a select, without its type. It is not `Clone`, because `select!` makes it public,
/// and a send that is offered twice would read an empty slot.
pub struct Case<'a> {
    /// The first field of a channel.
    pub(super) state: NonNull<SpinLock<State>>,
    pub(super) slot: *mut (),
    pub(super) attempt: unsafe fn(NonNull<SpinLock<State>>, &mut State, *mut ()) -> Attempt,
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
            attempt: |channel, state, slot| unsafe {
                let channel = channel.cast::<Channel<T>>().as_ref();
                channel.attempt(state, side(SENDS), &mut *slot.cast())
            },
            side: side(SENDS),
            index,
            borrows: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn duplicate(&self) -> Self {
        Self { ..*self }
    }

    #[inline(always)]
    fn lock(&self) -> &'a SpinLock<State> {
        // SAFETY: the case borrows the channel.
        unsafe { self.state.as_ref() }
    }
}

/// The channels of some cases, all locked.
struct Locked<'a, 'b, const SORTED: bool>(&'a [Case<'b>]);

impl<'a, 'b, const SORTED: bool> Locked<'a, 'b, SORTED> {
    /// Unless `cases` are sorted by channel, it fails rather than wait for a lock, which may be one
    /// that it has just taken.
    #[inline(always)]
    fn new(guard: &Guard, cases: &'a [Case<'b>]) -> Option<Self> {
        if SORTED {
            Self::each_lock(cases, |lock| lock.lock_raw(guard));
        } else if let Some(busy) = cases
            .iter()
            .position(|case| !case.lock().try_lock_raw(guard))
        {
            // A loop of fixed length can be unrolled.
            for (position, case) in cases.iter().enumerate() {
                if position < busy {
                    // SAFETY: it was taken just now.
                    unsafe { case.lock().unlock_raw() };
                }
            }
            return None;
        }
        Some(Self(cases))
    }

    #[inline(always)]
    fn each_lock(cases: &[Case], mut each: impl FnMut(&SpinLock<State>)) {
        let mut last = None;
        for case in cases {
            if !SORTED || last.replace(case.state) != Some(case.state) {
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
    fn choose(&mut self, guard: &Guard) -> Option<(usize, Case<'b>)> {
        let (mut chosen, mut ready) = (None, 0);
        for (position, case) in self.0.iter().enumerate() {
            if self.state(case).looks_ready(case.side) {
                ready += 1;
                if ready == 1 || random_below(guard, ready) == 0 {
                    chosen = Some((position, case.duplicate()));
                }
            }
        }
        chosen
    }
}

impl<const SORTED: bool> Drop for Locked<'_, '_, SORTED> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` took exactly these.
        Self::each_lock(self.0, |lock| unsafe { lock.unlock_raw() });
    }
}

/// Completes one of `cases` and returns its index, unless `timeout` passes first. Their indices count
/// up from 0.
#[inline(always)]
pub fn select<const N: usize>(cases: [Case; N], timeout: Option<Duration>) -> Option<u32> {
    let patience = match timeout {
        None => Patience::Endless,
        Some(Duration::ZERO) => Patience::None,
        Some(timeout) => Patience::Until(clock::after(timeout)),
    };
    if !cfg!(debug_assertions)
        && let Some(outcome) = take_turn::<false>(&cases, patience)
    {
        return outcome.map(|position| position as u32);
    }
    // Only this copy needs an address.
    let mut copy = cases.map(|case| case);
    let position = if cfg!(debug_assertions) {
        complete_one(&mut copy, patience)
    } else {
        persist(&mut copy, patience)
    };
    position.map(|position| copy[position].index)
}

/// Drops the message of a case that has lost.
#[inline(always)]
pub fn discard_unless<T>(chosen: bool, slot: &mut Option<T>) {
    if core::mem::needs_drop::<T>() && !chosen {
        *slot = None;
    }
}

/// Returns where in `cases`, which it may reorder, the completed one is. That is spent, and must not
/// be offered again.
#[inline(never)]
pub(super) fn complete_one(cases: &mut [Case], patience: Patience) -> Option<usize> {
    take_turn::<false>(cases, patience).unwrap_or_else(|| persist(cases, patience))
}

#[cold]
#[inline(never)]
fn persist(cases: &mut [Case], patience: Patience) -> Option<usize> {
    cases.sort_unstable_by_key(|case| case.state);
    loop {
        if let Some(outcome) = take_turn::<true>(cases, patience) {
            return outcome;
        }
    }
}

/// Parks at most once. Returns `None` if the select must begin again.
#[inline(always)]
fn take_turn<const SORTED: bool>(cases: &[Case], patience: Patience) -> Option<Option<usize>> {
    let mut guard = Guard::enter();
    let mut locked = Locked::<SORTED>::new(&guard, cases)?;
    while let Some((position, case)) = locked.choose(&guard) {
        // SAFETY: the state is that of the case's channel, locked.
        match unsafe { (case.attempt)(case.state, locked.state(&case), case.slot) } {
            Attempt::Done { peer } => {
                drop(locked);
                if let Some(peer) = peer {
                    peer.wake(&guard);
                }
                return Some(Some(position));
            }
            Attempt::Promised(offer) => {
                drop(locked);
                drop(guard);
                // SAFETY: the offer is from the case's channel, and the slot is an empty one.
                return unsafe { collect(case.lock(), offer, case.slot) }.then_some(Some(position));
            }
            Attempt::WouldBlock => {}
        }
    }
    if let Patience::None = patience {
        return Some(None);
    }

    let options = WaitOptions::until(patience.deadline());
    // SAFETY: it parks below, under the same guard.
    let g = unsafe { wait::prepare_claimable(&guard, WaitReason::Select, options) };
    // SAFETY: the nodes are used for this wait only. Each has won or been removed before the return.
    let waiters = unsafe { scratch::waiters(&guard, cases.len()) };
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
    // SAFETY: the wait was prepared above.
    let winner = unsafe { wait::park_claimable(&mut guard, options) };
    let winner = winner.map(|number| number as usize - 1);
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
    // One that was turned away has the number of no case.
    winner
        .is_none_or(|position| position < cases.len())
        .then_some(winner)
}
