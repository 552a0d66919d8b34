//! Locks and the like, with the names and behaviour of `parking_lot`. They park the goroutine rather
//! than spin, and are never poisoned.

mod barrier;
mod condvar;
mod mutex;
mod notify;
mod once;
mod rw_lock;
mod semaphore;
pub(crate) mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use mutex::{MappedMutexGuard, Mutex, MutexGuard, RawMutex};
pub use notify::Notify;
pub use once::{LazyLock, Once, OnceLock};
pub use rw_lock::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, RawRwLock, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard, RwLockWriteGuard,
};
pub use semaphore::{Semaphore, SemaphorePermit};
pub use wait_group::WaitGroup;

#[cfg(all(loom, test))]
mod loom_tests;
