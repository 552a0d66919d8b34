//! `gobare run`: the Cargo runner.
#![forbid(unsafe_code)]

mod guest;
mod harness;
mod options;
mod qemu;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::elf::Elf;
use crate::process::Interrupted;
use guest::{Ending, Input, Launcher};
use options::Options;
pub use options::hide_settings;
pub use qemu::emulator;

/// The status of `timeout(1)`.
const TIMED_OUT: u8 = 124;

/// The arguments of `gobare run`.
#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The program, as Cargo built it
    elf: PathBuf,
    /// For tests, parts of the names to run; for a program, boot arguments
    words: Vec<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "Tests")]
    harness: harness::Args,
}

/// Boots the program, or each of its tests.
pub fn execute(mut args: Args) -> Result<ExitCode> {
    let elf = Elf::open(&args.elf)?;
    let tests = harness::read_tests(&elf)?;
    if tests.is_none() && args.harness.list {
        return Ok(ExitCode::SUCCESS);
    }
    let launcher = Launcher::new(&elf, &args.options)?;
    Interrupted::catch()?;
    if let Some(tests) = tests {
        return harness::execute(&launcher, tests, &args.words, &args.options, &args.harness);
    }

    args.options.boot_args.extend(args.words);
    match launcher.boot(&args.options, Input::Keyboard, &mut io::stdout())? {
        Ending::Exited(status) => Ok(status.into()),
        ending @ Ending::Crashed(_) => bail!("the guest {ending}"),
        ending @ Ending::TimedOut(_) => {
            eprintln!("error: the guest {ending}");
            Ok(TIMED_OUT.into())
        }
    }
}
