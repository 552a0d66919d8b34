//! The operation that a `Select` has chosen.

use core::alloc::Layout;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::memory::Block;
use crate::chan::channel::Channel;
use crate::chan::reservation::SelectSlot;
use crate::chan::select::Case;
use crate::chan::state::Side;
use crate::chan::{Receiver, RecvError, SendError, Sender, sender};

/// The type-erased operations that a `Select` needs for one message type.
pub struct MessageVtable {
    pub slot_layout: Layout,
    /// Writes an empty `SelectSlot`.
    pub init: unsafe fn(NonNull<u8>),
    /// Cancels a selected send's reservation, or puts a received message back.
    undo: unsafe fn(&Case),
}

impl MessageVtable {
    #[inline(always)]
    pub fn of<T>() -> &'static Self {
        const {
            &Self {
                slot_layout: Layout::new::<SelectSlot<T>>(),
                // SAFETY: the caller has room for a `SelectSlot` there.
                init: |select_slot| unsafe { select_slot.cast().write(SelectSlot::<T>::EMPTY) },
                undo: undo::<T>,
            }
        }
    }
}

/// # Safety
/// `case` is on a channel of `T`, has been chosen, and is not used again.
unsafe fn undo<T>(case: &Case) {
    // SAFETY: the caller's promise.
    unsafe {
        let channel = case.state.cast::<Channel<T>>().as_ref();
        if case.side == Side::Send {
            channel.commit(case.slot.cast(), &mut None);
        } else if let Some(message) = case.slot.cast::<Option<T>>().read() {
            channel.put_back(message);
        }
    }
}

/// The operation that a [`Select`](super::Select) has chosen, to be completed with the method and
/// the channel that its [`index`](Self::index) stands for. That never waits.
///
/// Complete a send promptly: a receiver may be waiting for it, past its own time limit. Dropping
/// the operation undoes the selection, so a message stays first in its channel. Forgetting it leaks
/// what it holds: a message, a unit of capacity, or that receiver, which then waits for ever, as
/// with crossbeam.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::chan::{self, Select};
///
/// # #[gobare::main]
/// # fn main() {
/// let (tx, rx) = chan::bounded(1);
/// let mut select = Select::new();
/// let (receiving, sending) = (select.recv(&rx), select.send(&tx));
///
/// let operation = select.select();
/// assert_eq!(operation.index(), sending);
/// operation.send(&tx, 7).unwrap();
///
/// let operation = select.select();
/// assert_eq!(operation.index(), receiving);
/// assert_eq!(operation.recv(&rx), Ok(7));
/// # }
/// ```
#[must_use = "dropping the operation takes the choice back"]
pub struct SelectedOperation<'a> {
    case: Case<'a>,
    vtable: &'static MessageVtable,
    block: ManuallyDrop<Block>,
    completed: bool,
}

impl<'a> SelectedOperation<'a> {
    /// # Safety
    /// `case` has been selected, and its slot is that of a `SelectSlot` in `block`, of the type of
    /// `vtable`.
    pub(super) unsafe fn new(case: Case<'a>, vtable: &'static MessageVtable, block: Block) -> Self {
        Self {
            case,
            vtable,
            block: ManuallyDrop::new(block),
            completed: false,
        }
    }

    /// What [`Select::recv`](super::Select::recv) or [`Select::send`](super::Select::send) returned.
    pub fn index(&self) -> usize {
        self.case.index as usize
    }

    /// Completes a receive.
    ///
    /// # Panics
    /// If the operation is not a receive on that channel.
    #[inline]
    #[track_caller]
    pub fn recv<T>(mut self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        let select_slot = self.complete(Side::Receive, &receiver.channel);
        // SAFETY: the slot is this operation's, and nothing reads it again.
        unsafe { (&raw const (*select_slot).slot).read() }.ok_or(RecvError)
    }

    /// Completes a send.
    ///
    /// # Panics
    /// If the operation is not a send on that channel.
    #[inline]
    #[track_caller]
    pub fn send<T>(mut self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        let select_slot = self.complete(Side::Send, &sender.channel);
        let mut slot = Some(message);
        // SAFETY: it is the slot of a selected send on this channel.
        unsafe { sender.channel.commit(select_slot, &mut slot) };
        sender::outcome(slot)
    }

    /// Checks that `channel` is the selected one. The case still borrows its channel, so an equal
    /// address means the same channel, and so the same `T`.
    #[inline]
    #[track_caller]
    fn complete<T>(&mut self, side: Side, channel: &Channel<T>) -> *mut SelectSlot<T> {
        assert!(
            self.case.side == side && self.case.state == NonNull::from_ref(channel).cast(),
            "this is not the operation that the `Select` chose"
        );
        self.completed = true;
        self.case.slot.cast()
    }
}

impl Drop for SelectedOperation<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the promise of `new`. Neither the case nor the block is used again.
        unsafe {
            if !self.completed {
                (self.vtable.undo)(&self.case);
            }
            ManuallyDrop::take(&mut self.block).recycle();
        }
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SelectedOperation")
            .field("index", &self.index())
            .finish()
    }
}
