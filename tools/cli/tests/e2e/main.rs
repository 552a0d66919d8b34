//! The host tool and whole programs, driven from outside as a user drives them.
//!
//! Guests come from `examples/` and `tests/programs/`. A test that needs a system package asks
//! `gobare_cli::install` for it.

mod harness;
mod probe;
mod runner;
mod trace;
