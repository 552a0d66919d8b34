//! Where the runtime records what it does while a trace is on.
//!
//! This sits on the `cpu` floor so that every floor above can record. `trace` supplies the rings
//! and empties them.

mod recorder;
mod ring;
#[cfg(test)]
mod tests;

pub use gobare_trace_format::{Event, Record};
pub use recorder::{
    NESTING_LEVELS, Recorder, is_on, record_heap_size, record_if_on, record_masked, record_with,
    turn_off,
};
pub use ring::{Ring, WhenFull};
