//! The scheduler: goroutines (G), the cores that run them (M), and the right to do so (P).
//!
//! | Folder | Job | Go's counterparts |
//! |---|---|---|
//! | [`task`] | A goroutine and its life | `g`, `newproc`, `gopark`, `goready`, `goexit` |
//! | [`queue`] | Where runnable goroutines wait | `runqput`, `runqget`, `globrunqput` |
//! | [`policy`] | Who runs next, and who must give up a core | `findRunnable`'s first half, `preemptone` |
//! | [`idle`] | What a core does without work, and waking it | `schedule`, `stealWork`, `stopm`, `wakep` |
//!
//! The fast path is [`ready`] into run-next, then [`park`], which picks run-next and switches
//! straight to it. Everything rare is behind one test of the core's [`pending`] flags.
//!
//! docs/architecture.md has the state diagram, the execution contexts and the lock order, and
//! follows a spawn, a channel hand-off and a preemption through the code. The list below is all
//! that the other floors see.

mod idle;
mod m;
#[cfg(all(test, loom))]
mod model;
mod p;
mod pending;
mod policy;
mod queue;
mod stats;
mod task;
pub mod trace;

pub use idle::{all_ps_resized, gomaxprocs, reserved_cores, schedule, set_gomaxprocs, start_m};
pub use m::{init_m, random_below};
pub use pending::{in_handler, pack_at_every_park};
pub use policy::blocking::{blocking, blocking_cores};
pub use policy::boost::{lend_to_readers, mutex_released, read_lock_released, update_priority};
pub use policy::pin::{ThreadLock, interrupt_unless_reserved, lock_os_thread, reserve_core};
pub use policy::preempt::{deferred_preemption, interrupt_entry, preempted, yield_now};
pub use policy::tick::{next_tick, set_time_slice, tick_if_due};
pub use policy::timers::{DueTimers, is_timer_next, mark_timers_due, unmark_timers};
pub use queue::local_queue_len;
pub use stats::{CoreStats, ProcStats, SchedStats, sched_stats, sched_stats_in};
pub use task::attrs::Priority;
pub use task::g::G;
pub use task::held::{ReadKey, Slots};
pub use task::local::LocalKey;
pub use task::park::{allow_interrupt, park, park_awake, park_for_peer, prepare_park};
pub use task::ready::{ready, ready_lender, ready_woken};
pub use task::reason::WaitReason;
pub use task::registry;
pub use task::reserve::SpawnOptions;
pub use task::spawn::{RawJoinHandle, or_die, spawn, spawn_unchecked};
pub use task::stacks::set_default_stack_limit;
pub use task::state::{CurrentG, GPtr, Waiting};
