//! `gobare`, the host tool.

use std::process::ExitCode;

use clap::Parser;
use gobare_cli::Command;

fn main() -> ExitCode {
    gobare_cli::exit_code(Command::parse().execute())
}
