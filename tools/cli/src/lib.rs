//! The host tool of gobare, as a library that the `gobare` binary, xtask and tests share.

pub mod board;
pub mod console;
pub mod elf;
pub mod image;
pub mod install;
pub mod monitor;
pub mod new;
mod output;
pub mod probe;
pub mod process;
pub mod run;
pub mod size;
pub mod symbols;
mod terminal;
pub mod trace;

use std::io;
use std::process::ExitCode;

use anyhow::Result;

/// Runs, packages and inspects gobare firmware.
#[derive(Debug, clap::Parser)]
#[command(name = "gobare", version)]
pub enum Command {
    /// Boot a program or its tests in QEMU (the Cargo runner)
    Run(Box<run::Args>),
    /// Create a firmware project
    New(new::Args),
    /// Show a real board's console, with backtraces resolved and traces saved
    Monitor(monitor::Args),
    /// Write a program as a raw Image, a board's boot files or an SD-card image
    Image(image::Args),
    /// Show what the kernel would find in a device tree
    Probe(probe::Args),
    /// Convert a saved trace for Perfetto or pprof
    Trace(trace::Args),
}

impl Command {
    /// Carries the command out and gives the status for the process.
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::execute(*args),
            Self::Trace(args) => trace::execute(args),
            Self::New(args) => new::execute(args),
            Self::Monitor(args) => monitor::execute(args),
            Self::Image(args) => image::execute(args),
            Self::Probe(args) => probe::execute(args),
        }
    }
}

/// The status for the process, after printing the error if there is one.
pub fn exit_code(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if let Some(interrupted) = error.downcast_ref::<process::Interrupted>() {
            return interrupted.status().into();
        }
        // A reader such as `head` has seen enough: end as quietly as SIGPIPE would.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return (128 + signal_hook::consts::SIGPIPE as u8).into();
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
