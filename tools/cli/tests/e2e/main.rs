//! The host tool and whole programs, driven from outside as a user drives them.
//!
//! Guests come from `examples/` and `tests/programs/`. A test that needs a system package asks
//! `gobare_cli::install` for it.

mod boards;
mod compile_fail;
mod console;
mod debugger;
mod examples;
mod firmware;
mod guest_tests;
mod harness;
mod image;
mod installer;
mod memory;
mod monitor;
mod network;
mod probe;
mod reports;
mod runner;
mod starter;
mod trace;
