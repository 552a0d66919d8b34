//! Taking back the dead pages of stacks that are in use.
//!
//! Only the core that runs a goroutine knows its stack pointer. So direct reclaim lists the large
//! stacks that it finds in use, and when it has taken all else, it asks every core to shrink the one
//! that it is on. A stack leaves the list only once it has been seen with its stack pointer and has
//! nothing more to lose, so a goroutine that keeps switching cannot slip past.

#![forbid(unsafe_code)]

use core::time::Duration;

use super::hardware::request_assist_from_all;
use super::space::AddressSpace;
use super::stack::Stack;
use crate::cpu::{MAX_CORES, clock};

/// A stack with fewer pages to lose is not worth an interrupt.
const MIN_PAGES: usize = 16;
/// A core that is masked or reserved never answers.
const TIMEOUT: Duration = Duration::from_millis(100);

pub struct RunningStacks {
    /// Their tops, since a stack may be destroyed while it is listed.
    tops: heapless::Vec<usize, { 2 * MAX_CORES }>,
    /// Those among them whose cores have let a request time out. None waits for them again.
    unanswered: heapless::Vec<usize, { 2 * MAX_CORES }>,
    /// The latest deadline of a request that has waited for the cores to shrink them.
    awaited_until: u64,
}

impl RunningStacks {
    pub const fn new() -> Self {
        Self {
            tops: heapless::Vec::new(),
            unanswered: heapless::Vec::new(),
            awaited_until: 0,
        }
    }

    pub fn is_awaited(&self) -> bool {
        !self.tops.is_empty() && clock::now() < self.awaited_until
    }

    /// Lists a stack that could not be shrunk because it is in use.
    #[cold]
    pub fn note(&mut self, stack: &Stack) {
        if stack.pages_at_stake() >= MIN_PAGES && !self.tops.contains(&stack.top()) {
            // Those that were listed first are the least likely to be still running.
            if self.tops.is_full() {
                self.forget(self.tops[0]);
            }
            _ = self.tops.push(stack.top());
        }
    }

    fn forget(&mut self, top: usize) {
        self.tops.retain(|&listed| listed != top);
        self.unanswered.retain(|&listed| listed != top);
    }
}

/// One request's wait for the other cores.
pub struct Wait {
    /// `None` until it begins.
    deadline: Option<u64>,
    has_asked: bool,
}

impl Wait {
    pub const fn new() -> Self {
        Self {
            deadline: None,
            has_asked: false,
        }
    }
}

impl AddressSpace {
    /// Takes a step of shrinking the listed stacks, or of waiting for that. Returns false if there is
    /// nothing more to hope for. There must be room to isolate a stack.
    pub fn shrink_running(&mut self, wait: &mut Wait) -> bool {
        let is_in_use = |top: usize| self.slots.find(top - 1).is_some_and(Stack::is_in_use);
        let has_hope = |top: &&usize| !self.running.unanswered.contains(top) || !is_in_use(**top);
        let Some(&top) = self.running.tops.iter().rfind(has_hope) else {
            return false;
        };
        let deadline = *wait.deadline.get_or_insert_with(|| clock::after(TIMEOUT));
        if clock::now() >= deadline {
            self.running.unanswered.clone_from(&self.running.tops);
            return false;
        }
        let stack = self.slots.find(top - 1);
        if stack.is_some_and(Stack::is_in_use) {
            self.running.awaited_until = self.running.awaited_until.max(deadline);
            if !core::mem::replace(&mut wait.has_asked, true) {
                request_assist_from_all();
            }
            return true;
        }
        // It is listed again if it is resumed before it has shrunk.
        self.running.forget(top);
        if let Some(stack) = stack {
            self.isolate_if_idle(stack);
        }
        wait.has_asked = false;
        true
    }

    /// Unmaps some of what this core's goroutine, with stack pointer `sp`, no longer uses. Returns
    /// whether there was any.
    pub fn shrink_own(&mut self, sp: usize) -> bool {
        let is_own = |stack: &&Stack| sp <= stack.top() && stack.is_in_use();
        let Some(stack) = self.slots.find(sp.wrapping_sub(1)).filter(is_own) else {
            return false;
        };
        let keep = stack.pages_needed(sp).max(1);
        if keep == stack.mapped_pages() {
            self.running.forget(stack.top());
            return false;
        }
        if self.prune_if_due() {
            return true;
        }
        self.trim(stack, keep);
        stack.shrink_to_mapped();
        // This core's goroutine may grow into these addresses as soon as the step ends, so the
        // invalidation cannot be deferred.
        self.invalidate();
        self.invalidate_if_full();
        true
    }
}
