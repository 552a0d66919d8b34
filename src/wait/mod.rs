//! Parking goroutines until something happens: what every blocking primitive is built on.
//!
//! | Item | Job |
//! |---|---|
//! | [`WaitLock`] | The safe interface: a spin lock over some state, with queues of parked goroutines |
//! | [`NotifyList`] | One whose waiters can all be woken, while others go on arriving |
//! | [`WaitQueue`] | The queue itself. `chan` uses it directly, since a select waits in several |
//! | [`Wait`] | A wait that any of several wakers may end |
//! | [`sleep`] | A wait for a deadline alone |
//! | [`Boost`] | Priority inheritance |
//! | [`deadlock`] | Whether any wait can still end |

mod boost;
mod claim;
mod deadline;
mod deadlock;
mod enqueued;
mod lock;
mod notify_list;
#[cfg(target_os = "none")]
mod parker;
mod queue;
mod storage;

pub use boost::Boost;
pub use claim::{Outcome, Wait, WaitOptions, WakeClaim};
pub use deadline::{expire, sleep, sleep_in_background};
pub use deadlock::{WakeSource, is_deadlocked};
pub use enqueued::Left;
pub use lock::{Locked, WaitLock};
pub use notify_list::NotifyList;
#[cfg(target_os = "none")]
pub use parker::Parker;
pub use queue::{Claimed, Stale, WaitQueue, Waiter};
pub use storage::WaitStorage;
