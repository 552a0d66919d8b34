//! The reports of fatal errors. Nothing here allocates or takes a lock, and only the system stack is
//! used: the heap, the scheduler or the goroutine's stack may be what has failed.

use core::fmt::{self, Arguments, Write};
use core::panic::{Location, PanicInfo};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::goroutines::State;
use super::stop;
use crate::arch::{frames, on_system_stack};
use crate::console::LastWords;
use crate::cpu::Guard;
use crate::sched::g::G;
use crate::sched::{GPtr, registry};
use crate::{heap, trace, vm};

const MOST_FRAMES: usize = 64;
const OUT_OF_MEMORY: &str = "out of memory";

/// Reports a fatal error of the running code, whose backtrace starts at `frame`.
pub fn crash(cause: Arguments, frame: usize) -> ! {
    end(|out| {
        writeln!(out, "{cause}")?;
        let (guard, g) = (Guard::enter(), GPtr::running());
        let place = if guard.core().in_handler.load(Relaxed) {
            ", in an interrupt handler"
        } else {
            ""
        };
        write!(
            out,
            "\n{} on core {}{place}:\n",
            Heading(&g),
            guard.core_index()
        )?;
        let read = |address: usize| {
            // SAFETY: it is aligned and mapped.
            vm::is_readable(address).then(|| unsafe { (address as *const usize).read_volatile() })
        };
        backtrace(out, &g, frame, read)
    })
}

fn end(report: impl FnOnce(&mut LastWords) -> fmt::Result) -> ! {
    /// A report can fail in its turn, in the program's hook or in one of its `Display`s.
    static ATTEMPTS: AtomicU8 = AtomicU8::new(0);
    stop::take_charge();
    on_system_stack(|| {
        stop::run_hook();
        let mut out = LastWords::seize();
        let _ = match ATTEMPTS.fetch_add(1, Relaxed) {
            0 | 1 => report(&mut out),
            2 => writeln!(
                out,
                "fatal error: failed again while reporting a fatal error"
            ),
            _ => Ok(()),
        };
        trace::last_words(true);
    });
    stop::after_report()
}

/// See [`fatal`](crate::cpu::fatal).
#[inline(never)]
pub fn fatal(message: Arguments) -> ! {
    if message.as_str() == Some(OUT_OF_MEMORY) {
        out_of_memory(
            format_args!("no room for a goroutine or its stack"),
            frames::current(),
        );
    }
    crash(format_args!("fatal error: {message}"), frames::current())
}

pub fn out_of_memory(detail: Arguments, frame: usize) -> ! {
    let (usage, count) = (heap::Report, registry::count());
    crash(
        format_args!("fatal error: {OUT_OF_MEMORY}\n{detail}\n{usage}\n{count} goroutines"),
        frame,
    )
}

#[inline(never)]
pub fn panic(info: &PanicInfo) -> ! {
    let (message, frame) = (info.message(), frames::current());
    match info.location() {
        // On stable Rust a failed allocation arrives as a panic from the `alloc` crate.
        Some(at) if at.file().ends_with("alloc/src/alloc.rs") => {
            out_of_memory(format_args!("{message}"), frame)
        }
        Some(at) => crash(format_args!("panic: {message}\n\tat {at}"), frame),
        None => crash(format_args!("panic: {message}"), frame),
    }
}

pub fn deadlock() -> ! {
    end(|out| {
        writeln!(out, "fatal error: all goroutines are asleep - deadlock!")?;
        // SAFETY: every other core is asleep, and has been told to stop.
        for g in unsafe { registry::after_stop() } {
            write!(out, "\n{}:\n", Heading(g))?;
            if let Some(stack) = g.stack() {
                backtrace(out, g, stack.saved_pointer().unwrap_or(0), |address| {
                    stack.read(address)
                })?;
            }
        }
        Ok(())
    })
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
    calls: heapless::Vec<usize, MOST_FRAMES>,
    is_complete: bool,
}

impl Backtrace {
    pub fn new(frame: usize, read: impl FnMut(usize) -> Option<usize>) -> Self {
        let mut walk = frames::calls(frame, read);
        Self {
            calls: walk.by_ref().take(MOST_FRAMES).collect(),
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

pub(super) struct Heading<'a>(pub &'a G);

impl fmt::Display for Heading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(g) = self;
        if g.is_stand_in() {
            return f.write_str("goroutine 0 [system]");
        }
        write!(f, "goroutine {} [{}]", g.id, State::of(g))?;
        g.name().map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}
