//! The barrier.

#![forbid(unsafe_code)]

use core::fmt;

use crate::sched::WaitReason;
use crate::wait::NotifyList;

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
    /// Its value is how many have arrived in this round.
    arrived: NotifyList<usize>,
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
            arrived: NotifyList::new(0),
        }
    }

    /// Parks until the round is complete.
    pub fn wait(&self) -> BarrierWaitResult {
        let mut arrived = self.arrived.lock();
        let is_last = *arrived + 1 >= self.parties;
        if is_last {
            *arrived = 0;
            arrived.notify_all();
        } else {
            *arrived += 1;
            arrived.wait(WaitReason::Barrier, None);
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
