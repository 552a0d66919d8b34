//! Child processes whose errors include their command line, and which never outlive this process.

use std::ops::{Deref, DerefMut};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, fmt, iter, thread};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// How often a wait polls its child, its deadline and the signals.
pub const POLL: Duration = Duration::from_millis(10);

/// The signal that asked this process to end, or zero.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The error with which work unwinds after a signal, so that destructors restore the terminal and
/// remove scratch files.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    signal: u8,
}

impl Interrupted {
    /// From now on, the signals that would end the process make [`check`](Self::check) fail.
    pub fn catch() -> Result<()> {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
        }
        Ok(())
    }

    /// Fails once such a signal has come.
    pub fn check() -> Result<(), Self> {
        match SIGNAL.load(Ordering::Relaxed) as u8 {
            0 => Ok(()),
            signal => Err(Self { signal }),
        }
    }

    /// The exit status that a shell gives a command ended by this signal.
    pub fn status(self) -> u8 {
        128 + self.signal
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "interrupted by signal {}", self.signal)
    }
}

impl std::error::Error for Interrupted {}

/// A child that is killed when this is dropped and, on Linux, when the spawning thread dies.
#[derive(Debug)]
pub struct Supervised(Child);

impl Supervised {
    /// Starts the command.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Signal, set_parent_process_death_signal};
            use std::os::unix::process::CommandExt;
            let die_with_parent = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe { command.pre_exec(die_with_parent) };
        }
        command.spawn().with_context(|| cannot(command)).map(Self)
    }

    /// Waits for the child; kills it and gives `None` once `limit` has passed.
    pub fn wait_for(&mut self, limit: Option<Duration>) -> Result<Option<ExitStatus>> {
        let started = Instant::now();
        self.wait_unless(|| limit.is_some_and(|limit| started.elapsed() > limit))
    }

    /// Waits for the child; kills it and gives `None` once `give_up` says so.
    pub fn wait_unless(&mut self, give_up: impl Fn() -> bool) -> Result<Option<ExitStatus>> {
        loop {
            let status = self.0.try_wait()?;
            if let Err(interrupted) = Interrupted::check() {
                self.end();
                return Err(interrupted.into());
            }
            if status.is_some() || give_up() {
                self.end();
                return Ok(status);
            }
            thread::sleep(POLL);
        }
    }

    fn end(&mut self) {
        // These fail only for a child that is already gone.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Deref for Supervised {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Supervised {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.end();
    }
}

/// Ways to run a command to its end.
pub trait CommandExt {
    /// The command as one would type it.
    fn shown(&self) -> String;
    /// Runs it, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Gives its standard output, or fails with its standard error.
    fn text(&mut self) -> Result<String>;
}

impl CommandExt for Command {
    fn shown(&self) -> String {
        let words = iter::once(self.get_program()).chain(self.get_args());
        let words = words.map(|word| {
            let word = word.to_string_lossy();
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_=.,:/+@".contains(c);
            if !word.is_empty() && word.chars().all(plain) {
                word.into_owned()
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot(self))?;
        ensure!(status.success(), "`{}` failed ({status})", self.shown());
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| cannot(self))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n{}{}",
            self.shown(),
            output.status,
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// The Cargo that started this process, or else the one on `PATH`.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn cannot(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_command_survives_the_shell() {
        let words = ["plain", "two words", "it's", "$HOME", ""];
        let shown = Command::new("printf").arg("<%s>").args(words).shown();
        let printed = Command::new("sh").args(["-c", &shown]).text().unwrap();
        assert_eq!(printed, "<plain><two words><it's><$HOME><>");
    }

    #[test]
    fn a_child_past_its_limit_is_ended() {
        let mut child = Supervised::spawn(Command::new("sleep").arg("600")).unwrap();
        assert_eq!(child.wait_for(Some(Duration::ZERO)).unwrap(), None);
        assert!(child.try_wait().unwrap().is_some());
    }
}
