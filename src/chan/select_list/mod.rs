//! A select over a list that is built at run time, like Go's `reflect.Select`.
//!
//! Only one case is selected, so all cases with the same message type share one `SelectSlot`. The
//! slots lie in a heap block that moves into the `SelectedOperation`, since that may outlive the
//! list.

mod memory;
mod operation;

use alloc::boxed::Box;
use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::time::Duration;
use core::{fmt, mem};

use self::memory::with_scratch;
pub(super) use self::memory::{Block, Lists};
use self::operation::MessageVtable;
pub use self::operation::SelectedOperation;
use super::channel::Channel;
use super::scratch::SCRATCH;
use super::select::{Case, complete_one};
use super::state::Timeout;
use super::{Receiver, SelectTimeoutError, Sender, TrySelectError};
use crate::cpu::clock::{self, Instant};

/// Waits on a list of channel operations that is built at run time. For a fixed list,
/// [`select!`](crate::select) is shorter and faster.
///
/// Each ready operation is equally likely to be chosen. A goroutine reuses the memory of its last
/// `Select`, so making one in every iteration of a loop allocates nothing.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::chan::{self, Select};
///
/// # #[gobare::main]
/// # fn main() {
/// let channels = [chan::unbounded(), chan::unbounded(), chan::unbounded()];
/// channels[2].0.send("hello").unwrap();
///
/// let mut select = Select::new();
/// for (_, receiver) in &channels {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&channels[index].1)), (2, Ok("hello")));
/// # }
/// ```
#[derive(Clone)]
pub struct Select<'a> {
    lists: ManuallyDrop<Box<Lists>>,
    /// The layout of a block that holds all the slots.
    layout: Layout,
    /// The start of the block that the cases' slots last pointed into. It may dangle: `choose`
    /// rebases the slots on a new block, keeping their offsets.
    base: *mut u8,
    next_index: u32,
    borrows: PhantomData<&'a ()>,
}

/// The offset in the block of the `SelectSlot` for one message type.
#[derive(Clone, Copy)]
struct SlotEntry {
    vtable: &'static MessageVtable,
    offset: usize,
}

impl<'a> Select<'a> {
    /// An empty list.
    #[inline]
    pub fn new() -> Self {
        let first = || {
            SCRATCH.init();
            Box::default()
        };
        Self {
            lists: ManuallyDrop::new(
                with_scratch(|scratch| scratch.lists.take()).unwrap_or_else(first),
            ),
            layout: Layout::new::<()>(),
            base: ptr::null_mut(),
            next_index: 0,
            borrows: PhantomData,
        }
    }

    /// Adds a receive, and returns its index. Indices count up from 0.
    #[inline]
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        // SAFETY: `choose` points the case at an empty slot before it is attempted.
        let case =
            unsafe { Case::new::<T, false>(self.next_index, &receiver.channel, self.slot_for()) };
        self.add(case)
    }

    /// Adds a send, and returns its index. The message is given once the send has been chosen.
    #[inline]
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        sender.channel.allow_deferred_sends();
        // SAFETY: as in `recv`, and the `attempt` below expects an empty slot.
        let mut case =
            unsafe { Case::new::<T, true>(self.next_index, &sender.channel, self.slot_for()) };
        // SAFETY: the caller holds the lock, and the slot is that of an empty `SelectSlot`.
        case.attempt = |_, state, slot| unsafe { Channel::<T>::reserve(state, slot.cast()) };
        self.add(case)
    }

    #[inline]
    fn add(&mut self, case: Case<'a>) -> usize {
        let index = case.index;
        self.next_index = index
            .checked_add(1)
            .expect("too many operations have been added to a `Select`");
        // SAFETY: `self` borrows for `'a`, and the cases are cleared when it is dropped.
        self.lists
            .cases
            .push(unsafe { mem::transmute::<Case<'a>, Case<'static>>(case) });
        let Lists { cases, waiters, .. } = &mut **self.lists;
        waiters.reserve(cases.len());
        index as usize
    }

    #[inline]
    fn slot_for<T>(&mut self) -> *mut Option<T> {
        let vtable = MessageVtable::of::<T>();
        let known = self
            .lists
            .entries
            .iter()
            .find(|entry| ptr::eq(entry.vtable, vtable));
        let offset = known.map(|entry| entry.offset);
        let offset = offset.unwrap_or_else(|| self.add_entry(vtable));
        self.base.wrapping_add(offset).cast()
    }

    fn add_entry(&mut self, vtable: &'static MessageVtable) -> usize {
        let offset;
        (self.layout, offset) = self
            .layout
            .extend(vtable.slot_layout)
            .expect("the messages fit in memory");
        self.lists.entries.push(SlotEntry { vtable, offset });
        // So that selecting needs no memory.
        Block::take(self.layout).recycle();
        offset
    }

    /// Takes an operation off the list. The others keep their indices.
    ///
    /// # Panics
    /// If no operation on the list has that index.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        let cases = &mut self.lists.cases;
        let Some(position) = cases.iter().position(|case| case.index as usize == index) else {
            panic!("the `Select` has no operation with index {index}");
        };
        cases.remove(position);
    }

    /// Waits until an operation is ready, and chooses it. One on a closed channel is ready.
    ///
    /// # Panics
    /// If the list is empty.
    #[inline]
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        assert!(
            !self.lists.cases.is_empty(),
            "the `Select` has no operation to wait for"
        );
        self.choose(Timeout::Never)
            .expect("only a choice ends the wait")
    }

    /// Chooses an operation if one is ready now. Interrupt handlers may call it.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.choose(Timeout::Immediate).ok_or(TrySelectError)
    }

    /// As [`select`](Self::select), waiting at most `timeout`.
    pub fn select_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.choose(Timeout::until(clock::after(timeout)))
            .ok_or(SelectTimeoutError)
    }

    /// As [`select`](Self::select), waiting until `deadline` at the latest.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.choose(Timeout::until(deadline.deadline()))
            .ok_or(SelectTimeoutError)
    }

    fn choose(&mut self, timeout: Timeout) -> Option<SelectedOperation<'a>> {
        let block = Block::take(self.layout);
        let (
            start,
            Lists {
                cases,
                entries,
                waiters,
            },
        ) = (block.start, &mut **self.lists);
        let before = mem::replace(&mut self.base, start.as_ptr());
        for case in cases.iter_mut() {
            let offset = case.slot.addr().wrapping_sub(before.addr());
            case.slot = self.base.wrapping_add(offset).cast();
        }
        for entry in entries.iter() {
            // SAFETY: the block has room for a `SelectSlot` of that type at that offset.
            unsafe { (entry.vtable.init)(start.add(entry.offset)) };
        }
        let waiters = NonNull::from_mut(waiters.spare_capacity_mut()).cast();
        // SAFETY: every slot has just been reset, and there is space for a waiter for each case.
        let Some(case) = unsafe { complete_one::<true>(cases, timeout, waiters) }
            .map(|position| &cases[position])
        else {
            block.recycle();
            return None;
        };
        let offset = case.slot.addr() - self.base.addr();
        let entry = entries
            .iter()
            .find(|entry| entry.offset == offset)
            .expect("every case has a slot");
        // SAFETY: the case has been selected, and its `SelectSlot` is of that type and lies in the
        // block. The copy is never attempted.
        Some(unsafe { SelectedOperation::new(case.duplicate(), entry.vtable, block) })
    }
}

impl Default for Select<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Select<'_> {
    #[inline]
    fn drop(&mut self) {
        self.lists.cases.clear();
        self.lists.entries.clear();
        // SAFETY: the field is not used again.
        let lists = unsafe { ManuallyDrop::take(&mut self.lists) };
        with_scratch(|scratch| scratch.lists.replace(Some(lists)));
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Select")
            .field("operations", &self.lists.cases.len())
            .finish()
    }
}
