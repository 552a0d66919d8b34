//! Packing and shrinking idle stacks, and undoing that.
//!
//! Another core may be writing to an idle stack through a reference, so the order is fixed:
//!
//! 1. *Isolate*: take the stack by a compare-and-swap of its state word, unmap it, and queue it.
//! 2. Invalidate every TLB, once for the whole queue. From here on any access faults.
//! 3. *Finish*: copy the live bytes to the store, a set of slabs, and free the page. A stack that
//!    only shrank is idle again.
//!
//! The lock is released between these steps. A core that needs an isolated stack meanwhile takes it
//! out of the queue, and does the invalidation itself if that is still pending.

use core::ptr;

use super::PAGE;
use super::frame::{Frame, linear, physical};
use super::hardware::copy;
use super::relaxed::RelaxedAccess;
use super::slabs::{SizeClass, Spans};
use super::space::{AddressSpace, AllocPriority, Shortage};
use super::stack::Stack;
use super::state::{Saved, State};
use crate::cpu::MAX_CORES;
use crate::cpu::events::{self, Event};

/// The most stacks that share one invalidation. An index into the queue fits in a byte.
pub const BATCH: usize = u8::MAX as usize + 1;

/// A stack that is too large to be isolated in one step.
#[derive(Clone, Copy)]
struct Isolation {
    stack: &'static Stack,
    sp: usize,
    /// The pages that it will keep: none if it is to be packed.
    keep: usize,
}

pub struct Packer {
    isolation: Option<Isolation>,
    /// A ring buffer. A stack that is put back leaves `None`.
    queue: [Option<&'static Stack>; BATCH],
    /// How many entries have ever been queued, invalidated and finished.
    queued: usize,
    invalidated: usize,
    finished: usize,
    store: [Spans; SizeClass::COUNT],
    store_pages: usize,
    /// The top of the stack that each core last restored by faulting on it. Were it packed again
    /// before the faulting instruction is retried, that instruction might never complete.
    last_faulted: [usize; MAX_CORES],
}

impl Packer {
    pub const fn new() -> Self {
        Self {
            isolation: None,
            queue: [None; BATCH],
            queued: 0,
            invalidated: 0,
            finished: 0,
            store: [const { Spans::new() }; SizeClass::COUNT],
            store_pages: 0,
            last_faulted: [0; MAX_CORES],
        }
    }

    pub fn store_pages(&self) -> usize {
        self.store_pages
    }

    /// Notes that every TLB has just been invalidated.
    pub fn invalidated(&mut self) {
        self.invalidated = self.queued;
    }

    #[inline(always)]
    pub fn awaiting_invalidation(&self) -> usize {
        self.queued - self.invalidated
    }

    /// Whether there is room for [`AddressSpace::isolate`].
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.isolation.is_none() && self.queued - self.finished < BATCH
    }

    /// Whether some core may be about to retry an access to `stack`.
    pub fn has_pending_access(&self, stack: &Stack) -> bool {
        self.last_faulted.contains(&stack.top())
    }
}

impl AddressSpace {
    /// Starts to shrink `stack` to `keep` pages, or to pack it if that is 0, unless its state is no
    /// longer `idle`. Returns the number of pages unmapped so far.
    #[inline]
    pub fn isolate(&mut self, stack: &'static Stack, idle: State, keep: usize) -> usize {
        match idle {
            State::Idle { sp, .. } if stack.word.exchange(idle, State::Shrinking { sp }) => {
                self.isolate_step(Isolation { stack, sp, keep })
            }
            _ => 0,
        }
    }

    /// Takes the next step of an unfinished isolation. Returns whether there was one.
    #[inline]
    pub fn continue_isolation(&mut self) -> bool {
        self.packer
            .isolation
            .take()
            .map(|isolation| self.isolate_step(isolation))
            .is_some()
    }

    fn isolate_step(&mut self, isolation: Isolation) -> usize {
        let Isolation { stack, sp, keep } = isolation;
        let mut pages = 0;
        if stack.mapped_pages() > keep.max(1) {
            pages = self.trim(stack, keep.max(1));
            stack.shrink_to_mapped();
            stack.oversized.set(false);
            self.invalidate_if_full();
            if stack.mapped_pages() > keep.max(1) {
                self.packer.isolation = Some(isolation);
                return pages;
            }
        }
        if keep == 0 {
            let len = stack.top() - sp;
            self.tables
                .unmap(&mut self.pool, stack.mapped_bottom(), 1, |page| {
                    let physical = page.physical() + (PAGE - len) as u64;
                    stack.word.store(State::Packing(Saved { physical, len }));
                });
            stack.set_mapped_pages(0);
            stack.shrink_to_mapped();
            self.slots.remove_resident(stack);
            pages += 1;
        }
        let queue_index = self.packer.queued % BATCH;
        stack.queue_index.set(queue_index as u8);
        self.packer.queue[queue_index] = Some(stack);
        self.packer.queued += 1;
        self.invalidate_if_full();
        pages
    }

    /// Finishes the next entry in the queue that has been invalidated, if there is one, and returns
    /// the number of bytes copied.
    #[inline]
    pub fn finish_next(&mut self) -> Option<usize> {
        if self.packer.finished == self.packer.invalidated {
            return None;
        }
        let entry = self.packer.queue[self.packer.finished % BATCH].take();
        self.packer.finished += 1;
        let Some(stack) = entry else {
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
            _ => unreachable!("only isolated stacks are queued"),
        }
    }

    /// Copies the live bytes to the store. This needs no free frame: when the store is full, the
    /// stack's own page becomes part of it.
    #[inline(always)]
    fn move_to_store(&mut self, saved: Saved) -> Saved {
        let (page, len) = (page_of(saved), saved.len);
        self.stack_pages -= 1;
        let Some(class) = SizeClass::of(len) else {
            self.pool.free(page);
            return Saved { physical: 0, len };
        };
        let spans = &mut self.packer.store[class.index()];
        let free_block = spans.alloc();
        let block = free_block.unwrap_or(page.start());
        // SAFETY: no core can reach the page any more, and its live bytes lie in its upper half.
        unsafe {
            copy(linear(saved.physical).as_ptr(), block.as_ptr(), len);
            if free_block.is_some() {
                self.pool.free(page);
            } else {
                spans.add_span(class, page);
                self.packer.store_pages += 1;
            }
        }
        Saved {
            physical: physical(block),
            len,
        }
    }

    /// Maps an isolated or packed stack for its goroutine, leaves it in use, and returns its stack
    /// pointer. Returns `None` if it is neither.
    pub fn restore_to_run(&mut self, stack: &Stack) -> Result<Option<usize>, Shortage> {
        let sp = self.restore(stack)?;
        if sp.is_some() {
            stack.word.store(State::InUse);
        }
        Ok(sp)
    }

    /// Maps an isolated or packed stack that `core` has faulted on, and leaves it idle.
    pub fn restore_for_fault(&mut self, stack: &Stack, core: usize) -> Result<(), Shortage> {
        if let Some(sp) = self.restore(stack)? {
            self.packer.last_faulted[core] = stack.top();
            stack.word.store(State::Idle {
                sp,
                age: 0,
                faulted: true,
            });
        }
        Ok(())
    }

    fn restore(&mut self, stack: &Stack) -> Result<Option<usize>, Shortage> {
        /// A page and three tables.
        const FRAMES: usize = 4;
        let state = stack.word.load();
        let page = match state {
            State::InUse | State::Idle { .. } | State::Dead { .. } => return Ok(None),
            State::Shrinking { sp } => {
                self.put_back(stack);
                return Ok(Some(sp));
            }
            State::Packing(saved) => {
                self.ensure_free(FRAMES, AllocPriority::Stack)?;
                self.put_back(stack);
                page_of(saved)
            }
            State::Packed(saved) => {
                self.ensure_free(FRAMES, AllocPriority::Stack)?;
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

    /// Cancels the isolation of `stack`, and leaves no stale translation of it in any TLB.
    fn put_back(&mut self, stack: &Stack) {
        let packer = &mut self.packer;
        let unfinished = packer
            .isolation
            .take_if(|isolation| ptr::eq(isolation.stack, stack));
        if unfinished.is_some() {
            self.running.note(stack);
        }
        let stale = unfinished.is_some() || {
            let queue_index = usize::from(stack.queue_index.get());
            packer.queue[queue_index] = None;
            queue_index.wrapping_sub(packer.invalidated) % BATCH < packer.awaiting_invalidation()
        };
        if stale {
            self.invalidate();
        }
    }

    #[inline(always)]
    fn move_from_store(&mut self, Saved { physical, len }: Saved) -> Frame {
        let page = self.pool.alloc();
        self.stack_pages += 1;
        if let Some(class) = SizeClass::of(len) {
            // SAFETY: the block came from this class of the store, and the page is not mapped yet.
            let emptied = unsafe {
                copy(
                    linear(physical).as_ptr(),
                    page.start().add(PAGE - len).as_ptr(),
                    len,
                );
                self.packer.store[class.index()].free(linear(physical))
            };
            if let Some(span) = emptied {
                self.packer.store_pages -= 1;
                self.pool.free(span);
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
