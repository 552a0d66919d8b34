//! The lock of `vm`. It is held only on G0 with interrupts masked, so its holder cannot take a
//! stack fault or be interrupted.

use core::sync::atomic::{AtomicUsize, Ordering};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::arch::on_system_stack;
use crate::cpu::{self, Relax};
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::{AddressSpace, Usage};

static SPACE: SpinMutex<AddressSpace, Relax> = SpinMutex::new(AddressSpace::new());
static WAITERS: AtomicUsize = AtomicUsize::new(0);

/// Runs one step under the lock.
#[inline(always)]
pub fn with_space<R>(step: impl FnOnce(&mut AddressSpace) -> R) -> R {
    // SAFETY: every step is `vm`'s own, which calls nothing above it.
    unsafe { on_system_stack(|| step(&mut SPACE.try_lock().unwrap_or_else(wait_for_space))) }
}

#[cold]
fn wait_for_space() -> SpinMutexGuard<'static, AddressSpace, Relax> {
    WAITERS.fetch_add(1, Ordering::Relaxed);
    let space = SPACE.lock();
    WAITERS.fetch_sub(1, Ordering::Relaxed);
    space
}

/// Lets waiting cores take the lock, between the steps of a long job. The lock is unfair, so the
/// job could otherwise starve them.
pub fn yield_lock() {
    const MAX_SPINS: usize = 200;
    for _ in (0..MAX_SPINS).take_while(|_| WAITERS.get() > 0) {
        cpu::relax();
    }
}

/// Like [`usage`](crate::vm::usage), for a fatal report: it gives up if a stopped core holds the
/// lock.
pub fn try_usage() -> Option<Usage> {
    const ATTEMPTS: usize = 1 << 20;
    let attempt = |_| {
        cpu::relax();
        SPACE.try_lock().map(|space| space.usage())
    };
    // SAFETY: it only spins and reads.
    unsafe { on_system_stack(|| (0..ATTEMPTS).find_map(attempt)) }
}
