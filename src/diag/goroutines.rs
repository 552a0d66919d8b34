//! What each goroutine is doing.

#![forbid(unsafe_code)]

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::panic::Location;
use core::time::Duration;

use crate::sched::{self, G, Priority, WaitReason, registry};

/// What a goroutine is doing. It displays in the words of Go's goroutine dumps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits only for a core.
    Runnable,
    /// It is on a core.
    Running,
    /// It is on a core, inside [`blocking`](crate::runtime::blocking).
    Blocking,
    /// It is parked.
    Waiting(WaitReason),
}

impl State {
    pub(super) fn of(g: &G) -> Self {
        let on_core = g.stack().is_some_and(|stack| stack.is_in_use());
        match g.wait_reason() {
            Some(reason) => Self::Waiting(reason),
            None if !on_core => Self::Runnable,
            None if g.is_blocking() => Self::Blocking,
            None => Self::Running,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Runnable => f.pad("runnable"),
            Self::Running => f.pad("running"),
            Self::Blocking => f.pad("blocking"),
            Self::Waiting(reason) => reason.fmt(f),
        }
    }
}

/// One goroutine, as [`goroutines`] found it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GoroutineInfo {
    /// See [`Goroutine::id`](crate::Goroutine::id).
    pub id: u64,
    /// The name that [`Builder::name`](crate::Builder::name) gave it.
    pub name: Option<String>,
    /// What it is doing, or waits for.
    pub state: State,
    /// Its effective priority, including any boost.
    pub priority: Priority,
    /// The core that it is pinned to.
    pub pinned_to: Option<usize>,
    /// The call that started it.
    pub spawned_at: &'static Location<'static>,
    /// Sampled at each tick, and whenever its core runs out of work.
    pub cpu_time: Duration,
    /// In bytes. It is 0 until the goroutine first runs.
    pub stack_size: usize,
    /// The largest that its stack has been.
    pub peak_stack_size: usize,
}

/// Every goroutine, in the order of their ids. Nothing is stopped for this, so each is described as
/// it was at some moment during the call.
///
/// It can be preempted throughout. Called from a handler or a critical section, it holds up the core
/// for as long as it takes.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// for g in gobare::runtime::goroutines() {
///     gobare::println!("{:>4} {:<20} {:?}", g.id, g.state, g.cpu_time);
/// }
/// # }
/// ```
pub fn goroutines() -> Vec<GoroutineInfo> {
    let mut all = Vec::with_capacity(registry::count());
    let mut walk = sched::or_die(registry::Walk::new());
    let describe = |g: &G| (GoroutineInfo::nameless(g), g.name().map(str::len));
    while let Some((mut info, name_len)) = walk.next(describe) {
        info.name = name_len.map(String::with_capacity);
        if info.name.as_mut().is_none_or(|name| walk.copy_name(name)) {
            all.push(info);
        }
    }
    all.sort_unstable_by_key(|g| g.id);
    all
}

impl GoroutineInfo {
    fn nameless(g: &G) -> Self {
        Self {
            id: g.id,
            name: None,
            state: State::of(g),
            priority: g.attrs.priority(),
            pinned_to: g.attrs.core(),
            spawned_at: g.spawned_at,
            cpu_time: g.cpu_time(),
            stack_size: g.stack().map_or(0, |stack| stack.size()),
            peak_stack_size: g.stack().map_or(0, |stack| stack.peak_size()),
        }
    }
}
