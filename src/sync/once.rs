//! Doing something once.

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, Ordering::*};

use super::{Condvar, Mutex};

/// Runs one closure, however often it is called. That inherits the priority of those who wait for it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::sync::Once;
///
/// # #[gobare::main]
/// # fn main() {
/// static SET_UP: Once = Once::new();
///
/// let mut runs = 0;
/// SET_UP.call_once(|| runs += 1);
/// SET_UP.call_once(|| runs += 1);
/// assert_eq!(runs, 1);
/// # }
/// ```
#[derive(Default)]
pub struct Once {
    done: AtomicBool,
    running: Mutex<()>,
    started: Condvar,
}

impl Once {
    /// One that has run nothing.
    pub const fn new() -> Self {
        Self {
            done: AtomicBool::new(false),
            running: Mutex::new(()),
            started: Condvar::new(),
        }
    }

    /// Runs `f` if this is the first call. Every call returns only after that one has, so a call
    /// from inside `f` deadlocks.
    #[inline]
    pub fn call_once(&self, f: impl FnOnce()) {
        if !self.is_completed() {
            self.run(f);
        }
    }

    #[cold]
    fn run(&self, f: impl FnOnce()) {
        let _running = self.running.lock();
        if !self.is_completed() {
            // They then wait for the mutex, and so lend their priority.
            self.started.notify_all();
            f();
            self.done.store(true, Release);
        }
    }

    /// Whether a closure has run to its end.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.done.load(Acquire)
    }

    /// Parks until a closure has run to its end.
    pub fn wait(&self) {
        if !self.is_completed() {
            self.started
                .wait_while(&mut self.running.lock(), |()| !self.is_completed());
        }
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Once")
            .field("completed", &self.is_completed())
            .finish()
    }
}

/// A value that is set once.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{go, sync::OnceLock};
///
/// # #[gobare::main]
/// # fn main() {
/// static SERIAL_NUMBER: OnceLock<u32> = OnceLock::new();
///
/// go(|| SERIAL_NUMBER.set(7));
/// assert_eq!(*SERIAL_NUMBER.wait(), 7);
/// assert_eq!(*SERIAL_NUMBER.get_or_init(|| 8), 7);
/// # }
/// ```
pub struct OnceLock<T> {
    once: Once,
    /// Written inside `once`, and shared only after it.
    value: UnsafeCell<Option<T>>,
}

// SAFETY: one goroutine moves the value in, and all share it afterwards.
unsafe impl<T: Send + Sync> Sync for OnceLock<T> {}

impl<T> OnceLock<T> {
    /// An empty one.
    pub const fn new() -> Self {
        Self {
            once: Once::new(),
            value: UnsafeCell::new(None),
        }
    }

    /// The value, if it is set. Interrupt handlers may call it.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: nothing writes the value through `&self` once `once` is complete.
        self.once
            .is_completed()
            .then(|| unsafe { &*self.value.get() })?
            .as_ref()
    }

    /// The value, if it is set.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut().as_mut()
    }

    /// The value, which the first caller's `f` makes while the others park.
    #[inline]
    pub fn get_or_init(&self, f: impl FnOnce() -> T) -> &T {
        // SAFETY: `once` admits one writer, and no reader until it has finished.
        self.once
            .call_once(|| unsafe { self.value.get().write(Some(f())) });
        self.wait()
    }

    /// Sets the value, or returns `value` if there is one already.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut unused = Some(value);
        self.get_or_init(|| unused.take().expect("it is taken once"));
        unused.map_or(Ok(()), Err)
    }

    /// Parks until the value is set.
    #[inline]
    pub fn wait(&self) -> &T {
        loop {
            match self.get() {
                Some(value) => return value,
                None => self.once.wait(),
            }
        }
    }

    /// Takes the value, so that it can be set again.
    pub fn take(&mut self) -> Option<T> {
        core::mem::take(self).into_inner()
    }

    /// The value, if it is set.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        let cell = Self::new();
        cell.get_or_init(|| value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        self.get().cloned().map_or_else(Self::new, Self::from)
    }
}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("OnceLock").field(&self.get()).finish()
    }
}

/// A value that is made at its first use, like Go's `sync.OnceValue`.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # extern crate alloc;
/// use alloc::vec::Vec;
/// use gobare::sync::LazyLock;
///
/// # #[gobare::main]
/// # fn main() {
/// static SQUARES: LazyLock<Vec<u32>> = LazyLock::new(|| (0..10).map(|n| n * n).collect());
///
/// assert_eq!(SQUARES[7], 49);
/// # }
/// ```
pub struct LazyLock<T, F = fn() -> T> {
    value: OnceLock<T>,
    init: Cell<Option<F>>,
}

// SAFETY: only the one goroutine that sets `value` touches `init`.
unsafe impl<T: Send + Sync, F: Send> Sync for LazyLock<T, F> {}

impl<T, F: FnOnce() -> T> LazyLock<T, F> {
    /// A value that `init` will make.
    pub const fn new(init: F) -> Self {
        Self {
            value: OnceLock::new(),
            init: Cell::new(Some(init)),
        }
    }

    /// Makes the value now, unless that has been done.
    #[inline]
    pub fn force(this: &Self) -> &T {
        this.value
            .get_or_init(|| this.init.take().expect("it is taken once")())
    }
}

impl<T, F: FnOnce() -> T> Deref for LazyLock<T, F> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        Self::force(self)
    }
}

impl<T: fmt::Debug, F> fmt::Debug for LazyLock<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("LazyLock").field(&self.value.get()).finish()
    }
}
