//! Settings and figures of the runtime itself, like Go's package of that name.

mod services;

use core::sync::atomic::Ordering::Relaxed;

pub use services::{WakeSource, boot_words, run_queue_len};

pub use crate::cpu::critical::without_interrupts;
use crate::cpu::{Guard, core_index};
pub use crate::diag::goroutines::{GoroutineInfo, State, goroutines};
pub use crate::diag::stop::{FatalAction, on_fatal, set_fatal_action};
pub use crate::heap::MemStats;
pub use crate::sched::WaitReason;
pub use crate::sched::blocking::blocking;
use crate::sched::m::M;
pub use crate::sched::p::gomaxprocs;
pub use crate::sched::pin::{ThreadLock, lock_os_thread};
pub use crate::sched::stats::{CoreStats, ProcStats, SchedStats, sched_stats};
use crate::sched::{p, pin, registry, stacks};
use crate::time::{Duration, sleep};

/// The whole command line, from the device tree's `bootargs`.
pub fn boot_args() -> &'static str {
    crate::platform::device_tree().boot_args()
}

/// How many cores are running.
pub fn num_cpu() -> usize {
    M::all().len()
}

/// The core that the caller is on, from 0 to `num_cpu() - 1`. Unless the goroutine is pinned, it may
/// be on another by the time that this returns.
#[inline]
pub fn core_id() -> usize {
    core_index()
}

/// Whether the caller is an interrupt handler.
pub fn in_interrupt() -> bool {
    Guard::enter().core().in_handler.load(Relaxed)
}

/// How many goroutines are alive.
pub fn num_goroutine() -> usize {
    registry::count()
}

/// Lets `count` goroutines run at once, at most one for each core, and returns the old number. It
/// waits until the cores that are now too many have stopped. As in Go, 0 changes nothing.
pub fn set_gomaxprocs(count: usize) -> usize {
    if count == 0 {
        return gomaxprocs();
    }
    let previous = p::resize(&Guard::enter(), count);
    while !p::is_resized(&Guard::enter()) {
        sleep(Duration::from_micros(20));
    }
    previous
}

/// Keeps `core` for the goroutines that are pinned to it with [`Builder::core`](crate::Builder::core).
/// They run outside GOMAXPROCS, and the core takes no other work.
///
/// # Panics
/// If there is no such core, or it is the only one left for other goroutines.
#[track_caller]
pub fn reserve_core(core: usize) {
    assert!(
        core < num_cpu(),
        "cannot reserve core {core}: there are {} cores",
        num_cpu()
    );
    let reserved = pin::reserve(&Guard::enter(), core);
    assert!(
        reserved,
        "cannot reserve core {core}: it is the last one for other goroutines"
    );
    crate::irq::leave_reserved_cores();
}

/// Sets the size past which a stack overflows, for goroutines that have not begun to run, and returns
/// the old one. For `main` itself, use `#[gobare::main(max_stack = ..)]`.
///
/// # Panics
/// If `bytes` is over 1 GiB.
#[track_caller]
pub fn set_max_stack(bytes: usize) -> usize {
    stacks::set_default_limit(bytes)
}

/// Where the memory is.
pub fn mem_stats() -> MemStats {
    crate::heap::stats()
}
