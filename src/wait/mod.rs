//! Parking goroutines until something happens: what every blocking primitive is built on.
//!
//! | Item | Job |
//! |---|---|
//! | [`WaitLock`] | The safe interface: a spin lock over some state, with queues of parked goroutines |
//! | [`WaitQueue`] | The queue itself. `chan` uses it directly, since a select waits in several |
//! | [`WakeClaim`] | Decides which of several wakers ends a wait |
//! | [`sleep`] | A wait for a deadline alone |
//! | [`PriorityBoost`] | Priority inheritance |
//! | [`deadlock`] | Whether any wait can still end |

mod boost;
mod claim;
mod deadline;
mod deadlock;
mod lock;
#[cfg(target_os = "none")]
mod parker;
mod queue;
mod storage;

pub use boost::PriorityBoost;
pub use claim::{WaitOptions, WakeClaim, park_claimable, prepare_claimable};
pub use deadline::{sleep, sleep_in_background};
pub use deadlock::{WakeSource, is_deadlocked};
pub use lock::{Locked, WaitLock};
#[cfg(target_os = "none")]
pub use parker::Parker;
pub use queue::{Claimed, WaitQueue, Waiter};
pub use storage::WaitStorage;
