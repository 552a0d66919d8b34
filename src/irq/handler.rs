//! Code that runs in the interrupt itself.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use intrusive_collections::{KeyAdapter, RBTreeAtomicLink, intrusive_adapter};

use super::Error;
use super::line::Claim;
use crate::cpu::{Guard, SpinLock};
use crate::wait::WakeSource;

/// A handler's closure, like Linux's `irqaction`. A core that is handling the line may still hold
/// it briefly after its removal.
pub struct Action {
    removed: AtomicBool,
    closure: SpinLock<Option<Box<dyn FnMut() + Send>>>,
    /// Its place among the line's handlers, which is set before it joins them.
    order: AtomicU64,
    link: RBTreeAtomicLink,
}

intrusive_adapter!(pub ByOrder = Arc<Action>: Action { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByOrder {
    type Key = u64;

    fn get_key(&self, action: &Action) -> u64 {
        action.order()
    }
}

impl Action {
    pub(super) fn order(&self) -> u64 {
        self.order.load(Relaxed)
    }

    pub(super) fn set_order(&self, order: u64) {
        self.order.store(order, Relaxed);
    }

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
///
/// The line is disabled with its last share. If other handlers share a level-triggered line, turn the
/// device's interrupt off first, as Linux's `free_irq` asks too: none of them would clear it.
#[must_use = "dropping it removes the handler; `keep` leaves it attached for good"]
pub struct Handler {
    /// Dropped first, so that the line is never enabled for a handler that no longer runs.
    claim: Claim,
    _closure: ClosureOwner,
    _wake_source: Option<WakeSource>,
}

impl Handler {
    pub(super) fn new(
        mut claim: Claim,
        closure: Box<dyn FnMut() + Send>,
        wake_source: Option<WakeSource>,
    ) -> Self {
        let action = Arc::new(Action {
            removed: AtomicBool::new(false),
            closure: SpinLock::new(Some(closure)),
            order: AtomicU64::new(0),
            link: RBTreeAtomicLink::new(),
        });
        claim.attach(action.clone());
        Self {
            claim,
            _closure: ClosureOwner(action),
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

/// Dropping it ends the runs of a handler that has left its line, and drops the closure.
struct ClosureOwner(Arc<Action>);

impl Drop for ClosureOwner {
    fn drop(&mut self) {
        self.0.removed.store(true, Relaxed);
        let guard = Guard::enter();
        if !guard.is_nested() {
            let closure = self.0.closure.lock(&guard).take();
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
