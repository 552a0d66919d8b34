//! Execution traces that `go tool trace` and Perfetto open.
//!
//! `gobare run --trace trace.out` traces a whole run, with no change to the program. The functions
//! here trace a part of one, send the trace elsewhere than the console, or add the program's own
//! tasks, regions and logs to it. docs/tracing.md is the guide.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::trace;
//!
//! # #[gobare::main]
//! # fn main() -> Result<(), trace::Error> {
//! trace::start()?;
//! let request = trace::task("request");
//! let length = request.region("parse", || "GET /".len());
//! request.log("status", if length > 0 { "ok" } else { "empty" });
//! drop(request);
//! trace::stop()
//! # }
//! ```

#![forbid(unsafe_code)]

mod annotate;
mod control;
mod port;
mod reader;
mod session;
mod snapshot;

pub use annotate::{Task, log, region, task};
pub use control::{
    Error, is_enabled, set_buffer_size, start, start_flight_recorder, start_to, stop,
};
pub(crate) use control::{before_exit, emergency_flush, start_at_boot};
pub(crate) use port::use_semihosting;
