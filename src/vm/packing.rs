//! Packing and shrinking idle stacks, and undoing that.
//!
//! Another core may be writing to an idle stack through a borrow, so the order is fixed:
//!
//! 1. *Seal*: win the state word, unmap, and join a queue.
//! 2. Invalidate every TLB, once for the whole queue. From here on any access faults.
//! 3. *Finish*: copy the live bytes to the store and free the page. A stack that only shrank is
//!    idle again.
//!
//! The lock is released between these steps. Whoever needs a sealed stack meanwhile takes it out
//! of the queue, after the invalidation if that has not happened yet.

use core::ptr;

use super::PAGE;
use super::field::Field;
use super::frame::{Frame, linear, physical};
use super::slabs::{Class, Spans};
use super::space::{AllocPriority, Short, Space};
use super::stack::Stack;
use super::state::{Saved, State};
use crate::cpu::MAX_CORES;
use crate::cpu::events::{self, Event};

/// The most stacks that share one invalidation. A ticket is an index into the queue.
pub const BATCH: usize = u8::MAX as usize + 1;

/// A stack that is being sealed over several steps.
#[derive(Clone, Copy)]
struct Sealing {
    stack: &'static Stack,
    sp: usize,
    /// The pages that it will keep: none if it is to be packed.
    keep: usize,
}

pub struct Packer {
    sealing: Option<Sealing>,
    /// A ring. Reopened stacks leave holes.
    queue: [Option<&'static Stack>; BATCH],
    /// How many places in the queue have ever been filled, invalidated and finished.
    sealed: usize,
    invalidated: usize,
    finished: usize,
    store: [Spans; Class::COUNT],
    store_pages: usize,
    /// The stack that each core last unpacked through a borrow. Were it packed again before the
    /// faulting instruction ran, that instruction might never complete.
    borrowed: [usize; MAX_CORES],
}

impl Packer {
    pub const fn new() -> Self {
        Self {
            sealing: None,
            queue: [None; BATCH],
            sealed: 0,
            invalidated: 0,
            finished: 0,
            store: [const { Spans::new() }; Class::COUNT],
            store_pages: 0,
            borrowed: [0; MAX_CORES],
        }
    }

    pub fn store_pages(&self) -> usize {
        self.store_pages
    }

    /// Notes that every TLB has just been invalidated.
    pub fn invalidated(&mut self) {
        self.invalidated = self.sealed;
    }

    #[inline(always)]
    pub fn awaiting_invalidation(&self) -> usize {
        self.sealed - self.invalidated
    }

    /// Whether [`Space::seal`] may be called.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.sealing.is_none() && self.sealed - self.finished < BATCH
    }

    /// Whether some core may be about to retry an access to `stack`.
    pub fn is_borrowed(&self, stack: &Stack) -> bool {
        self.borrowed.contains(&stack.top())
    }
}

impl Space {
    /// Starts to cut `stack` down to `keep` pages, or to pack it if that is none, unless its state
    /// is no longer `idle`. Returns the number of pages unmapped so far.
    #[inline]
    pub fn seal(&mut self, stack: &'static Stack, idle: State, keep: usize) -> usize {
        match idle {
            State::Idle { sp, .. } if stack.word.exchange(idle, State::Shrinking { sp }) => {
                self.advance(Sealing { stack, sp, keep })
            }
            _ => 0,
        }
    }

    /// Goes on with a stack that was too large to seal at once. Returns whether there was one.
    #[inline]
    pub fn continue_sealing(&mut self) -> bool {
        self.packer
            .sealing
            .take()
            .map(|sealing| self.advance(sealing))
            .is_some()
    }

    fn advance(&mut self, sealing: Sealing) -> usize {
        let Sealing { stack, sp, keep } = sealing;
        let mut pages = 0;
        if stack.mapped_pages() > keep.max(1) {
            pages = self.trim(stack, keep.max(1));
            stack.halve_to_mapped();
            stack.oversized.set(false);
            self.limit_backlog();
            if stack.mapped_pages() > keep.max(1) {
                self.packer.sealing = Some(sealing);
                return pages;
            }
        }
        if keep == 0 {
            let len = stack.top() - sp;
            self.tables
                .unmap(&mut self.pool, stack.floor(), 1, |_, page| {
                    let physical = page.physical() + (PAGE - len) as u64;
                    stack.word.store(State::Packing(Saved { physical, len }));
                });
            stack.set_mapped_pages(0);
            stack.halve_to_mapped();
            self.slots.remove_resident(stack);
            pages += 1;
        }
        let ticket = self.packer.sealed % BATCH;
        stack.ticket.set(ticket as u8);
        self.packer.queue[ticket] = Some(stack);
        self.packer.sealed += 1;
        self.limit_backlog();
        pages
    }

    /// Finishes the next place in the queue that has been invalidated, if there is one, and
    /// returns the number of bytes copied.
    #[inline]
    pub fn finish_next(&mut self) -> Option<usize> {
        if self.packer.finished == self.packer.invalidated {
            return None;
        }
        let place = self.packer.queue[self.packer.finished % BATCH].take();
        self.packer.finished += 1;
        let Some(stack) = place else {
            return Some(0);
        };
        match stack.word.load() {
            State::Packing(saved) => {
                stack.word.store(State::Packed(self.move_to_store(saved)));
                events::record_masked(Event::StackPack {
                    bytes: saved.len as u64,
                });
                Some(saved.len)
            }
            State::Shrinking { sp } => {
                stack.word.store(State::idle(sp));
                Some(0)
            }
            _ => unreachable!("only sealed stacks are queued"),
        }
    }

    /// Needs no free frame: when the store is full, the stack's own page becomes part of it.
    #[inline(always)]
    fn move_to_store(&mut self, saved: Saved) -> Saved {
        let (page, len) = (page_of(saved), saved.len);
        self.stack_pages -= 1;
        let Some(class) = Class::of(len) else {
            self.pool.give(page);
            return Saved { physical: 0, len };
        };
        let spans = &mut self.packer.store[class.index()];
        let free_block = spans.take();
        let block = free_block.unwrap_or(page.start());
        // SAFETY: no core can reach the page any more, and its live bytes lie in its upper half.
        unsafe {
            linear(saved.physical).copy_to_nonoverlapping(block, len);
            if free_block.is_some() {
                self.pool.give(page);
            } else {
                spans.open(class, page);
                self.packer.store_pages += 1;
            }
        }
        Saved {
            physical: physical(block),
            len,
        }
    }

    /// Maps a sealed or packed stack for its goroutine, leaves it in use, and returns its stack
    /// pointer. Returns `None` if it is neither.
    pub fn reopen_to_run(&mut self, stack: &Stack) -> Result<Option<usize>, Short> {
        self.relieve();
        let sp = self.reopen(stack)?;
        if sp.is_some() {
            stack.word.store(State::InUse);
        }
        Ok(sp)
    }

    /// Maps a sealed or packed stack that `core` has touched, and leaves it idle.
    pub fn reopen_for_borrower(&mut self, stack: &Stack, core: usize) -> Result<(), Short> {
        if let Some(sp) = self.reopen(stack)? {
            self.packer.borrowed[core] = stack.top();
            stack.word.store(State::Idle {
                sp,
                age: 0,
                touched: true,
            });
        }
        Ok(())
    }

    fn reopen(&mut self, stack: &Stack) -> Result<Option<usize>, Short> {
        /// A page and three tables.
        const FRAMES: usize = 4;
        let state = stack.word.load();
        let page = match state {
            State::InUse | State::Idle { .. } | State::Dead { .. } => return Ok(None),
            State::Shrinking { sp } => {
                self.unseal(stack);
                return Ok(Some(sp));
            }
            State::Packing(saved) => {
                self.secure(FRAMES, AllocPriority::Stack)?;
                self.unseal(stack);
                page_of(saved)
            }
            State::Packed(saved) => {
                self.secure(FRAMES, AllocPriority::Stack)?;
                events::record_masked(Event::StackUnpack {});
                self.move_from_store(saved)
            }
        };
        self.tables
            .map_frame(&mut self.pool, stack.top() - PAGE, page);
        stack.set_mapped_pages(1);
        self.slots.add_resident(stack);
        Ok(stack.saved_sp(state))
    }

    /// Takes `stack` out of the packer's hands, with no stale translation of it left anywhere.
    fn unseal(&mut self, stack: &Stack) {
        let packer = &mut self.packer;
        let stale = packer
            .sealing
            .take_if(|sealing| ptr::eq(sealing.stack, stack))
            .is_some()
            || {
                let ticket = usize::from(stack.ticket.get());
                packer.queue[ticket] = None;
                ticket.wrapping_sub(packer.invalidated) % BATCH < packer.awaiting_invalidation()
            };
        if stale {
            self.invalidate();
        }
    }

    #[inline(always)]
    fn move_from_store(&mut self, Saved { physical, len }: Saved) -> Frame {
        let page = self.pool.take();
        self.stack_pages += 1;
        if let Some(class) = Class::of(len) {
            // SAFETY: the block came from this class of the store, and the page is not mapped yet.
            let emptied = unsafe {
                linear(physical).copy_to_nonoverlapping(page.start().add(PAGE - len), len);
                self.packer.store[class.index()].give(linear(physical))
            };
            if let Some(span) = emptied {
                self.packer.store_pages -= 1;
                self.pool.give(span);
            }
        }
        page
    }
}

/// The frame whose end holds the bytes of a stack that is packing.
#[inline(always)]
fn page_of(Saved { physical, len }: Saved) -> Frame {
    // SAFETY: it was the stack's top page.
    unsafe { Frame::at(physical + len as u64 - 1) }
}
