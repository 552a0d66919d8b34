//! Starting goroutines, and waiting for them.

mod builder;
mod scope;

use alloc::string::String;
use core::cell::OnceCell;
use core::fmt;

pub use builder::{Builder, SpawnError};
pub use scope::{Scope, ScopedJoinHandle, scope};

use crate::sched::{self, CurrentG, RawJoinHandle};

/// Runs `f` in a new goroutine.
///
/// The goroutine may outlive its caller, and inherits neither its priority nor its pinning. Running
/// out of memory here is fatal; [`Builder::go`] reports it instead. Interrupt handlers may call it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// let sum = gobare::go(|| (1..=100).sum::<u32>());
/// assert_eq!(sum.join(), 5050);
/// # }
/// ```
#[inline(always)]
#[track_caller]
pub fn go<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    JoinHandle(sched::or_die(sched::spawn(f, || (), None)))
}

/// A handle to wait for a goroutine and take its result. Dropping it detaches the goroutine.
///
/// See [`go`] for an example.
pub struct JoinHandle<T>(RawJoinHandle<T>);

impl<T> JoinHandle<T> {
    /// Parks until the goroutine has finished, and returns its result.
    #[inline(always)]
    pub fn join(self) -> T {
        self.0.join()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The goroutine's [`id`](Goroutine::id).
    pub fn id(&self) -> u64 {
        self.0.id()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .finish()
    }
}

/// The running goroutine, from [`current`]. It cannot be sent to another.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// let me = gobare::current();
/// assert_eq!((me.id(), me.name()), (1, Some("main")));
/// # }
/// ```
#[derive(Clone)]
pub struct Goroutine {
    g: CurrentG,
    /// A copy, because a leaked `Goroutine` gives out a `&'static str` that can outlive the
    /// goroutine.
    name: OnceCell<Option<String>>,
}

/// The goroutine that calls this. In an interrupt handler it is the one that was interrupted, or
/// one with id 0 if the core was idle.
#[inline]
pub fn current() -> Goroutine {
    Goroutine {
        g: CurrentG::get(),
        name: OnceCell::new(),
    }
}

impl Goroutine {
    /// A number that no other goroutine has had or will have. That of `main` is 1.
    #[inline]
    pub fn id(&self) -> u64 {
        self.g.with(|g| g.id)
    }

    /// The name that [`Builder::name`] gave it.
    pub fn name(&self) -> Option<&str> {
        self.name
            .get_or_init(|| self.g.with(|g| g.name().map(String::from)))
            .as_deref()
    }

    /// The present size of its stack, in bytes.
    pub fn stack_size(&self) -> usize {
        self.g.with(|g| g.stack().map_or(0, |stack| stack.size()))
    }
}

impl fmt::Debug for Goroutine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.g.with(|g| {
            f.debug_struct("Goroutine")
                .field("id", &g.id)
                .field("name", &g.name())
                .finish()
        })
    }
}
