//! One direction of the card: a virtqueue, and a buffer for each of its entries.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering::SeqCst, fence};

use virtio_drivers::PAGE_SIZE;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport;

use super::memory::Memory;

const ENTRIES: usize = 256;
const BUFFER_SIZE: usize = 1536;
const BUFFER_PAGES: usize = ENTRIES * BUFFER_SIZE / PAGE_SIZE;
/// The buffers, two pages for the driver's side of the queue, and one for the card's.
pub const PAGES: usize = BUFFER_PAGES + 3;

/// Bytes of the card's memory. Whoever holds this may use them; the ring holds it while the card may.
pub struct Buffer(NonNull<[u8]>);

// SAFETY: it owns its bytes.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_mut() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub enum Direction {
    Receive = 0,
    Transmit = 1,
}

pub struct Ring {
    direction: Direction,
    queue: Box<VirtQueue<Memory, ENTRIES>>,
    /// By token, with the number of bytes that were lent.
    lent: Vec<Option<(Buffer, usize)>>,
    interrupts: bool,
}

impl Ring {
    /// Gives the ring and its buffers, each of which starts `skip` bytes past an aligned address.
    pub fn new(
        transport: &mut impl Transport,
        direction: Direction,
        skip: usize,
    ) -> Option<(Self, Vec<Buffer>)> {
        let mut queue = Box::new(VirtQueue::new(transport, direction as u16, false, false).ok()?);
        queue.set_dev_notify(false);
        let first = Memory::take(BUFFER_PAGES)?;
        let buffers = (0..ENTRIES).map(|index| {
            // SAFETY: the pages hold this many buffers.
            let start = unsafe { first.add(index * BUFFER_SIZE + skip) };
            Buffer(NonNull::slice_from_raw_parts(start, BUFFER_SIZE - skip))
        });
        let lent = (0..ENTRIES).map(|_| None).collect();
        Some((
            Self {
                direction,
                queue,
                lent,
                interrupts: false,
            },
            buffers.collect(),
        ))
    }

    /// Lends the card the first `len` bytes of `buffer`.
    #[inline]
    pub fn lend(&mut self, mut buffer: Buffer, len: usize) {
        let bytes = &mut buffer.bytes()[..len];
        // SAFETY: the buffer stays in `lent`, untouched, until `pop_used`.
        let token = unsafe {
            match self.direction {
                Direction::Receive => self.queue.add(&[], &mut [bytes]),
                Direction::Transmit => self.queue.add(&[bytes], &mut []),
            }
        };
        self.lent[usize::from(token.expect("each buffer has an entry"))] = Some((buffer, len));
    }

    /// Whether the card must be told of what has been lent.
    #[inline]
    pub fn wants_notice(&self) -> bool {
        // Either the card sees the new entries, or we see that it has stopped looking.
        fence(SeqCst);
        self.queue.should_notify()
    }

    /// A buffer that the card has finished with, and how many bytes it wrote there.
    #[inline]
    pub fn take_back(&mut self) -> Option<(Buffer, usize)> {
        let token = self.queue.peek_used()?;
        let (mut buffer, len) = self.lent.get_mut(usize::from(token))?.take()?;
        let bytes = &mut buffer.bytes()[..len];
        // SAFETY: these are the bytes that were added under this token.
        let written = unsafe {
            match self.direction {
                Direction::Receive => self.queue.pop_used(token, &[], &mut [bytes]),
                Direction::Transmit => self.queue.pop_used(token, &[bytes], &mut []),
            }
        };
        Some((buffer, len.min(written.ok()? as usize)))
    }

    /// As [`take_back`](Self::take_back). The card interrupts only after this has found nothing.
    #[inline]
    pub fn take_back_or_listen(&mut self) -> Option<(Buffer, usize)> {
        let mut taken = self.take_back();
        if taken.is_none() && !self.interrupts {
            self.set_interrupts(true);
            // Either the card sees the request, or we see its entry.
            fence(SeqCst);
            taken = self.take_back();
        }
        if taken.is_some() && self.interrupts {
            self.set_interrupts(false);
        }
        taken
    }

    fn set_interrupts(&mut self, on: bool) {
        self.interrupts = on;
        self.queue.set_dev_notify(on);
    }
}
