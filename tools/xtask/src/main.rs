//! `cargo xtask`: this repository's chores. Each first installs what it lacks.

mod bench;
mod floors;
mod lint;
mod stress;
mod test;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;
use gobare_cli::{install, process};

#[derive(Parser)]
#[command(name = "cargo xtask", about = "The chores of gobare's repository")]
enum Chore {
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
    /// Check formatting, clippy and rustdoc, with warnings denied
    Lint,
}

fn main() -> ExitCode {
    gobare_cli::exit_code(execute(Chore::parse()).map(|()| ExitCode::SUCCESS))
}

fn execute(chore: Chore) -> Result<()> {
    install::essentials()?;
    match chore {
        Chore::Run { example, options } => {
            let mut run = cargo("run --release --example");
            Err(run.arg(example).arg("--").args(options).exec().into())
        }
        Chore::Test(args) => test::execute(args),
        Chore::Bench(args) => bench::execute(args),
        Chore::Stress(args) => stress::execute(args),
        Chore::Lint => lint::execute(),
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
