//! The cancellation tree. A [`Node`] is Go's `cancelCtx` and `timerCtx`.
//!
//! A parent and its child hold `Arc`s of each other until the child is cancelled, which dropping
//! its `Cancel` guarantees. So a node is unlinked before it is dropped, and dropping does not
//! recurse.
//!
//! A child is unlinked only once all its descendants are cancelled. A concurrent cancellation of an
//! ancestor therefore finds the unfinished subtree, and helps with it instead of waiting.
//!
//! A child's lock comes before its parent's. No node or cause is dropped under either.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};

use super::{Cause, ContextError};
use crate::chan::{self, Receiver};
use crate::cpu::{Guard, SpinLock};
use crate::time::{AfterFunc, Instant};

/// Why a context was cancelled: Go's `err` and `cause`.
#[derive(Clone)]
pub struct Reason {
    pub error: ContextError,
    pub cause: Option<Cause>,
}

const DEADLINE_EXCEEDED: Reason = Reason {
    error: ContextError::DeadlineExceeded,
    cause: None,
};

pub struct Node {
    pub done: Receiver<()>,
    pub deadline: Option<Instant>,
    /// How many `Cancel`s it has.
    pub cancel_handles: AtomicUsize,
    /// It and all its descendants are cancelled, and it is unlinked from its parent.
    finished: AtomicBool,
    state: SpinLock<State>,
    /// Protected by the parent's lock.
    sibling: LinkedListAtomicLink,
}

intrusive_adapter!(Siblings = Arc<Node>: Node { sibling => LinkedListAtomicLink });

#[derive(Default)]
struct State {
    /// Set once, before `done` is closed. No child is linked after that.
    reason: Option<Reason>,
    /// `Some` for as long as this node is among that one's children.
    parent: Option<Arc<Node>>,
    children: LinkedList<Siblings>,
    timer: Option<AfterFunc>,
}

impl Node {
    pub fn root() -> Arc<Self> {
        Self::new(None)
    }

    fn new(deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            done: chan::never(),
            deadline,
            cancel_handles: AtomicUsize::new(1),
            finished: AtomicBool::new(false),
            state: SpinLock::new(State::default()),
            sibling: LinkedListAtomicLink::new(),
        })
    }

    /// The caller must cancel the child eventually, or it leaks.
    pub fn child(self: &Arc<Self>, deadline: Option<Instant>) -> Arc<Self> {
        let own_deadline = deadline.filter(|&own| self.deadline.is_none_or(|other| own < other));
        let child = Self::new(own_deadline.or(self.deadline));
        if let Some(reason) = self.link_child(&child) {
            self.cancel_self(&reason);
            child.cancel_self(&reason);
        } else if let Some(deadline) = own_deadline {
            child.cancel_at(deadline);
        }
        child
    }

    /// Go's `propagateCancel`: links `child`, or returns the reason if this node is already
    /// cancelled.
    fn link_child(self: &Arc<Self>, child: &Arc<Self>) -> Option<Reason> {
        let guard = Guard::enter();
        let mut child_state = child.state.lock(&guard);
        let mut parent_state = self.state.lock(&guard);
        if parent_state.reason.is_none() {
            parent_state.children.push_back(child.clone());
            child_state.parent = Some(self.clone());
        }
        parent_state.reason.clone()
    }

    fn cancel_at(self: &Arc<Self>, deadline: Instant) {
        if deadline <= Instant::now() {
            return self.cancel(&DEADLINE_EXCEEDED);
        }
        let node = self.clone();
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.reason.is_none() {
            state.timer = Some(AfterFunc::at(deadline.deadline(), move || {
                node.cancel(&DEADLINE_EXCEEDED)
            }));
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.done
            .is_closed()
            .then(|| self.state.lock(&Guard::enter()).reason.clone())?
    }

    /// Cancels this node and its descendants, without recursion. A node that is already cancelled
    /// keeps its reason, and passes that down.
    pub fn cancel(self: &Arc<Self>, reason: &Reason) {
        if self.finished.load(Acquire) {
            return;
        }
        let own = self.cancel_self(reason);
        let mut path: Vec<(Arc<Self>, Reason)> = Vec::new();
        loop {
            let (node, reason) = path
                .last()
                .map_or((self, &own), |(node, reason)| (node, reason));
            let child = node
                .state
                .lock(&Guard::enter())
                .children
                .front()
                .clone_pointer();
            if let Some(child) = child {
                let reason = child.cancel_self(reason);
                path.push((child, reason));
            } else {
                node.remove_from_parent();
                node.finished.store(true, Release);
                if path.pop().is_none() {
                    return;
                }
            }
        }
    }

    /// Cancels only this node, and returns the reason that it ends up with.
    fn cancel_self(&self, reason: &Reason) -> Reason {
        let (reason, timer) = {
            let guard = Guard::enter();
            let mut state = self.state.lock(&guard);
            (
                state.reason.get_or_insert_with(|| reason.clone()).clone(),
                state.timer.take(),
            )
        };
        self.done.close();
        if let Some(timer) = timer {
            timer.stop();
        }
        reason
    }

    fn remove_from_parent(&self) {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        let Some(parent) = state.parent.take() else {
            return;
        };
        // SAFETY: a node that has a parent is among its children.
        let link = unsafe {
            parent
                .state
                .lock(&guard)
                .children
                .cursor_mut_from_ptr(self)
                .remove()
        };
        drop(state);
        drop(guard);
        drop((link, parent));
    }
}
