//! The emulated machine that every runtime is measured on.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gobare_cli::board::Board;
use gobare_cli::process::{CommandExt, Supervised};
use gobare_cli::{install, run};

const BOARD: &str = "qemu-virt";
const MEMORY: &str = "1G";
pub const TIME_LIMIT: Duration = Duration::from_secs(600);

/// What a guest's clock shows.
#[derive(Clone, Copy)]
pub enum Clock {
    /// A nanosecond for each instruction of the only core.
    Instructions,
    /// The host's time. With `prealloc`, the host supplies all of RAM before the guest starts.
    Wall { cores: usize, prealloc: bool },
}

impl Clock {
    pub fn wall(cores: usize) -> Self {
        let prealloc = false;
        Self::Wall { cores, prealloc }
    }

    fn memory_option(self) -> Option<&'static str> {
        matches!(self, Self::Wall { prealloc: true, .. }).then_some("-mem-prealloc")
    }

    fn cores(self) -> String {
        match self {
            Self::Instructions => 1,
            Self::Wall { cores, .. } => cores,
        }
        .to_string()
    }
}

/// QEMU with its console on standard output, lacking only a kernel.
pub fn qemu(clock: Clock) -> Result<Command> {
    let board = Board::load(BOARD)?.qemu.context("QEMU lacks the board")?;
    let mut qemu = run::emulator(&install::qemu()?, &board);
    qemu.args(board.cpu.iter().flat_map(|cpu| ["-cpu", cpu]));
    qemu.args(["-m", MEMORY, "-smp", &clock.cores()]);
    qemu.args(clock.memory_option());
    qemu.args(["-serial", "stdio", "-no-reboot"]);
    if let Clock::Instructions = clock {
        qemu.args(["-icount", "shift=0,sleep=off"]);
    }
    Ok(qemu)
}

/// Adds the options with which `gobare run` emulates the same machine, and no other.
pub fn configure_runner(runner: &mut Command, clock: Clock) {
    run::hide_settings(runner);
    runner.args(["--board", BOARD, "--memory", MEMORY]);
    runner.args(["--cores", &clock.cores()]);
    if let Some(option) = clock.memory_option() {
        runner.arg(format!("--qemu-args={option}"));
    }
    runner.args(["--timeout", &TIME_LIMIT.as_secs().to_string()]);
    if let Clock::Instructions = clock {
        runner.arg("--icount");
    }
}

/// Runs a guest to its end, and gives all that it and the emulator printed.
pub fn console(mut command: Command) -> Result<String> {
    let (mut reader, writer) = io::pipe()?;
    command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    let mut guest = Supervised::spawn(&mut command)?;
    let shown = command.shown();
    // The command holds the pipe open.
    drop(command);
    let output = thread::spawn(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    });
    let status = guest.wait_for(Some(TIME_LIMIT))?;
    let output = output.join().expect("reading does not panic")?;
    let output = String::from_utf8_lossy(&output).into_owned();
    match status {
        Some(status) if status.success() => Ok(output),
        Some(status) => bail!("`{shown}` failed ({status})\n{output}"),
        None => bail!("`{shown}` did not end in {TIME_LIMIT:?}\n{output}"),
    }
}
