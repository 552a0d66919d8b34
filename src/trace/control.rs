//! Starting and stopping a trace, and getting it out.
//!
//! Whoever holds `WRITER` may start, write or end the trace. `SESSION` is locked only to commit a
//! line, never while one is encoded or written, so a program that is ending finds it free.

use alloc::boxed::Box;
use core::fmt;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use embedded_io::{Error as _, ErrorKind};
use gobare_trace_format::Ending;

use super::port;
use super::reader::Reader;
use super::session::Session;
use crate::console::println;
use crate::cpu::events::{self, WhenFull};
use crate::cpu::{Guard, SpinLock, num_online, relax};
use crate::goroutine::{Builder, current};
use crate::machine::LastCore;
use crate::sync::Mutex;
use crate::time::sleep_in_background;
use crate::vm;

/// How long events wait in the rings before the writer drains them.
const PERIOD: Duration = Duration::from_millis(100);
const MAX_DEFAULT_BYTES: usize = 64 << 20;
/// A flight recording is written in one go, perhaps at 115,200 baud.
const FLIGHT_BYTES_PER_CORE: usize = 256 << 10;

static WRITER: Mutex<Option<Writer>> = Mutex::new(None);
/// Holds a session exactly while `WRITER` holds a writer.
static SESSION: SpinLock<Option<(Session, Mode)>> = SpinLock::new(None);
/// 0 for the default.
static BYTES_PER_CORE: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Console,
    /// To the writer given to [`start_to`].
    Custom,
    Flight,
}

type Sink = Box<dyn FnMut(&[u8]) -> Result<(), ErrorKind> + Send>;

struct Writer {
    /// Takes whole lines, and flushes when it is given none.
    sink: Sink,
    reader: Box<Reader>,
    failure: Option<ErrorKind>,
    from_boot: bool,
    /// The id of the goroutine that writes while the trace is on.
    goroutine: Option<u64>,
}

/// Why a trace could not be started or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The program has started another trace and not stopped it.
    AlreadyStarted,
    /// There is no room for the buffers: see [`set_buffer_size`].
    OutOfMemory,
    /// The writer failed, and the trace ended there.
    Write(ErrorKind),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AlreadyStarted => f.write_str("a trace has been started already"),
            Self::OutOfMemory => f.write_str("there is not enough memory for the trace's buffers"),
            Self::Write(kind) => write!(f, "the trace could not be written: {kind}"),
        }
    }
}

impl core::error::Error for Error {}

/// Starts a trace that leaves over the console, for `gobare run --trace` or `gobare monitor`.
///
/// It lasts until [`stop`] or the end of the program, even by a fatal error. Like the other ways to
/// start, it replaces a trace that a boot argument began.
pub fn start() -> Result<(), Error> {
    begin(Mode::Console, console_sink(), false)
}

/// Starts a trace that a goroutine sends to `writer`. `gobare monitor` reads what that receives.
pub fn start_to(mut writer: impl embedded_io::Write + Send + 'static) -> Result<(), Error> {
    let sink = move |lines: &[u8]| {
        let written = if lines.is_empty() {
            writer.flush()
        } else {
            writer.write_all(lines)
        };
        written.map_err(|error| error.kind())
    };
    begin(Mode::Custom, Box::new(sink), false)
}

/// Starts a trace that keeps only the latest events, and writes them to the console on a fatal
/// error or at [`stop`].
pub fn start_flight_recorder() -> Result<(), Error> {
    begin(Mode::Flight, console_sink(), false)
}

/// Stops the trace, if there is one, and returns when all of it has been written.
pub fn stop() -> Result<(), Error> {
    // The writer may be in the middle of a long pass, and the trace is to end now.
    with_session(|session, _| session.stop_recording());
    let mut writer = WRITER.lock();
    writer
        .take()
        .map_or(Ok(()), |writer| writer.end(Ending::Finished))
}

/// Whether events are being recorded. Ask before building a message that only a trace would show.
#[inline]
pub fn is_enabled() -> bool {
    events::is_on()
}

/// Sets the size of each core's buffer for later traces. It is rounded down to a power of two of at
/// least 16 KiB.
///
/// By default the cores share a sixteenth of the free memory, up to 64 MiB, and a flight recorder
/// has 256 KiB a core.
pub fn set_buffer_size(bytes: usize) {
    BYTES_PER_CORE.store(bytes.max(1), Relaxed);
}

pub fn start_at_boot(flight_recorder: bool) {
    let mode = if flight_recorder {
        Mode::Flight
    } else {
        Mode::Console
    };
    if let Err(error) = begin(mode, console_sink(), true) {
        println!("gobare: not tracing, since {error}");
    }
}

/// Ends a trace to a custom writer, which may block, while the scheduler still runs.
pub fn before_exit() {
    let may_block = !Guard::enter().is_nested();
    let is_custom = with_session(|_, mode| mode == Mode::Custom) == Some(true);
    if may_block
        && is_custom
        && let Err(error) = stop()
    {
        println!("gobare: {error}");
    }
}

/// Writes what is left of a trace for the console, once the other cores have been told to stop.
pub fn emergency_flush(last: LastCore, is_fatal: bool) {
    /// Long enough for another core to finish a step; one that failed in a step never will.
    const ATTEMPTS: usize = 1 << 20;
    let guard = &Guard::enter();
    let lock = |_| {
        relax();
        SESSION.try_lock(guard)
    };
    let Some(mut locked) = (0..ATTEMPTS).find_map(lock) else {
        return;
    };
    let Some((session, mode)) = &mut *locked else {
        return;
    };
    if *mode == Mode::Custom || *mode == Mode::Flight && !is_fatal {
        return;
    }
    events::turn_off();
    session.emergency_flush(guard, port::emergency_writer(last));
}

fn console_sink() -> Sink {
    Box::new(|lines| {
        port::write(lines);
        Ok(())
    })
}

fn with_session<R>(action: impl FnOnce(&mut Session, Mode) -> R) -> Option<R> {
    let guard = Guard::enter();
    let mut locked = SESSION.lock(&guard);
    locked
        .as_mut()
        .map(|(session, mode)| action(session, *mode))
}

// Its frame is large, and its caller's frame may last as long as the program: that of `main` does.
#[inline(never)]
fn begin(mode: Mode, sink: Sink, from_boot: bool) -> Result<(), Error> {
    let mut slot = WRITER.lock();
    if let Some(replaced) = slot.take_if(|writer| writer.from_boot) {
        replaced.end(Ending::Replaced)?;
    }
    if slot.is_some() {
        return Err(Error::AlreadyStarted);
    }

    let (when_full, default_bytes) = match mode {
        Mode::Flight => (WhenFull::Overwrite, FLIGHT_BYTES_PER_CORE),
        _ => (
            WhenFull::Drop,
            MAX_DEFAULT_BYTES.min(vm::usage().free / 16) / num_online(),
        ),
    };
    let bytes = match BYTES_PER_CORE.load(Relaxed) {
        0 => default_bytes,
        bytes => bytes,
    };
    let spawn = || {
        Builder::new()
            .name("runtime.traceWriter")
            .go(write_periodically)
    };
    let goroutine = (mode != Mode::Flight)
        .then(spawn)
        .transpose()
        .map_err(|_| Error::OutOfMemory)?;
    // There is no other session: `WRITER` is held and empty, and `end` drops one under it.
    let (session, reader) = Session::start(bytes, when_full).map_err(|_| Error::OutOfMemory)?;
    vm::record_heap_size();
    if mode != Mode::Flight {
        reader.take_snapshot().map_err(|_| Error::OutOfMemory)?;
    }
    *SESSION.lock(&Guard::enter()) = Some((session, mode));
    let goroutine = goroutine.map(|handle| handle.id());
    *slot = Some(Writer {
        sink,
        reader,
        failure: None,
        from_boot,
        goroutine,
    });
    Ok(())
}

fn write_periodically() {
    let own_id = Some(current().id());
    loop {
        sleep_in_background(PERIOD);
        match WRITER
            .lock()
            .as_mut()
            .filter(|writer| writer.goroutine == own_id)
        {
            Some(writer) => writer.pass(),
            None => return,
        }
    }
}

impl Writer {
    fn pass(&mut self) {
        self.reader.begin_pass();
        while self.failure.is_none() && self.reader.encode_line() {
            self.write_line();
        }
        self.flush();
    }

    /// Commits the line that the reader has encoded, and writes it.
    fn write_line(&mut self) {
        with_session(|session, _| session.commit(&self.reader));
        if self.failure.is_none() {
            let written = (self.sink)(self.reader.line().as_bytes());
            self.note(written);
        }
        with_session(|session, _| session.forget_line());
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            let flushed = (self.sink)(&[]);
            self.note(flushed);
        }
    }

    /// A failure of the sink ends the recording.
    fn note(&mut self, outcome: Result<(), ErrorKind>) {
        if let Err(kind) = outcome {
            self.failure = Some(kind);
            with_session(|session, _| session.stop_recording());
        }
    }

    /// The caller holds `WRITER`.
    fn end(mut self, ending: Ending) -> Result<(), Error> {
        let mode = with_session(|session, mode| {
            session.stop_recording();
            mode
        });
        if ending == Ending::Finished {
            if mode == Some(Mode::Flight) {
                // Without the memory, goroutines that are older than the recording stay nameless.
                let _ = self.reader.take_snapshot();
                // From here on it is an ordinary trace, should the program end meanwhile.
                if let Some((_, mode)) = &mut *SESSION.lock(&Guard::enter()) {
                    *mode = Mode::Console;
                }
            }
            self.pass();
        }
        while self.reader.encode_ending(ending) {
            self.write_line();
        }
        self.flush();
        // Freeing takes too long for a spin lock.
        let session = SESSION.lock(&Guard::enter()).take();
        drop(session);
        self.failure.map_or(Ok(()), |kind| Err(Error::Write(kind)))
    }
}
