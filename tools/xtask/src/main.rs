//! `cargo xtask`: this repository's tests, lints and benchmarks. Each installs the tools it needs.
#![forbid(unsafe_code)]

mod bench;
mod floors;
mod install;
mod lint;
mod stress;
mod test;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;
use gobare_cli::process;

#[derive(Parser)]
#[command(name = "cargo xtask", about = "Tests, lints and benchmarks gobare")]
enum Task {
    /// Boot an example in QEMU
    Run {
        /// One of examples/
        #[arg(default_value = "tour")]
        example: String,
        /// Options for `gobare run`
        #[arg(last = true)]
        options: Vec<String>,
    },
    /// Run the tests
    Test(test::Args),
    /// Compare speed and memory with Go, Tokio, may and Embassy
    Bench(bench::Args),
    /// Run the chaos guest on one machine after another, with new seeds; or repeat the guest suite
    Stress(stress::Args),
    /// Check formatting, clippy, rustdoc and the floors of docs/architecture.md
    Lint,
    /// Install a tool that the tests use, and print its path
    Install { tool: install::Tool },
}

fn main() -> ExitCode {
    gobare_cli::exit_code(execute(Task::parse()).map(|()| ExitCode::SUCCESS))
}

fn execute(task: Task) -> Result<()> {
    install::essentials()?;
    match task {
        Task::Run { example, options } => {
            let mut run = cargo("run --release --example");
            Err(run.arg(example).arg("--").args(options).exec().into())
        }
        Task::Test(args) => test::execute(args),
        Task::Bench(args) => bench::execute(args),
        Task::Stress(args) => stress::execute(args),
        Task::Lint => lint::execute(),
        Task::Install { tool } => install::execute(tool),
    }
}

/// The root of the repository.
fn root() -> &'static Path {
    let mut above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    above.nth(2).expect("this package is tools/xtask")
}

/// Cargo with the given words, at the root of the repository.
fn cargo(words: &str) -> Command {
    let mut command = process::cargo();
    command.current_dir(root()).args(words.split_whitespace());
    command
}

/// Selects the package that builds the kernel's hardware-free source for the host.
const KERNEL_ON_HOST: &str = "--package gobare-host-tests --target host-tuple";

/// Like [`cargo`], for a build in which the kernel's atomics are loom's.
fn cargo_with_loom(words: &str) -> Command {
    let mut command = cargo(words);
    command.env("RUSTFLAGS", "--cfg loom");
    command
}
