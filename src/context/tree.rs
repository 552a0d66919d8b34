//! The cancellation tree. A [`Node`] is Go's `cancelCtx` and `timerCtx`.
//!
//! A parent and its child hold `Arc`s of each other until the child is cancelled, which dropping
//! its `Cancel` guarantees. So a node is unlinked before it is dropped, and dropping does not
//! recurse.
//!
//! A child is unlinked only once all its descendants are cancelled. A concurrent cancellation of an
//! ancestor therefore finds the unfinished subtree, and helps with it instead of waiting.
//!
//! A deadline needs no cancellation: each node's channel closes by the clock, at the earliest deadline
//! on its way to the root.
//!
//! An urgent goroutine that waits on a node raises the priority of that node and of its ancestors. A
//! cancellation makes a pass over the tree for each priority, from the highest down, so such a
//! goroutine hears of it before any number of others.
//!
//! A child's lock comes before its parent's. No node or cause is dropped under either.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};

use super::{Cause, ContextError};
use crate::chan::timer::{self, Closer};
use crate::chan::{self, Receiver};
use crate::cpu::{Guard, SpinLock};
use crate::sched::Priority;
use crate::time::Instant;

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
    /// Set once: before `done` is closed, unless the deadline does that. No child is linked afterwards.
    reason: Option<Reason>,
    /// `Some` for as long as this node is among that one's children.
    parent: Option<Arc<Node>>,
    /// No goroutine that waits on it or a descendant is more urgent. It is the parent's list that has it.
    priority: Priority,
    children: [LinkedList<Siblings>; Priority::ALL.len()],
}

impl Node {
    pub fn root() -> Arc<Self> {
        Arc::new(Self::new(chan::never(), None))
    }

    fn new(done: Receiver<()>, deadline: Option<Instant>) -> Self {
        Self {
            done,
            deadline,
            cancel_handles: AtomicUsize::new(1),
            finished: AtomicBool::new(false),
            state: SpinLock::new(State::default()),
            sibling: LinkedListAtomicLink::new(),
        }
    }

    /// The caller must cancel the child eventually, or it leaks.
    pub fn child(self: &Arc<Self>, deadline: Option<Instant>) -> Arc<Self> {
        let deadline = deadline.into_iter().chain(self.deadline).min();
        let child = Arc::new_cyclic(|child: &Weak<Self>| {
            Self::new(timer::closing_at(deadline, child.clone()), deadline)
        });
        if let Some(reason) = self.link_child(&child) {
            self.done.close(Priority::Highest);
            child.cancel(&reason);
        }
        child
    }

    /// Go's `propagateCancel`: links `child`, or gives it the reason and returns that if this
    /// node is already cancelled.
    fn link_child(self: &Arc<Self>, child: &Arc<Self>) -> Option<Reason> {
        let guard = Guard::enter();
        let mut child_state = child.state.lock(&guard);
        let mut parent_state = self.state.lock(&guard);
        if parent_state.reason.is_none() {
            parent_state.children[Priority::Normal as usize].push_back(child.clone());
            child_state.parent = Some(self.clone());
        }
        child_state.reason.clone_from(&parent_state.reason);
        parent_state.reason.clone()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.done.is_closed().then(|| {
            let guard = Guard::enter();
            self.state
                .lock(&guard)
                .reason
                .get_or_insert(DEADLINE_EXCEEDED)
                .clone()
        })
    }

    /// Cancels this node and its descendants, with neither recursion nor memory. A node that has
    /// ended already keeps its reason, and passes that down.
    pub fn cancel(self: &Arc<Self>, reason: &Reason) {
        if self.finished.load(Acquire) {
            return;
        }
        let highest = self.set_reason(reason);
        for &priority in Priority::ALL[..=highest as usize].iter().rev() {
            self.done.close(priority);
            // `None` stands for this node.
            let mut at: Option<Arc<Self>> = None;
            loop {
                if let Some((child, reason)) = at.as_ref().unwrap_or(self).first_child(priority) {
                    child.set_reason(&reason);
                    child.done.close(priority);
                    at = Some(child);
                    continue;
                }
                let parent = at.as_ref().unwrap_or(self).end_pass(priority);
                if at.is_none() {
                    break;
                }
                // Without a parent, another cancellation has been there, and this starts from the top.
                at = parent.filter(|parent| !Arc::ptr_eq(parent, self));
            }
        }
    }

    /// Notes why it ends, unless it has ended already. Returns its priority.
    fn set_reason(&self, reason: &Reason) -> Priority {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        let has_expired = || {
            self.deadline
                .is_some_and(|deadline| deadline <= Instant::now())
        };
        state.reason.get_or_insert_with(|| {
            if has_expired() {
                DEADLINE_EXCEEDED
            } else {
                reason.clone()
            }
        });
        state.priority
    }

    /// A child of at least priority `least`, with this node's reason.
    fn first_child(&self, least: Priority) -> Option<(Arc<Self>, Reason)> {
        let guard = Guard::enter();
        let state = self.state.lock(&guard);
        let mut lists = state.children[least as usize..].iter().rev();
        let child = lists.find_map(|list| list.front().clone_pointer())?;
        Some(child).zip(state.reason.clone())
    }

    /// Notes that nobody of `priority` waits here or below any more. After the pass for Normal, that
    /// unlinks the node. Returns the parent that it had.
    fn end_pass(&self, priority: Priority) -> Option<Arc<Self>> {
        if let Some(lower) = (priority as usize).checked_sub(1) {
            return self.change_priority(|old| old.min(Priority::ALL[lower])).1;
        }
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        let parent = state.parent.take();
        if let Some(parent) = &parent {
            // SAFETY: it is among that one's children. The caller's own reference keeps it alive.
            unsafe { self.leave(&mut parent.state.lock(&guard), state.priority) };
        }
        self.finished.store(true, Release);
        parent
    }

    /// Moves it to its parent's list for the new priority. Returns the old one, and that parent.
    fn change_priority(
        &self,
        change: impl FnOnce(Priority) -> Priority,
    ) -> (Priority, Option<Arc<Self>>) {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        let (old, new) = (state.priority, change(state.priority));
        state.priority = new;
        if let Some(parent) = state.parent.as_ref().filter(|_| new != old) {
            let mut parent = parent.state.lock(&guard);
            // SAFETY: it is among that one's children.
            let this = unsafe { self.leave(&mut parent, old) };
            parent.children[new as usize].push_back(this);
        }
        (old, state.parent.clone())
    }

    /// # Safety
    /// It is among the children of `parent`, at `priority`.
    unsafe fn leave(&self, parent: &mut State, priority: Priority) -> Arc<Self> {
        // SAFETY: the caller's promise.
        let mut cursor = unsafe { parent.children[priority as usize].cursor_mut_from_ptr(self) };
        cursor.remove().expect("the cursor is at this node")
    }
}

impl Closer for Node {
    fn expedite(&self, priority: Priority) {
        let raise = |node: &Self| {
            let (old, parent) = node.change_priority(|old| old.max(priority));
            parent.filter(|_| old < priority)
        };
        core::iter::successors(raise(self), |node| raise(node)).for_each(drop);
    }
}
