//! What a core does without work, and how it is woken. This folder decides which core owns which P.
//!
//! A core with nothing at hand enters [`schedule()`] on its system stack. It tries to [`steal`], and
//! then [`stop`]s: it releases its P and waits in WFI. [`wake`] starts it again, with a P.
//!
//! The danger is a core that goes idle just as work becomes ready. Each side writes, passes a full
//! barrier, and then reads what the other wrote, so at least one of them notices:
//!
//! - Whoever adds work then calls [`wake_p`]. That does nothing while a core is *spinning* in search
//!   of work, since that core will find it or look again.
//! - Whoever changes the idle state then calls [`recheck_queues`]. So a spinning core that has found
//!   work wakes the next if more is queued, and parallelism grows one core at a time.
//!
//! Waking a core for a goroutine in run-next is usually a waste, since its waker is about to park
//! and run it. So while Ps are busy, one idle core is the [`watcher`], and filling run-next wakes
//! nobody.
//!
//! A free P has an empty queue. A core is woken by giving it a P, so it never wakes to find none.

#[cfg(all(test, loom))]
mod loom_tests;
mod procs;
mod schedule;
mod state;
mod steal;
mod stop;
mod wake;
mod watcher;

pub use procs::{
    acquire_p, all_ps_resized, gomaxprocs, handoff_p, pass_p_to_waiting_core, reserved_cores,
    set_gomaxprocs, try_reserve,
};
#[cfg(all(test, loom))]
pub use schedule::find_runnable;
pub use schedule::{schedule, start_m};
pub use state::{Work, snapshot};
pub use wake::{StartError, recheck_pinned, recheck_queues, start_idle_m, wake_for_pinned, wake_p};
