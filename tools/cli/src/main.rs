//! `gobare`, the host tool.

use std::process::ExitCode;

use clap::Parser;
use gobare_cli::Command;

fn main() -> ExitCode {
    Command::parse().execute().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
