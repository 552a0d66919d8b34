//! The tree along which contexts end.
//!
//! A parent and its child own each other until the child has ended, which its `Cancel` sees to. So
//! no node has a neighbour left when it is dropped, and dropping does not recurse.
//!
//! A child leaves its parent only once all below it have ended. Whoever ends a node therefore finds
//! any part of the work that another goroutine has begun, and helps with it instead of waiting.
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

#[derive(Clone)]
pub struct Ending {
    pub error: ContextError,
    pub cause: Option<Cause>,
}

const EXPIRED: Ending = Ending {
    error: ContextError::DeadlineExceeded,
    cause: None,
};

pub struct Node {
    pub done: Receiver<()>,
    pub deadline: Option<Instant>,
    /// How many `Cancel`s it has.
    pub cancels: AtomicUsize,
    /// It and all below it have ended, and it has left its parent.
    finished: AtomicBool,
    state: SpinLock<State>,
    /// Belongs to the parent's lock.
    sibling: LinkedListAtomicLink,
}

intrusive_adapter!(Siblings = Arc<Node>: Node { sibling => LinkedListAtomicLink });

#[derive(Default)]
struct State {
    /// Set once, before `done` is closed. No child joins after that.
    ending: Option<Ending>,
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
            cancels: AtomicUsize::new(1),
            finished: AtomicBool::new(false),
            state: SpinLock::new(State::default()),
            sibling: LinkedListAtomicLink::new(),
        })
    }

    /// The caller must see to it that the child is ended.
    pub fn child(self: &Arc<Self>, deadline: Option<Instant>) -> Arc<Self> {
        let own_deadline = deadline.filter(|&own| self.deadline.is_none_or(|other| own < other));
        let child = Self::new(own_deadline.or(self.deadline));
        if let Some(ending) = self.adopt(&child) {
            self.mark(&ending);
            child.mark(&ending);
        } else if let Some(deadline) = own_deadline {
            child.end_at(deadline);
        }
        child
    }

    /// Links `child`, or returns the ending that it is too late for.
    fn adopt(self: &Arc<Self>, child: &Arc<Self>) -> Option<Ending> {
        let guard = Guard::enter();
        let mut below = child.state.lock(&guard);
        let mut above = self.state.lock(&guard);
        if above.ending.is_none() {
            above.children.push_back(child.clone());
            below.parent = Some(self.clone());
        }
        above.ending.clone()
    }

    fn end_at(self: &Arc<Self>, deadline: Instant) {
        if deadline <= Instant::now() {
            return self.end(&EXPIRED);
        }
        let node = self.clone();
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.ending.is_none() {
            state.timer = Some(AfterFunc::at(deadline.deadline(), move || {
                node.end(&EXPIRED)
            }));
        }
    }

    pub fn ending(&self) -> Option<Ending> {
        self.done
            .is_closed()
            .then(|| self.state.lock(&Guard::enter()).ending.clone())?
    }

    /// Ends this node and all below it. One that has ended keeps its ending, and passes that down.
    pub fn end(self: &Arc<Self>, ending: &Ending) {
        if self.finished.load(Acquire) {
            return;
        }
        let own = self.mark(ending);
        let mut path: Vec<(Arc<Self>, Ending)> = Vec::new();
        loop {
            let (node, ending) = path
                .last()
                .map_or((self, &own), |(node, ending)| (node, ending));
            let child = node
                .state
                .lock(&Guard::enter())
                .children
                .front()
                .clone_pointer();
            if let Some(child) = child {
                let ending = child.mark(ending);
                path.push((child, ending));
            } else {
                node.leave_parent();
                node.finished.store(true, Release);
                if path.pop().is_none() {
                    return;
                }
            }
        }
    }

    /// Ends this node alone, and returns the ending that it has.
    fn mark(&self, ending: &Ending) -> Ending {
        let (ending, timer) = {
            let guard = Guard::enter();
            let mut state = self.state.lock(&guard);
            (
                state.ending.get_or_insert_with(|| ending.clone()).clone(),
                state.timer.take(),
            )
        };
        self.done.close();
        if let Some(timer) = timer {
            timer.stop();
        }
        ending
    }

    fn leave_parent(&self) {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        let Some(parent) = state.parent.take() else {
            return;
        };
        // SAFETY: a node that has a parent is among its children.
        let share = unsafe {
            parent
                .state
                .lock(&guard)
                .children
                .cursor_mut_from_ptr(self)
                .remove()
        };
        drop(state);
        drop(guard);
        drop((share, parent));
    }
}
