//! Go's goroutine runtime for bare-metal AArch64.
//!
//! Firmware is an ordinary Cargo binary that depends on this crate. The runtime boots every core
//! and runs goroutines on them, with work stealing, preemption and stacks that grow. `alloc` works
//! with no set-up.
//!
//! ```
//! #![no_std]
//! #![no_main]
//!
//! use gobare::{chan, go, println, select, time::Duration};
//!
//! #[gobare::main]
//! fn main() {
//!     let (tx, rx) = chan::bounded(0);
//!     for id in 0..4 {
//!         let tx = tx.clone();
//!         go(move || tx.send(id * id).unwrap());
//!     }
//!     for _ in 0..4 {
//!         select! {
//!             recv(rx) -> square => println!("{}", square.unwrap()),
//!             default(Duration::from_secs(1)) => println!("timed out"),
//!         }
//!     }
//! }
//! ```
#![cfg_attr(not(test), no_std)]
// A host builds only the hardware-free modules, without the code that calls them.
#![cfg_attr(
    not(target_os = "none"),
    allow(dead_code, unused_imports, unused_macros)
)]

extern crate alloc;

#[cfg(target_os = "none")]
mod arch;
mod boot;
#[cfg(target_os = "none")]
pub mod bus;
#[cfg(any(target_os = "none", all(loom, test)))]
pub mod chan;
#[cfg(target_os = "none")]
mod console;
#[cfg(target_os = "none")]
pub mod context;
mod cpu;
#[cfg(target_os = "none")]
mod diag;
#[cfg(all(target_os = "none", feature = "net"))]
pub mod drivers;
#[cfg(target_os = "none")]
pub mod future;
#[cfg(target_os = "none")]
mod goroutine;
#[cfg(target_os = "none")]
mod heap;
#[cfg(all(loom, test))]
#[path = "heap/drain_state/mod.rs"]
mod heap_drain_state;
#[cfg(target_os = "none")]
pub mod irq;
#[cfg(target_os = "none")]
mod machine;
#[cfg(all(target_os = "none", feature = "net"))]
pub mod net;
#[cfg(target_os = "none")]
pub mod platform;
#[cfg(target_os = "none")]
pub mod runtime;
mod sched;
#[cfg(any(target_os = "none", all(loom, test)))]
pub mod sync;
#[cfg(target_os = "none")]
pub mod testing;
#[cfg(target_os = "none")]
pub mod time;
#[cfg(target_os = "none")]
pub mod trace;
#[cfg(any(target_os = "none", test))]
mod vm;

#[cfg(all(loom, test))]
use sched::hosted::arch;
#[cfg(target_os = "none")]
pub use {
    diag::stop::exit,
    gobare_macros::{main, test},
    goroutine::*,
    sched::{park::yield_now, priority::Priority},
};

/// What the macros expand to.
#[cfg(target_os = "none")]
#[doc(hidden)]
pub mod __private {
    pub use crate::boot::program::{Main, Termination, Test};
    pub use crate::chan::select::{Case, discard_unless, select, send_outcome};
    pub use crate::console::print_arguments as print;
}

/// The manual's programs are tested like the examples here.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/from-go.md"), include_str!("../docs/debugging.md"))]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../docs/firmware.md")]
struct FirmwareGuide;
