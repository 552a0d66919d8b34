//! Creating, growing and destroying stacks.

use core::ops::Range;
use core::ptr::NonNull;

use super::PAGE;
use super::frame::{linear, physical};
use super::space::{AddressSpace, AllocPriority, STEP_PAGES, Shortage};
use super::stack::Stack;
use super::state::State;
use super::tables::MAX_NEW_TABLES;
use crate::cpu::events::{self, Event};

/// Why a translation fault could not be handled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The address lies in the guard below a stack.
    Overflow { limit: usize, bounds: Range<usize> },
    /// The stack may grow, but there is no frame for it.
    OutOfMemory,
    /// The address belongs to no stack.
    NotAStack,
}

impl AddressSpace {
    /// Makes a stack that is in use, with its top page mapped. `limit` is at least `min_size`, at
    /// least a page and at most the highest limit.
    #[inline(always)]
    pub fn create(
        &mut self,
        min_size: usize,
        limit: usize,
        priority: AllocPriority,
    ) -> Result<&'static Stack, Shortage> {
        // The page, three tables and a frame of records.
        self.ensure_free(5, priority)?;
        let Some((stack, top)) = self.slots.alloc(&mut self.pool, limit) else {
            // The addresses have run out. Retry if there are retired slots to free, and
            // otherwise ask for more frames than reclaiming could ever find.
            let wanted = if self.slots.has_retired() {
                0
            } else {
                usize::MAX
            };
            self.invalidate();
            return Err(Shortage(wanted));
        };
        stack.reset(top, min_size, limit);
        let page = self.pool.alloc();
        self.tables.map_frame(&mut self.pool, top - PAGE, page);
        stack.set_mapped_pages(1);
        self.stack_pages += 1;
        self.slots.add_resident(stack);
        Ok(stack)
    }

    /// Maps up to a step's worth of the unmapped part of a stack's size. If frames are scarce, it
    /// maps a single page.
    pub fn extend(&mut self, stack: &Stack, priority: AllocPriority) -> Result<(), Shortage> {
        let spare = self
            .free_frames()
            .saturating_sub(AllocPriority::Program.reserve() + MAX_NEW_TABLES);
        let pages = (stack.size() / PAGE - stack.mapped_pages())
            .min(STEP_PAGES)
            .min(spare.max(1));
        self.ensure_free(pages + MAX_NEW_TABLES, priority)?;
        stack.set_mapped_pages(stack.mapped_pages() + pages);
        self.stack_pages += pages;
        self.tables
            .map(&mut self.pool, stack.mapped_bottom(), pages);
        Ok(())
    }

    /// Takes a step towards mapping `address`, which `core` faulted on. If that is not enough, the
    /// instruction faults again.
    pub fn handle_fault(
        &mut self,
        address: usize,
        core: usize,
    ) -> Result<Result<(), Fault>, Shortage> {
        let Some(stack) = self
            .slots
            .find(address)
            .filter(|stack| address < stack.top())
        else {
            return Ok(Err(Fault::NotAStack));
        };
        match stack.word.load() {
            State::Dead { .. } => return Ok(Err(Fault::NotAStack)),
            _ if address < stack.bounds().start => {
                return Ok(Err(Fault::Overflow {
                    limit: stack.limit(),
                    bounds: stack.bounds(),
                }));
            }
            State::InUse | State::Idle { .. } if address < stack.mapped_bottom() => {
                let old_size = stack.size();
                stack.grow_to(stack.top() - address);
                if stack.size() > old_size {
                    events::record_masked(Event::StackGrow {
                        bytes: stack.size() as u64,
                    });
                }
                self.extend(stack, AllocPriority::Stack)?;
            }
            // Another core mapped the page in the meantime.
            State::InUse | State::Idle { .. } => {}
            State::Shrinking { .. } | State::Packing(_) | State::Packed(_) => {
                self.restore_for_fault(stack, core)?;
            }
        }
        Ok(Ok(()))
    }

    /// Destroys a stack that is in use. The pages of a large one are left to later steps.
    #[inline(always)]
    pub fn destroy(&mut self, stack: &'static Stack) {
        self.slots.remove_resident(stack);
        let next = self
            .dead
            .replace(stack)
            .map_or(0, |next| physical(NonNull::from(next).cast()));
        stack.word.store(State::Dead { next });
        self.dead_pages += stack.mapped_pages();
        self.unmap_dead();
    }

    /// Unmaps some pages of a destroyed stack. Returns whether there were any.
    #[inline]
    pub fn unmap_dead(&mut self) -> bool {
        let Some(stack) = self.dead else {
            return false;
        };
        self.dead_pages -= self.trim(stack, 0);
        if stack.mapped_pages() == 0
            && let State::Dead { next } = stack.word.load()
        {
            // SAFETY: `destroy` stored the address of a record, whose slot is not retired yet.
            self.dead = (next != 0).then(|| unsafe { linear(next).cast().as_ref() });
            self.slots.retire(&mut self.pool, stack);
        }
        self.invalidate_if_full();
        true
    }

    /// Unmaps and retires up to a step's worth of pages below the top `keep`. Returns how many.
    #[inline(always)]
    pub fn trim(&mut self, stack: &Stack, keep: usize) -> usize {
        let pages = (stack.mapped_pages() - keep).min(STEP_PAGES);
        self.tables
            .unmap_and_retire(&mut self.pool, stack.mapped_bottom(), pages);
        stack.set_mapped_pages(stack.mapped_pages() - pages);
        self.stack_pages -= pages;
        pages
    }
}
