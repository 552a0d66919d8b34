//! The sharers of a line that are told of interrupts through a channel.
//!
//! There may be any number, so an interrupt only notes that all are *due* a signal, and they are
//! signalled a few at a time, the most urgent first. Each has a ticket, which it renews when it is
//! signalled: it is due if that is older than the latest interrupt. Equals go by their tickets, so
//! further interrupts starve none of them.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use intrusive_collections::{KeyAdapter, RBTree, RBTreeAtomicLink, intrusive_adapter};

use crate::chan::Sender;
use crate::sched::Priority;

const LEVELS: usize = Priority::Highest as usize + 1;

/// Its atomics are used only under the line's lock.
pub struct Waiter {
    pub signal: Sender<()>,
    /// The number of the last interrupt that it has acknowledged.
    pub acked: AtomicU64,
    /// The priority of the goroutine that used it last.
    level: AtomicU8,
    ticket: AtomicU64,
    link: RBTreeAtomicLink,
}

impl Waiter {
    pub fn new(signal: Sender<()>) -> Self {
        Self {
            signal,
            acked: AtomicU64::new(0),
            level: AtomicU8::new(0),
            ticket: AtomicU64::new(0),
            link: RBTreeAtomicLink::new(),
        }
    }
}

intrusive_adapter!(ByTicket = Arc<Waiter>: Waiter { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByTicket {
    type Key = u64;

    fn get_key(&self, waiter: &Waiter) -> u64 {
        waiter.ticket.load(Relaxed)
    }
}

pub struct Waiters {
    levels: [RBTree<ByTicket>; LEVELS],
    len: usize,
    last_ticket: u64,
    /// Those with tickets up to this are due.
    due_up_to: u64,
}

impl Waiters {
    pub const fn new() -> Self {
        Self {
            levels: [const { RBTree::new(ByTicket::NEW) }; LEVELS],
            len: 0,
            last_ticket: 0,
            due_up_to: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The waiter, if there is exactly one.
    pub fn only(&self) -> Option<Arc<Waiter>> {
        let mut firsts = self.levels.iter().filter(|_| self.len == 1);
        firsts.find_map(|level| level.front().clone_pointer())
    }

    /// Adds a waiter, which is not due.
    pub fn add(&mut self, waiter: Arc<Waiter>) {
        self.last_ticket += 1;
        waiter.ticket.store(self.last_ticket, Relaxed);
        self.link(waiter);
    }

    fn link(&mut self, waiter: Arc<Waiter>) {
        self.len += 1;
        self.levels[usize::from(waiter.level.load(Relaxed))].insert(waiter);
    }

    pub fn remove(&mut self, waiter: &Waiter) -> Option<Arc<Waiter>> {
        let level = &mut self.levels[usize::from(waiter.level.load(Relaxed))];
        let removed = level.find_mut(&waiter.ticket.load(Relaxed)).remove()?;
        self.len -= 1;
        Some(removed)
    }

    /// Notes the priority of the goroutine that is about to wait, and signals it if that is due.
    #[inline]
    pub fn prepare_wait(&mut self, waiter: &Waiter, priority: Priority) {
        if waiter.level.load(Relaxed) != priority as u8 || self.is_due(waiter) {
            self.requeue(waiter, priority);
        }
    }

    #[cold]
    fn requeue(&mut self, waiter: &Waiter, priority: Priority) {
        if let Some(waiter) = self.remove(waiter) {
            waiter.level.store(priority as u8, Relaxed);
            self.signal_and_add(waiter);
        }
    }

    pub fn make_all_due(&mut self) {
        self.due_up_to = self.last_ticket;
    }

    #[inline]
    pub fn is_due(&self, waiter: &Waiter) -> bool {
        waiter.ticket.load(Relaxed) <= self.due_up_to
    }

    /// Signals at most `most` of those that are due, and returns whether any still are.
    pub fn signal_some(&mut self, mut most: usize) -> bool {
        for level in (0..LEVELS).rev() {
            loop {
                let due_up_to = self.due_up_to;
                let mut first = self.levels[level].front_mut();
                let is_due = |waiter: &Waiter| waiter.ticket.load(Relaxed) <= due_up_to;
                if !first.get().is_some_and(is_due) {
                    break;
                }
                let Some(waiter) = (most > 0).then(|| first.remove()).flatten() else {
                    return true;
                };
                (self.len, most) = (self.len - 1, most - 1);
                self.signal_and_add(waiter);
            }
        }
        false
    }

    fn signal_and_add(&mut self, waiter: Arc<Waiter>) {
        if self.is_due(&waiter) {
            let _ = waiter.signal.try_send(());
        }
        self.add(waiter);
    }
}
