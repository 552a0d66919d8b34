//! Ctrl-\: every goroutine's backtrace, while the program goes on.
//!
//! A goroutine of its own prints it, and no core is stopped. It holds the registry's lock only to
//! read one word of a stack, and does without any memory that it is refused.

#![forbid(unsafe_code)]

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::goroutines::State;
use super::report::{Backtrace, Heading, Origin};
use crate::console::{print, println};
use crate::cpu::Guard;
use crate::goroutine::{Builder, current};
use crate::sched::registry::{self, Walk};
use crate::sched::{self, G, Priority};

/// Upper bits: how many dumps Ctrl-\ has started. Lower bits: the kind of the latest, until it ends.
static LATEST: AtomicUsize = AtomicUsize::new(0);
const NORMAL: usize = 1;
const URGENT: usize = 2;
const KIND: usize = NORMAL | URGENT;

/// Prints every goroutine's backtrace, as Ctrl-\ on the console does. The program goes on meanwhile.
///
/// A goroutine of `Normal` priority does the work. The caller waits for it, unless that is a handler
/// or in a critical section.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// gobare::runtime::dump_goroutines();
/// # }
/// ```
pub fn dump_goroutines() {
    let may_wait = !Guard::enter().is_nested();
    match sched::spawn(|| dump(&|| false), || (), None) {
        Ok(dumper) if may_wait => dumper.join(),
        Ok(_) => {}
        Err(_) => report_no_memory(),
    }
}

/// Handles Ctrl-\ by starting a dump at Normal priority. Urgent goroutines could starve that one, so
/// another Ctrl-\ before its end replaces it with one that only the Highest go before.
///
/// Calls do not overlap.
pub fn request() {
    let before = LATEST.load(Relaxed);
    let kind = match before & KIND {
        0 => NORMAL,
        NORMAL => URGENT,
        _ => return,
    };
    let this = (before | KIND) + 1 + kind;
    let end = move || _ = LATEST.compare_exchange(this, this & !KIND, Relaxed, Relaxed);
    let work = move || {
        dump(&|| LATEST.load(Relaxed) != this);
        end();
    };
    if kind == NORMAL {
        LATEST.store(this, Relaxed);
        if sched::spawn(work, || (), None).is_err() {
            end();
        }
        return;
    }
    // It replaces the other only once it runs, since it may be refused memory.
    let replace = move || {
        LATEST
            .compare_exchange(before, this, Relaxed, Relaxed)
            .is_ok()
            .then(work)
    };
    _ = Builder::new().priority(Priority::Higher).go(replace);
}

fn report_no_memory() {
    println!("gobare: there is no memory for a goroutine dump");
}

fn dump(is_replaced: &dyn Fn() -> bool) {
    /// They are sorted and printed this many at a time, so that a million need little memory.
    const PAGE: usize = 256;
    if is_replaced() {
        return;
    }
    let Ok(mut walk) = Walk::new() else {
        return report_no_memory();
    };
    let (own_id, others) = (current().id(), registry::count().saturating_sub(1));
    print!("\nSIGQUIT: {others} goroutines\n");
    let mut page = Vec::new();
    let _ = page.try_reserve_exact(others.min(PAGE));
    let show = |page: &mut Vec<Snapshot>| {
        page.sort_unstable_by_key(|g| g.id);
        let wanted = page.drain(..).take_while(|_| !is_replaced());
        wanted.for_each(|g| print!("\n{g}"));
    };
    while !is_replaced()
        && let Some(mut g) = walk.next(Snapshot::begin)
    {
        if g.id == own_id || !g.complete(&walk) {
            continue;
        }
        if page.capacity() == 0 {
            print!("\n{g}");
            continue;
        }
        if page.len() == page.capacity() {
            show(&mut page);
        }
        page.push(g);
    }
    show(&mut page);
}

struct Snapshot {
    id: u64,
    state: State,
    name_len: Option<usize>,
    name: String,
    calls: Calls,
    origin: Origin,
}

#[expect(clippy::large_enum_variant, reason = "a box could be refused")]
enum Calls {
    NotStarted,
    OnCore,
    Saved(Backtrace),
}

impl Snapshot {
    /// The part that is quick to take.
    fn begin(g: &G) -> Self {
        Self {
            id: g.id,
            state: State::of(g),
            name_len: g.name().map(str::len),
            name: String::new(),
            calls: Calls::NotStarted,
            origin: Origin::of(g),
        }
    }

    /// Adds the name and the calls. Returns false if the goroutine has ended.
    fn complete(&mut self, walk: &Walk) -> bool {
        /// The goroutine may run while its stack is read, which is then done again.
        const ATTEMPTS: usize = 3;
        let saved_pointer = |g: &G| g.stack().map(|stack| stack.saved_pointer());
        for _ in 0..ATTEMPTS {
            let Some((state, place)) = walk.revisit(|g| (State::of(g), saved_pointer(g))) else {
                return false;
            };
            self.state = state;
            let Some(frame) = place else { break };
            self.calls = Calls::OnCore;
            let Some(frame) = frame else { break };
            let mut has_run = false;
            let calls = Backtrace::new(frame, |address| {
                let read = |g: &G| {
                    (
                        g.stack().and_then(|stack| stack.read(address)),
                        saved_pointer(g),
                    )
                };
                let (word, now) = walk.revisit(read).unwrap_or_default();
                has_run |= now != place;
                word.filter(|_| !has_run)
            });
            if !has_run {
                self.calls = Calls::Saved(calls);
                break;
            }
        }
        let _ = self.name.try_reserve_exact(self.name_len.unwrap_or(0));
        walk.copy_name(&mut self.name)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (id, state) = (self.id, self.state);
        let is_whole = self.name_len == Some(self.name.len());
        let name = is_whole.then_some(&*self.name);
        writeln!(f, "{}:", Heading { id, state, name })?;
        match &self.calls {
            Calls::NotStarted => {}
            Calls::OnCore => writeln!(f, "\tit is on another core, so its stack cannot be read")?,
            Calls::Saved(calls) => calls.fmt(f)?,
        }
        self.origin.fmt(f)
    }
}
