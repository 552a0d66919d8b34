//! Settings and statistics of the runtime itself, like Go's package of that name.

#![forbid(unsafe_code)]

pub use crate::cpu::critical::without_interrupts;
use crate::cpu::{Guard, core_index, num_online};
pub use crate::diag::dump::dump_goroutines;
pub use crate::diag::goroutines::{GoroutineInfo, State, goroutines};
pub use crate::diag::stop::{FatalAction, on_fatal, set_fatal_action};
pub use crate::heap::MemStats;
use crate::sched::{self, CurrentG, Priority, registry};
pub use crate::sched::{
    CoreStats, ProcStats, SchedStats, ThreadLock, WaitReason, blocking, gomaxprocs, lock_os_thread,
    sched_stats,
};
use crate::time::{Duration, sleep};
pub use crate::wait::WakeSource;

/// The whole command line, from the device tree's `bootargs`.
pub fn boot_args() -> &'static str {
    crate::platform::device_tree().boot_args()
}

/// The words of [`boot_args`], split as the runtime splits them: at white space,
/// and at a byte-order mark that an editor may have added. Quotes have no special meaning.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// // As with the runtime's own arguments, the last one wins.
/// let baud = gobare::runtime::boot_words().rev().find_map(|word| word.strip_prefix("baud="));
/// gobare::println!("{} baud", baud.unwrap_or("115200"));
/// # }
/// ```
pub fn boot_words() -> impl DoubleEndedIterator<Item = &'static str> {
    crate::machine::boot_words(boot_args()).filter(|word| !word.is_empty())
}

/// How many cores are running.
pub fn num_cpu() -> usize {
    num_online()
}

/// The core that the caller is on, from 0 to `num_cpu() - 1`. Unless the goroutine is pinned, it may
/// be on another by the time that this returns.
#[inline]
pub fn core_id() -> usize {
    core_index()
}

/// Whether the caller is an interrupt handler.
pub fn in_interrupt() -> bool {
    Guard::enter().in_interrupt()
}

/// The calling goroutine's priority: the one that it was given, or a higher one that it has
/// inherited from a lock's waiter. Being demoted for a long run does not change it, since that ends
/// when the goroutine parks.
///
/// A service asks this to do a caller's work at the caller's priority. It takes a few instructions.
/// In an interrupt handler the answer means nothing.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{Builder, Priority, runtime};
///
/// # #[gobare::main]
/// # fn main() {
/// let high = Builder::new().priority(Priority::High).go(runtime::priority).unwrap();
/// assert_eq!((high.join(), runtime::priority()), (Priority::High, Priority::Normal));
/// # }
/// ```
#[inline]
pub fn priority() -> Priority {
    CurrentG::get().with(|g| g.attrs.wait_priority())
}

/// How many goroutines are alive.
pub fn num_goroutine() -> usize {
    registry::count()
}

/// How many goroutines are in the local run queue of this core's P, not counting run-next. It is 0
/// on a core without a P.
///
/// Unlike [`sched_stats`] it takes no lock and does not allocate, so a producer
/// can ask before each batch of wake-ups. Interrupt handlers may call it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// for _ in 0..1000 {
///     if gobare::runtime::run_queue_len() >= 64 {
///         gobare::yield_now();
///     }
///     gobare::go(|| ());
/// }
/// # }
/// ```
#[inline]
pub fn run_queue_len() -> usize {
    sched::local_queue_len(&Guard::enter())
}

/// Lets `count` goroutines run at once, at most one for each core, and returns the old number. It
/// waits until the surplus cores have stopped. As in Go, 0 changes nothing.
pub fn set_gomaxprocs(count: usize) -> usize {
    if count == 0 {
        return gomaxprocs();
    }
    let previous = sched::set_gomaxprocs(&Guard::enter(), count);
    while !sched::all_ps_resized(&Guard::enter()) {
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
    let reserved = sched::reserve_core(&Guard::enter(), core);
    assert!(
        reserved,
        "cannot reserve core {core}: it is the last one for other goroutines"
    );
    crate::irq::migrate_from_reserved_cores();
}

/// Sets the size past which a stack overflows, for goroutines that have not begun to run, and returns
/// the old one. For `main` itself, use `#[gobare::main(max_stack = ..)]`.
///
/// # Panics
/// If `bytes` is over 1 GiB.
#[track_caller]
pub fn set_max_stack(bytes: usize) -> usize {
    sched::set_default_stack_limit(bytes)
}

/// Memory statistics, like Go's `runtime.ReadMemStats`.
pub fn mem_stats() -> MemStats {
    crate::heap::stats()
}
