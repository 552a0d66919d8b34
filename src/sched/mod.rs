//! The scheduler: goroutines (G), the cores that run them (M), and the right to do so (P).
//!
//! ```text
//!            ready                pick
//!   New ────────────▶ Runnable ──────────▶ Running ───▶ finished
//!                      ▲    ▲  yield, preempt │ │
//!                      │    └─────────────────┘ │ park
//!                      └──────── Waiting ◀──────┘
//!                       ready
//! ```
//!
//! A runnable goroutine is on exactly one queue, and whoever takes it off may resume it. A waiting
//! one is claimed by exactly one waker, through `wait_queue`. Either can happen before the
//! goroutine has switched away; `arch::switch` makes the resumer wait for that. So once a
//! goroutine has published itself, it writes none of its own fields until it is resumed.
//!
//! The fast path is `ready` into run-next, then `pick` and a direct switch. All that is rare hides
//! behind one `attention` word. A core with nothing at hand goes to its system stack to `search`,
//! and then to `rest`; `idle` holds the protocol that keeps it from sleeping beside waiting work.
//!
//! docs/architecture.md has the execution contexts and the lock order.

pub mod clock;
mod idle;
mod reason;
mod run_queue;
mod timer_queue;

pub use reason::WaitReason;
pub use timer_queue::{Herald, Timer};

#[cfg(target_os = "none")]
pub mod alarm;
#[cfg(target_os = "none")]
pub mod attention;
#[cfg(target_os = "none")]
pub mod blocking;
#[cfg(any(target_os = "none", all(loom, test)))]
pub mod contest;
#[cfg(target_os = "none")]
pub mod g;
#[cfg(target_os = "none")]
pub mod housekeeping;
#[cfg(target_os = "none")]
pub mod inherit;
#[cfg(target_os = "none")]
pub mod interrupt;
#[cfg(target_os = "none")]
pub mod job;
#[cfg(target_os = "none")]
mod lifecycle;
#[cfg(target_os = "none")]
pub mod m;
#[cfg(target_os = "none")]
pub mod observe;
#[cfg(target_os = "none")]
pub mod p;
#[cfg(target_os = "none")]
pub mod park;
#[cfg(target_os = "none")]
mod pick;
#[cfg(target_os = "none")]
pub mod pin;
#[cfg(target_os = "none")]
pub mod preempt;
#[cfg(target_os = "none")]
pub mod priority;
#[cfg(target_os = "none")]
mod ready;
#[cfg(target_os = "none")]
pub mod registry;
#[cfg(target_os = "none")]
pub mod rest;
#[cfg(target_os = "none")]
pub mod search;
#[cfg(target_os = "none")]
mod shared_queue;
#[cfg(target_os = "none")]
pub mod stacks;
#[cfg(target_os = "none")]
pub mod stats;
#[cfg(any(target_os = "none", all(loom, test)))]
pub mod wait_queue;
#[cfg(target_os = "none")]
mod wake;

#[cfg(target_os = "none")]
pub use {g::GPtr, ready::ready};

#[cfg(all(loom, test))]
pub mod hosted;
#[cfg(all(loom, test))]
pub use hosted::*;
