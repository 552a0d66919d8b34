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
#![no_std]
// On any other target the crate is empty, so that a program's own logic can be tested on a host.
#![cfg(target_os = "none")]

extern crate alloc;

mod arch;
mod boot;
pub mod bus;
pub mod chan;
mod console;
pub mod context;
mod cpu;
mod diag;
#[cfg(feature = "net")]
pub mod drivers;
pub mod future;
mod goroutine;
mod heap;
pub mod irq;
mod machine;
#[cfg(feature = "net")]
pub mod net;
pub mod platform;
pub mod runtime;
mod sched;
pub mod sync;
pub mod testing;
pub mod time;
mod timer;
pub mod trace;
mod upcall;
mod vm;
mod wait;

pub use diag::stop::exit;
pub use gobare_macros::{main, test};
pub use goroutine::*;
pub use sched::{Priority, yield_now};

/// What the macros expand to.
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

#[cfg(doctest)]
#[doc = include_str!("../docs/real-time.md")]
struct RealTimeGuide;
