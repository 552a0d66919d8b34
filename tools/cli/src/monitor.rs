//! `gobare monitor`: a real board's console, live from a serial port or from a saved log.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::termios::{ControlModes, InputModes, OptionalActions, tcgetattr, tcsetattr};

use crate::console::Console;
use crate::elf::Elf;
use crate::process::{Interrupted, POLL};
use crate::terminal::Keyboard;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The arguments of `gobare monitor`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A serial port such as /dev/ttyUSB0, a saved log, or - for standard input
    #[arg(value_name = "PORT_OR_LOG")]
    source: PathBuf,
    /// The program that the board runs, as Cargo built it
    #[arg(long)]
    elf: PathBuf,
    /// The port's speed
    #[arg(long, default_value_t = 115_200, value_parser = clap::value_parser!(u32).range(1..))]
    baud: u32,
    /// Save the execution trace that the board sends
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// Shows the console until it ends or Ctrl-C is pressed.
pub fn execute(args: Args) -> Result<ExitCode> {
    let (elf, shown) = (Elf::open(&args.elf)?, args.source.display());
    let from_stdin = args.source == Path::new("-");
    let source = match from_stdin {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => open(&args.source),
    };
    let source = source.with_context(|| format!("cannot open {shown}"))?;
    let mut out = io::stdout();
    let mut console = Console::new(&elf, args.trace.as_deref(), &mut out)?;

    Interrupted::catch()?;
    let mut _keyboard = None;
    if source.is_terminal() && !from_stdin {
        let baud = args.baud;
        configure(&source, baud).with_context(|| format!("cannot set {shown} to {baud} baud"))?;
        _keyboard = Some(Keyboard::connect(source.try_clone()?)?);
        eprintln!("listening to {shown} at {baud} baud; Ctrl-C ends");
    }
    let copied = copy(&source, &mut console);
    // Even from a port that was unplugged, the trace so far is worth saving.
    console.finish()?;
    copied.with_context(|| format!("while showing {shown}"))?;
    Ok(ExitCode::SUCCESS)
}

/// Opens without waiting for a modem's carrier, which a three-wire cable never raises.
fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.file_type().is_char_device() {
        return File::open(path);
    }
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let port = rustix::fs::open(path, flags, Mode::empty())?;
    fcntl_setfl(&port, fcntl_getfl(&port)? - OFlags::NONBLOCK)?;
    Ok(port.into())
}

/// Eight bits, no parity, one stop bit, no flow control, and no byte changed.
fn configure(port: &File, baud: u32) -> io::Result<()> {
    let mut settings = tcgetattr(port)?;
    settings.make_raw();
    settings.input_modes -= InputModes::IXOFF;
    settings.control_modes -= ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    settings.set_speed(baud)?;
    Ok(tcsetattr(port, OptionalActions::Now, &settings)?)
}

fn copy(mut source: &File, console: &mut Console) -> Result<()> {
    let pause = Timespec::try_from(POLL)?;
    let mut buffer = vec![0; 1 << 16];
    let mut prefix_to_skip = BYTE_ORDER_MARK;
    while Interrupted::check().is_ok() {
        match poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&pause)) {
            Ok(0) | Err(Errno::INTR) => continue,
            ready => ready?,
        };
        let count = source.read(&mut buffer)?;
        if count == 0 {
            break;
        }
        let bytes = &buffer[..count];
        console.feed(bytes.strip_prefix(prefix_to_skip).unwrap_or(bytes))?;
        prefix_to_skip = &[];
    }
    Ok(())
}
