//! The reports of fatal errors. Nothing here allocates or takes a lock, and only the system stack is
//! used: the heap, the scheduler or the goroutine's stack may be what has failed.

#![forbid(unsafe_code)]

use core::fmt::{self, Arguments, Write};
use core::panic::{Location, PanicInfo};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::exception::Decoded;
use super::goroutines::State;
use super::stop;
use crate::arch::frames;
use crate::arch::vectors::Frame;
use crate::console::EmergencyConsole;
use crate::cpu::{Cause, Exception, Guard};
use crate::sched::{G, registry};
use crate::{heap, machine, trace, vm};

const MAX_FRAMES: usize = 64;

/// Reports `cause` and ends the program.
#[inline(never)]
pub fn fatal(cause: Cause) -> ! {
    let here = frames::current();
    match cause {
        Cause::Message(message) => crash(format_args!("fatal error: {message}"), here),
        Cause::NoMemoryForGoroutine => {
            out_of_memory(format_args!("no room for a goroutine or its stack"), here)
        }
        Cause::Deadlock => deadlock(),
        Cause::Exception(frame, exception) => fatal_exception(frame, exception),
    }
}

#[inline(never)]
pub fn panic(info: &PanicInfo) -> ! {
    let (message, frame) = (info.message(), frames::current());
    match info.location() {
        // On stable Rust a failed allocation arrives only as a panic from the `alloc` crate.
        Some(at) if at.file().ends_with("alloc/src/alloc.rs") => {
            out_of_memory(format_args!("{message}"), frame)
        }
        Some(at) => crash(format_args!("panic: {message}\n\tat {at}"), frame),
        None => crash(format_args!("panic: {message}"), frame),
    }
}

fn fatal_exception(frame: &Frame, exception: Exception) -> ! {
    let (start, sp) = (frame.record(), frame.stack_pointer());
    match exception {
        Exception::SystemStackOverflow => {
            stop::system_stack_overflowed(machine::stop_other_cores());
            let place = "the system stack, which interrupt handlers use";
            crash(
                format_args!("fatal error: stack overflow on {place}"),
                start,
            )
        }
        Exception::StackOverflow { limit, bounds } => crash(
            format_args!(
                "fatal error: stack overflow\ngoroutine stack exceeds {limit}-byte limit\nsp={sp:#x} stack=[{:#x}, {:#x}]",
                bounds.start, bounds.end
            ),
            start,
        ),
        Exception::NoMemoryForStack => {
            out_of_memory(format_args!("no room for a stack to grow"), start)
        }
        Exception::Other(syndrome) => crash(
            format_args!(
                "fatal error: {}\nesr={:#x} sp={sp:#x} lr={:#x}",
                Decoded(syndrome),
                syndrome.register,
                frame.link
            ),
            start,
        ),
    }
}

fn out_of_memory(detail: Arguments, frame: usize) -> ! {
    let (usage, count) = (heap::Report, registry::count());
    crash(
        format_args!("fatal error: out of memory\n{detail}\n{usage}\n{count} goroutines"),
        frame,
    )
}

/// Reports a fatal error of the running code, whose backtrace starts at `frame`.
fn crash(heading: Arguments, frame: usize) -> ! {
    report_and_stop(|out| {
        writeln!(out, "{heading}")?;
        let guard = Guard::enter();
        let (g, core) = (G::current(&guard), guard.core_index());
        let place = if guard.in_interrupt() {
            ", in an interrupt handler"
        } else {
            ""
        };
        write!(out, "\n{} on core {core}{place}:\n", Heading::of(g))?;
        backtrace(out, g, frame, vm::read_word)
    })
}

fn deadlock() -> ! {
    report_and_stop(|out| {
        let mut written = writeln!(out, "fatal error: all goroutines are asleep - deadlock!");
        // Every other core is in WFI, so no shard is locked.
        registry::for_each_unless_locked(&Guard::enter(), |g| {
            written = written.and_then(|()| parked_backtrace(out, g));
        });
        written
    })
}

fn parked_backtrace(out: &mut dyn Write, g: &G) -> fmt::Result {
    write!(out, "\n{}:\n", Heading::of(g))?;
    g.stack().map_or(Ok(()), |stack| {
        let frame = stack.saved_pointer().unwrap_or(0);
        backtrace(out, g, frame, |address| stack.read(address))
    })
}

fn report_and_stop(report: impl Fn(&mut EmergencyConsole) -> fmt::Result) -> ! {
    /// A report can itself fail, in the program's hook or in one of its `Display`s.
    static ATTEMPTS: AtomicU8 = AtomicU8::new(0);
    let last = machine::stop_other_cores();
    stop::run_hook_and_report(last, &|| {
        let mut out = EmergencyConsole::take_over(last);
        let _ = match ATTEMPTS.fetch_add(1, Relaxed) {
            0 | 1 => report(&mut out),
            2 => writeln!(
                out,
                "fatal error: failed again while reporting a fatal error"
            ),
            _ => Ok(()),
        };
    });
    last.on_system_stack(|| trace::emergency_flush(last, true));
    stop::after_report(last)
}

/// Lists the calls that lead to `frame`, for the runner to resolve, and where `g` was started.
fn backtrace(
    out: &mut dyn Write,
    g: &G,
    frame: usize,
    read: impl FnMut(usize) -> Option<usize>,
) -> fmt::Result {
    write!(out, "{}{}", Backtrace::new(frame, read), Origin::of(g))
}

pub(super) struct Backtrace {
    calls: heapless::Vec<usize, MAX_FRAMES>,
    is_complete: bool,
}

impl Backtrace {
    pub fn new(frame: usize, read: impl FnMut(usize) -> Option<usize>) -> Self {
        let mut walk = frames::calls(frame, read);
        Self {
            calls: walk.by_ref().take(MAX_FRAMES).collect(),
            is_complete: walk.is_complete(),
        }
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for call in &self.calls {
            writeln!(f, "\tpc={call:#x}")?;
        }
        if self.calls.is_full() {
            writeln!(f, "\t...more frames left out")?;
        } else if !self.is_complete {
            writeln!(
                f,
                "\tthe chain of frames breaks off; build with -Cforce-frame-pointers=yes"
            )?;
        }
        Ok(())
    }
}

/// Where a goroutine was started, unless the runtime did that.
pub(super) struct Origin(Option<&'static Location<'static>>);

impl Origin {
    pub fn of(g: &G) -> Self {
        Self((g.id > 1).then_some(g.spawned_at))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0
            .map_or(Ok(()), |place| writeln!(f, "created at {place}"))
    }
}

pub(super) struct Heading<'a> {
    pub id: u64,
    pub state: State,
    pub name: Option<&'a str>,
}

impl<'a> Heading<'a> {
    fn of(g: &'a G) -> Self {
        let (id, state, name) = (g.id, State::of(g), g.name());
        Self { id, state, name }
    }
}

impl fmt::Display for Heading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.id == 0 {
            return f.write_str("goroutine 0 [system]");
        }
        write!(f, "goroutine {} [{}]", self.id, self.state)?;
        self.name.map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}
