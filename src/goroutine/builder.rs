//! Goroutines with a name, a stack, a core or a priority of the caller's choosing.

#![forbid(unsafe_code)]

use alloc::string::String;
use core::fmt;

use super::{JoinHandle, Scope, ScopedJoinHandle};
use crate::cpu::num_online;
use crate::sched::{self, Priority, SpawnOptions};
use crate::time::sleep;
use crate::vm::MAX_STACK_LIMIT;

/// Starts a goroutine with settings of its own, and reports failure instead of stopping the machine.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{Builder, current, runtime};
///
/// # #[gobare::main]
/// # fn main() {
/// let sensor = Builder::new().name("sensor").core(0).min_stack(16 * 1024).go(|| {
///     assert_eq!(current().name(), Some("sensor"));
///     runtime::core_id()
/// });
/// assert_eq!(sensor.unwrap().join(), 0);
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "a builder starts nothing until `go`"]
pub struct Builder {
    name: Option<String>,
    min_stack: usize,
    max_stack: Option<usize>,
    core: Option<usize>,
    priority: Priority,
}

impl Builder {
    /// The settings of [`go`](super::go).
    pub fn new() -> Self {
        Self::default()
    }

    /// Names it, for reports, dumps and traces.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Has this much of its stack mapped from the start, so that using it takes no fault.
    pub fn min_stack(self, bytes: usize) -> Self {
        Self {
            min_stack: bytes,
            ..self
        }
    }

    /// Sets the size past which its stack overflows: 64 MiB by default, and at most 1 GiB.
    pub fn max_stack(self, bytes: usize) -> Self {
        Self {
            max_stack: Some(bytes),
            ..self
        }
    }

    /// Pins it for life to the core with this number.
    pub fn core(self, core: usize) -> Self {
        Self {
            core: Some(core),
            ..self
        }
    }

    /// Sets its priority.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Runs `f` in a new goroutine. If that fails, `f` is dropped.
    #[track_caller]
    pub fn go<F, T>(self, f: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let spawned = sched::spawn(f, || (), Some(self.into_options()?));
        spawned.map(JoinHandle).or(Err(SpawnError::OutOfMemory))
    }

    /// Runs `f` in a new goroutine of `scope`. If that fails, `f` is dropped.
    #[track_caller]
    pub fn go_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> Result<ScopedJoinHandle<'scope, T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let spawned = scope.spawn(f, Some(self.into_options()?));
        spawned.or(Err(SpawnError::OutOfMemory))
    }

    fn into_options(self) -> Result<SpawnOptions, SpawnError> {
        let Self {
            name,
            min_stack,
            max_stack,
            core,
            priority,
        } = self;
        if let Some(core) = core.filter(|&core| core >= num_online()) {
            return Err(SpawnError::NoSuchCore(core));
        }
        let limit = max_stack.unwrap_or(MAX_STACK_LIMIT);
        if limit > MAX_STACK_LIMIT || min_stack > limit {
            return Err(SpawnError::StackTooLarge);
        }
        Ok(SpawnOptions {
            name,
            min_stack,
            max_stack,
            core,
            priority,
            sleep,
        })
    }
}

/// Why a [`Builder`] could not start a goroutine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpawnError {
    /// There is no memory for it.
    OutOfMemory,
    /// No core with this number is running.
    NoSuchCore(usize),
    /// `max_stack` is over 1 GiB, or `min_stack` is over `max_stack`.
    StackTooLarge,
}

impl fmt::Display for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::NoSuchCore(core) => write!(f, "there is no core {core}"),
            Self::StackTooLarge => f.write_str("max_stack must lie between min_stack and 1 GiB"),
        }
    }
}

impl core::error::Error for SpawnError {}
