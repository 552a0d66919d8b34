//! A running command that a test types to and reads from.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use gobare_cli::process::Supervised;
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal};
use rustix::pty::{self, OpenptFlags};

/// How long any one wait may take. It only turns a hang into a failure.
const LIMIT: Duration = Duration::from_secs(120);

/// Polls `condition` until it holds. `what` names it if the time limit passes first.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// The command is killed when this is dropped.
pub struct Session {
    child: Supervised,
    input: File,
    output: Receiver<Vec<u8>>,
    stderr: File,
    seen: Vec<u8>,
    /// How much of `seen` earlier calls of `expect` have used.
    used: usize,
}

/// A command that has ended.
pub struct Finished {
    /// `None` if a signal or the time limit ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Session {
    /// Starts the command on pipes.
    pub fn start(command: &mut Command) -> Self {
        let (stdin, input) = io::pipe().unwrap();
        let (output, stdout) = io::pipe().unwrap();
        command.stdin(stdin).stdout(stdout);
        Self::spawn(command, OwnedFd::from(input).into(), output)
    }

    /// Starts the command as the foreground job of a new pseudo-terminal.
    pub fn on_terminal(command: &mut Command) -> Self {
        let (master, path) = Self::open_terminal();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = rustix::fs::open(path, flags, Mode::empty()).unwrap();
        command.stdin(terminal.try_clone().unwrap());
        command.stdout(terminal.try_clone().unwrap());
        let take_over = || {
            process::setsid()?;
            Ok(process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(take_over) };
        Self::spawn(command, master.try_clone().unwrap(), master)
    }

    /// A new pseudo-terminal: its master, and the path of its other end.
    pub fn open_terminal() -> (File, String) {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).unwrap();
        pty::unlockpt(&master).unwrap();
        let path = pty::ptsname(&master, Vec::new()).unwrap();
        (master.into(), path.into_string().unwrap())
    }

    fn spawn(command: &mut Command, input: File, mut from: impl Read + Send + 'static) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        let child = Supervised::spawn(command.stderr(stderr.try_clone().unwrap())).unwrap();
        // The output ends only once our copies of the child's ends are closed.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let (chunks, output) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = [0; 1 << 14];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && chunks.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Self {
            child,
            input,
            output,
            stderr,
            seen: Vec::new(),
            used: 0,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// What the command reads from: a pipe, or the terminal's master.
    pub fn input(&self) -> &File {
        &self.input
    }

    pub fn send(&mut self, keys: impl AsRef<[u8]>) {
        self.input.write_all(keys.as_ref()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for `text`, and gives the output between the previous match and this one.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let deadline = Instant::now() + LIMIT;
        loop {
            let fresh = &self.seen[self.used..];
            let mut windows = fresh.windows(text.len());
            if let Some(start) = windows.position(|window| window == text.as_bytes()) {
                self.used += start + text.len();
                return String::from_utf8_lossy(&fresh[..start]).into();
            }
            if !self.read_more(deadline) {
                panic!("{text:?} never came\n{}", self.end(Duration::from_secs(1)));
            }
        }
    }

    /// Waits for the command to end.
    pub fn finish(&mut self) -> Finished {
        self.end(LIMIT)
    }

    fn end(&mut self, limit: Duration) -> Finished {
        let status = self.child.wait_for(Some(limit)).unwrap();
        let deadline = Instant::now() + limit;
        while self.read_more(deadline) {}
        let mut stderr = Vec::new();
        self.stderr.rewind().unwrap();
        self.stderr.read_to_end(&mut stderr).unwrap();
        Finished {
            status: status.and_then(|status| status.code()),
            stdout: String::from_utf8_lossy(&self.seen).into(),
            stderr: String::from_utf8_lossy(&stderr).into(),
        }
    }

    fn read_more(&mut self, deadline: Instant) -> bool {
        let left = deadline.checked_duration_since(Instant::now());
        let chunk = left.and_then(|left| self.output.recv_timeout(left).ok());
        chunk.map(|chunk| self.seen.extend(chunk)).is_some()
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// Asserts that standard output holds the texts, in this order.
    #[track_caller]
    pub fn prints(&self, texts: &[&str]) -> &Self {
        let mut rest = self.stdout.as_str();
        for text in texts {
            let Some((_, after)) = rest.split_once(text) else {
                panic!("{text:?} is missing or out of order\n{self}");
            };
            rest = after;
        }
        self
    }

    /// Asserts that standard error holds the text.
    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is missing\n{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "--- status: {:?}", self.status)?;
        write!(
            f,
            "--- stdout\n{}\n--- stderr\n{}",
            self.stdout, self.stderr
        )
    }
}
