//! The barrier.

#![forbid(unsafe_code)]

use core::fmt;

use crate::sched::WaitReason;
use crate::wait::WaitLock;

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
    round: WaitLock<Round>,
}

/// A waiter's tag is the number of its round.
struct Round {
    number: usize,
    arrived: usize,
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
            round: WaitLock::new(Round {
                number: 0,
                arrived: 0,
            }),
        }
    }

    /// Parks until the round is complete.
    pub fn wait(&self) -> BarrierWaitResult {
        let mut round = self.round.lock();
        let (number, is_last) = (round.number, round.arrived + 1 >= self.parties);
        if is_last {
            (round.number, round.arrived) = (number + 1, 0);
            round.wake_up_to(number);
        } else {
            round.arrived += 1;
            round.wait(WaitReason::Barrier, number, None);
        }
        BarrierWaitResult(is_last)
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Barrier")
            .field("parties", &self.parties)
            .finish_non_exhaustive()
    }
}
