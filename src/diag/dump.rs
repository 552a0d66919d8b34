//! Ctrl-\: every goroutine's backtrace, while the program goes on.

#![forbid(unsafe_code)]

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::report::{Backtrace, Heading, Origin};
use crate::console::print;
use crate::goroutine::{Builder, current};
use crate::sched::{G, Priority, registry};

static IN_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Starts a dump in a goroutine of the highest priority, unless one is in progress. No core is
/// stopped.
pub fn request() {
    if !IN_PROGRESS.swap(true, Relaxed) {
        let dumper = Builder::new()
            .name("runtime.dump")
            .priority(Priority::Highest);
        IN_PROGRESS.fetch_and(dumper.go(dump).is_ok(), Relaxed);
    }
}

fn dump() {
    /// They are sorted and printed this many at a time, so that a million need little memory.
    const PAGE: usize = 256;
    let (own_id, mut found) = (current().id(), Vec::new());
    let show = |page: &mut Vec<Snapshot>| {
        page.sort_unstable_by_key(|g| g.id);
        let others = page.drain(..).filter(|g| g.id != own_id);
        others.for_each(|g| print!("\n{g}"));
    };
    print!(
        "\nSIGQUIT: {} goroutines\n",
        registry::count().saturating_sub(1)
    );
    // One goroutine per lock hold, since a backtrace is slow.
    registry::collect_into(&mut found, 1, Snapshot::of, |page| {
        if page.len() == PAGE {
            show(page);
        }
    });
    show(&mut found);
    IN_PROGRESS.store(false, Relaxed);
}

struct Snapshot {
    id: u64,
    heading: String,
    calls: Calls,
    origin: Origin,
}

enum Calls {
    NotStarted,
    OnCore,
    Saved(Box<Backtrace>),
}

impl Snapshot {
    fn of(g: &G) -> Self {
        let calls = g.stack().map_or(Calls::NotStarted, |stack| {
            let walk = |frame| Backtrace::new(frame, |address| stack.read(address));
            // It may be resumed during the walk.
            let calls = stack
                .saved_pointer()
                .map(walk)
                .filter(|_| stack.saved_pointer().is_some());
            calls.map_or(Calls::OnCore, |calls| Calls::Saved(Box::new(calls)))
        });
        Self {
            id: g.id,
            heading: Heading(g).to_string(),
            calls,
            origin: Origin::of(g),
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}:", self.heading)?;
        match &self.calls {
            Calls::NotStarted => {}
            Calls::OnCore => writeln!(f, "\tit is on another core, so its stack cannot be read")?,
            Calls::Saved(calls) => calls.fmt(f)?,
        }
        self.origin.fmt(f)
    }
}
