//! Code that runs in the interrupt itself.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Error;
use super::line::Claim;
use crate::cpu::{Guard, SpinLock};
use crate::wait::WakeSource;

/// A handler's closure, like Linux's `irqaction`. A core that is handling the line may still hold
/// it briefly after its removal.
pub struct Action {
    removed: AtomicBool,
    closure: SpinLock<Option<Box<dyn FnMut() + Send>>>,
}

impl Action {
    pub(super) fn run(&self, guard: &Guard) {
        if let Some(closure) = &mut *self.closure.lock(guard)
            && !self.removed.load(Relaxed)
        {
            closure();
        }
    }
}

/// A handler that [`Interrupt::attach`](super::Interrupt::attach) has attached.
///
/// Dropping it removes the handler, and waits for a run in progress on another core. In a
/// handler or a critical section it does not wait, since that run may be waiting for the caller.
#[must_use = "dropping it removes the handler; `keep` leaves it attached for good"]
pub struct Handler {
    claim: Claim,
    action: Arc<Action>,
    _wake_source: Option<WakeSource>,
}

impl Handler {
    pub(super) fn new(
        claim: Claim,
        closure: Box<dyn FnMut() + Send>,
        wake_source: Option<WakeSource>,
    ) -> Self {
        let action = Arc::new(Action {
            removed: AtomicBool::new(false),
            closure: SpinLock::new(Some(closure)),
        });
        claim.attach(action.clone());
        Self {
            claim,
            action,
            _wake_source: wake_source,
        }
    }

    /// Leaves the handler attached for as long as the program runs.
    pub fn keep(self) {
        core::mem::forget(self);
    }

    /// See [`Interrupt::aim_at`](super::Interrupt::aim_at).
    pub fn aim_at(&self, core: usize) -> Result<(), Error> {
        self.claim.set_affinity(core)
    }

    /// See [`Interrupt::raise`](super::Interrupt::raise).
    #[inline]
    pub fn raise(&self) {
        self.claim.line.raise();
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.action.removed.store(true, Relaxed);
        self.claim.detach(&self.action);
        let guard = Guard::enter();
        if !guard.is_nested() {
            let closure = self.action.closure.lock(&guard).take();
            drop(guard);
            drop(closure);
        }
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Handler")
            .field(&self.claim.line.number)
            .finish()
    }
}
