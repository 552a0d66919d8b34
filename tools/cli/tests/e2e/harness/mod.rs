//! Builds guests and starts the host tool.

mod session;
mod trees;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use gobare_cli::install::{self, TARGET};
use gobare_cli::process::{self, CommandExt};
use gobare_cli::run;

pub use session::{Finished, Session, wait_until};
pub use trees::{changed_tree, compile_tree, decompile_tree, linux_tree};

const GOBARE: &str = env!("CARGO_BIN_EXE_gobare");

/// Makes time the instruction count, as `--icount` does, but at 16 ns an instruction. For programs
/// that poll the clock for seconds, which is slow to emulate.
pub const COARSE_ICOUNT: &str = "--qemu-args=-icount shift=4,sleep=off";

/// The root of the repository.
pub fn root() -> &'static Path {
    let mut above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    above.nth(2).expect("this package is tools/cli")
}

/// Where Cargo puts what it builds for the guest in the dev profile.
pub fn guest_artifacts() -> PathBuf {
    let target = Path::new(GOBARE).ancestors().nth(3);
    let target = target.expect("the tool is in TARGET/TRIPLE/PROFILE");
    target.join(TARGET).join("debug")
}

/// Builds one of the root package's examples and gives its ELF file.
pub fn example(name: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(name) {
        install::essentials().unwrap();
        let mut build = cargo();
        build.args(["build", "--all-features", "--example", name]);
        build.text().unwrap();
        built.insert(name.into());
    }
    guest_artifacts().join("examples").join(name)
}

/// Cargo, at the root of the repository.
pub fn cargo() -> Command {
    isolated(process::cargo())
}

/// The host tool, at the root of the repository.
pub fn gobare() -> Command {
    isolated(Command::new(GOBARE))
}

/// `gobare run` of an example. Finish it with [`finish`], or talk to it through a [`Session`].
pub fn boot(example_name: &str, args: &[&str]) -> Command {
    let mut command = gobare();
    command.arg("run").arg(example(example_name)).args(args);
    command
}

/// Runs a command to its end, under the harness's time limit.
pub fn finish(command: &mut Command) -> Finished {
    Session::start(command).finish()
}

/// A TCP port of 127.0.0.1 that was free a moment ago.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap().port()
}

/// Keeps the developer's own settings of the runner out of the test.
fn isolated(mut command: Command) -> Command {
    run::hide_settings(&mut command);
    command.current_dir(root());
    command
}

/// The number of the first line of a file in the repository that holds the text.
pub fn line_of(file: &str, text: &str) -> usize {
    let source = std::fs::read_to_string(root().join(file)).unwrap();
    1 + source.lines().position(|line| line.contains(text)).unwrap()
}
