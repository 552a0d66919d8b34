//! The barrier.

use core::{fmt, mem, ptr};

use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::sched::wait_queue::WaitQueue;

/// Holds goroutines until a number of them have arrived. It can be used again at once.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{scope, sync::{Barrier, Mutex}};
///
/// # #[gobare::main]
/// # fn main() {
/// let (barrier, arrived) = (Barrier::new(3), Mutex::new(0));
/// scope(|s| {
///     for _ in 0..3 {
///         s.go(|| {
///             *arrived.lock() += 1;
///             barrier.wait();
///             assert_eq!(*arrived.lock(), 3);
///         });
///     }
/// });
/// # }
/// ```
pub struct Barrier {
    parties: usize,
    round: SpinLock<Round>,
}

struct Round {
    arrived: usize,
    waiters: WaitQueue,
}

impl Round {
    const EMPTY: Self = Self {
        arrived: 0,
        waiters: WaitQueue::new(),
    };
}

/// What [`Barrier::wait`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarrierWaitResult(bool);

impl BarrierWaitResult {
    /// True for one goroutine of each round.
    pub fn is_leader(&self) -> bool {
        self.0
    }
}

impl Barrier {
    /// A barrier that lets goroutines through `parties` at a time.
    pub const fn new(parties: usize) -> Self {
        Self {
            parties,
            round: SpinLock::new(Round::EMPTY),
        }
    }

    /// Parks until the round is complete.
    pub fn wait(&self) -> BarrierWaitResult {
        let mut guard = Guard::enter();
        let mut round = self.round.lock(&guard);
        round.arrived += 1;
        if round.arrived >= self.parties {
            let complete = mem::replace(&mut *round, Round::EMPTY);
            drop(round);
            complete.waiters.wake_all(guard);
            return BarrierWaitResult(true);
        }
        let enqueued = round
            .waiters
            .enqueue(&guard, WaitReason::Barrier, ptr::null_mut(), None);
        drop(round);
        enqueued.park(&mut guard, |_, _| ());
        BarrierWaitResult(false)
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Barrier")
            .field("parties", &self.parties)
            .finish_non_exhaustive()
    }
}
