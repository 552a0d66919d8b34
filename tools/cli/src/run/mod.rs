//! `gobare run`: the Cargo runner.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

/// The arguments of `gobare run`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program, as Cargo built it
    pub elf: PathBuf,
}

/// Boots the program.
pub fn execute(args: Args) -> Result<ExitCode> {
    bail!("cannot boot {} yet", args.elf.display())
}
