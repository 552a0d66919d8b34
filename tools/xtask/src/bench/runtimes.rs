//! Builds each runtime's benchmark program, and boots it for a row.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gobare_cli::process::{self, CommandExt};

use super::figures::{self, Figures};
use super::linux::Linux;
use super::machine::{self, Clock};
use super::peers;
use super::rows::Row;
use crate::cargo;
use crate::install;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Runtime {
    Gobare,
    Go,
    Tokio,
    May,
    Embassy,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gobare => "gobare",
            Self::Go => "Go",
            Self::Tokio => "Tokio",
            Self::May => "may",
            Self::Embassy => "Embassy",
        })
    }
}

/// A runtime whose program has been built.
pub struct Guest {
    pub runtime: Runtime,
    program: Program,
}

enum Program {
    /// Built and booted by `cargo bench`, as a user's would be.
    Gobare,
    Linux(Linux),
    /// An ELF file that needs no loader but QEMU's.
    Bare(PathBuf),
}

impl Guest {
    pub fn build(runtime: Runtime) -> Result<Self> {
        eprintln!("building the benchmark for {runtime}");
        let program = match runtime {
            Runtime::Gobare => Program::Gobare,
            Runtime::Go => Program::Linux(Linux::with_go("go")?),
            Runtime::Tokio => Program::Linux(Linux::with_rust("peer-tokio")?),
            Runtime::May => Program::Linux(Linux::with_rust("peer-may")?),
            Runtime::Embassy => {
                let cargo = process::cargo();
                Program::Bare(peers::build_rust(
                    cargo,
                    "peer-embassy",
                    install::TARGET,
                    "",
                )?)
            }
        };
        Ok(Self { runtime, program })
    }

    /// Boots it once. The figures hold that of `row`, and any others that the same boot gave.
    pub fn measure(&self, row: &Row, clock: Clock) -> Result<Figures> {
        let only = format!("only={}", row.name);
        let command = match &self.program {
            Program::Gobare => {
                let arguments = format!("bench --quiet {}", row.program);
                cargo(&arguments).arg("--no-run").run()?;
                let mut bench = cargo(&arguments);
                machine::configure_runner(bench.args(["--", "--boot-args", &only]), clock);
                bench
            }
            Program::Linux(linux) => linux.qemu(clock, &only)?,
            Program::Bare(elf) => {
                let mut qemu = machine::qemu(clock)?;
                qemu.arg("-kernel").arg(elf);
                qemu
            }
        };
        let failure = || format!("{} has no figure for {}", self.runtime, row.name);
        let console = machine::console(command).with_context(failure)?;
        let figures = figures::from_console(&console).with_context(failure)?;
        ensure!(figures.contains_key(row.name), "{}\n{console}", failure());
        Ok(figures)
    }
}
