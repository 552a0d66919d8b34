//! `gobare`, the host tool.
#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::Parser;
use gobare_cli::Command;

fn main() -> ExitCode {
    gobare_cli::exit_code(Command::parse().execute())
}
