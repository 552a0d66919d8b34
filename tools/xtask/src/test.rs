//! `cargo xtask test`: every kind of test, in parts that can be run alone.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use gobare_cli::process::CommandExt;

use crate::cargo;

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Name filters and options for the test harnesses
    #[arg(last = true)]
    harness: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Unit and property tests of the kernel's algorithms and of the host tools
    Host,
    /// Model checks of the lock-free protocols
    Loom,
}

impl Part {
    /// Each command ends in the harness's arguments, so more can follow.
    fn commands(self) -> Vec<Command> {
        match self {
            Self::Host => vec![cargo(
                "test --workspace --lib --bins --target host-tuple --",
            )],
            Self::Loom => {
                let mut loom = cargo("test --package gobare --lib --target host-tuple -- loom");
                loom.env("RUSTFLAGS", "--cfg loom");
                vec![loom]
            }
        }
    }
}

pub fn execute(args: Args) -> Result<()> {
    let parts = match args.parts.as_slice() {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    let mut summary = String::new();
    let mut failed = Vec::new();
    for part in parts {
        let (started, failed_before) = (Instant::now(), failed.len());
        let name = format!("{part:?}").to_lowercase();
        for mut command in part.commands() {
            eprintln!("== {name}: {}", command.args(&args.harness).shown());
            failed.extend(command.run().err().map(|error| error.to_string()));
        }
        let passed = failed.len() == failed_before;
        let verdict = if passed { "ok" } else { "FAILED" };
        let seconds = started.elapsed().as_secs();
        summary += &format!("{name:8} {verdict:6} {seconds:4} s\n");
    }
    eprint!("\n{summary}");
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}
