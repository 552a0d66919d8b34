//! Installs the tools that only this repository's tests and benchmarks need.
//!
//! System packages come from `gobare_cli::install`, whose rules apply here too: nothing is done if
//! the tool is present, and `GOBARE_NO_INSTALL=1` prints the command instead of running it.

mod conda;
mod qemu;
mod rust_target;

use std::env;
use std::path::PathBuf;

use anyhow::Result;
pub use conda::conda_forge;
pub use gobare_cli::install::{TARGET, system};
pub use qemu::qemu_10;

/// What `cargo xtask install` can install.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Tool {
    /// Go, for the trace tests and the benchmarks
    Go,
    /// QEMU 10 or later, beside the system's own
    Qemu10,
}

/// Installs `tool` if it is missing, and prints its path.
pub fn execute(tool: Tool) -> Result<()> {
    let path = match tool {
        Tool::Go => go()?,
        Tool::Qemu10 => qemu_10()?,
    };
    println!("{}", path.display());
    Ok(())
}

/// Installs QEMU and the Rust target if they are missing.
pub fn essentials() -> Result<()> {
    gobare_cli::install::qemu()?;
    rust_target::install()
}

/// The path of Go: `GOBARE_GO`, or else conda-forge's, since a system's may predate our traces.
pub fn go() -> Result<PathBuf> {
    match env::var_os("GOBARE_GO") {
        Some(path) => Ok(path.into()),
        None => conda_forge("go-1.26", "bin/go", &["go-nocgo=1.26"]),
    }
}
