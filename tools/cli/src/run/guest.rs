//! One boot of a program, from QEMU's start to its end.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::options::Options;
use super::qemu::{self, Files};
use crate::board::{Board, Qemu};
use crate::console::Console;
use crate::elf::Elf;
use crate::install;
use crate::process::{Interrupted, Supervised};
use crate::size::MemorySize;
use crate::terminal::Keyboard;

/// How a guest ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    TimedOut(Duration),
    /// A signal ended QEMU.
    Crashed(ExitStatus),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
            Self::Crashed(status) => write!(f, "stopped because QEMU was ended ({status})"),
        }
    }
}

/// What the guest's console reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Keyboard,
    Nothing,
}

/// A program and a board, with the scratch files that all their boots share.
pub struct Launcher<'a> {
    elf: &'a Elf,
    pub board: Qemu,
    qemu: PathBuf,
    image: PathBuf,
    dtb: Option<PathBuf>,
    /// The size of the junk file so far.
    junk_bytes: Mutex<u64>,
    scratch: TempDir,
}

impl<'a> Launcher<'a> {
    pub fn new(elf: &'a Elf, options: &Options) -> Result<Self> {
        let name = &options.board;
        let board = Board::load(name)?;
        let dtb = match &options.dtb {
            Some(path) => {
                Some(fs::read(path).with_context(|| format!("cannot read {}", path.display()))?)
            }
            None => board.qemu_dtb()?,
        };
        let Some(board) = board.qemu else {
            bail!("QEMU cannot emulate {name}: `gobare image` makes its boot files");
        };
        let (image, qemu) = (elf.image()?, install::qemu()?);

        let scratch = TempDir::with_prefix("gobare-")?;
        let save = |name, contents| {
            let path = scratch.path().join(name);
            fs::write(&path, contents).map(|()| path)
        };
        Ok(Self {
            elf,
            board,
            qemu,
            image: save("Image", image)?,
            dtb: dtb.map(|dtb| save("board.dtb", dtb)).transpose()?,
            junk_bytes: Mutex::new(0),
            scratch,
        })
    }

    /// Runs the guest to its end, writing its console to `out`.
    pub fn boot(
        &self,
        options: &Options,
        input: Input,
        out: &mut (dyn Write + Send),
    ) -> Result<Ending> {
        let memory = qemu::memory(&self.board, options)?;
        let junk = options.junk.then(|| self.junk(memory)).transpose()?;
        let files = Files {
            qemu: &self.qemu,
            image: &self.image,
            dtb: self.dtb.as_deref(),
            ram: junk.as_deref(),
        };
        let mut command = qemu::command(&self.board, options, &files)?;
        let console = Console::new(self.elf, options.trace.as_deref(), out)?;
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());

        let mut qemu = Supervised::spawn(&mut command)?;
        let pipes = (qemu.stdin.take(), qemu.stdout.take(), qemu.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all three are piped");
        };
        let keyboard = (input == Input::Keyboard).then(|| Keyboard::connect(stdin));
        let _keyboard = keyboard.transpose()?;
        if options.gdb {
            let (elf, port) = (self.elf.path().display(), options.gdb_port);
            eprintln!("waiting for: gdb-multiarch {elf} -ex 'target remote 127.0.0.1:{port}'");
        }

        let (started, reader_failed) = (Instant::now(), AtomicBool::new(false));
        let limit = options.timeout.unwrap_or(Duration::MAX);
        let give_up = || started.elapsed() > limit || reader_failed.load(Ordering::Relaxed);
        let (status, shown, messages) = thread::scope(|scope| {
            let shown = scope.spawn(|| {
                show(stdout, console).inspect_err(|_| reader_failed.store(true, Ordering::Relaxed))
            });
            let messages = scope.spawn(|| relay_messages(stderr));
            (qemu.wait_unless(give_up), shown.join(), messages.join())
        });
        let status = status?;
        shown.expect("the console's thread panicked")?;
        messages.expect("the relay's thread panicked")?;
        let Some(status) = status else {
            return Ok(Ending::TimedOut(limit));
        };
        let exited = status.code().map(|code| Ending::Exited(code as u8));
        Ok(exited.unwrap_or(Ending::Crashed(status)))
    }

    /// A file of at least `size` with no zero in it. Guests map it copy-on-write, so one serves all.
    fn junk(&self, size: MemorySize) -> Result<PathBuf> {
        let path = self.scratch.path().join("junk");
        let mut written = self
            .junk_bytes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut file = File::options().create(true).append(true).open(&path)?;
        // The top byte of a multiplicative hash. Odd bytes make valid-looking page table entries.
        let scramble = |index: u32| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8 | 1;
        let block = Vec::from_iter((0..1 << 20).map(scramble));
        while *written < size.bytes() {
            Interrupted::check()?;
            let context = || format!("cannot write {size} of junk to {}", path.display());
            file.write_all(&block).with_context(context)?;
            *written += block.len() as u64;
        }
        Ok(path)
    }
}

fn show(mut output: impl Read, mut console: Console) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match output.read(&mut buffer) {
            Ok(0) => return console.finish(),
            Ok(count) => console.feed(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Forwards QEMU's own messages to standard error.
fn relay_messages(messages: impl Read) -> Result<()> {
    for line in BufReader::new(messages).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        // QEMU then exits with status 0, which must not be mistaken for the guest's.
        ensure!(!line.contains("terminating on signal"), "{line}");
        // It prints this in healthy runs, whenever the guest is idle for a moment.
        if !line.contains("icount sleep disabled and no active timers") {
            eprintln!("{line}");
        }
    }
    Ok(())
}
