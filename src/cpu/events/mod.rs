//! Where the runtime records what it does while a trace is on.
//!
//! This sits on the `cpu` floor so that every floor above can record. `trace` supplies the rings
//! and empties them.

#[cfg(target_os = "none")]
mod recorder;
mod ring;
#[cfg(test)]
mod tests;

pub use gobare_trace_format::{Event, Record};
#[cfg(target_os = "none")]
pub use recorder::{
    LANES, Recorder, is_on, record, record_heap_size, record_masked, record_with, turn_off,
};
pub use ring::{Ring, WhenFull};

/// On a host, `vm` is tested without a trace.
#[cfg(not(target_os = "none"))]
pub fn record_masked(_: Event) {}
