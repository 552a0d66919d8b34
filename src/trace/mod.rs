//! Execution traces.

#[doc(hidden)]
pub mod wire;
