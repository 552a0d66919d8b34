//! One direction of the card: a virtqueue, and a buffer for each of its entries.

use alloc::boxed::Box;
use alloc::vec::Vec;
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

/// One frame's worth of [`Memory`]. While the card may access it, the ring holds it.
pub type Buffer = &'static mut [u8];

/// The value is the number of the virtqueue.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub enum Direction {
    Receive = 0,
    Transmit = 1,
}

pub struct Ring {
    direction: Direction,
    queue: Box<VirtQueue<Memory, ENTRIES>>,
    /// The buffers that the card has, and the length that each was added with, indexed by token.
    in_flight: Vec<Option<(Buffer, usize)>>,
    interrupts_enabled: bool,
}

impl Ring {
    /// Returns the ring and its buffers, each of which starts `skip` bytes past an aligned address.
    pub fn new(
        transport: &mut impl Transport,
        direction: Direction,
        skip: usize,
    ) -> Option<(Self, Vec<Buffer>)> {
        let mut queue = Box::new(VirtQueue::new(transport, direction as u16, false, false).ok()?);
        queue.set_dev_notify(false);
        let buffers = Memory::take(BUFFER_PAGES)?.chunks_exact_mut(BUFFER_SIZE);
        let buffers = buffers.map(|buffer| &mut buffer[skip..]);
        let in_flight = (0..ENTRIES).map(|_| None).collect();
        Some((
            Self {
                direction,
                queue,
                in_flight,
                interrupts_enabled: false,
            },
            buffers.collect(),
        ))
    }

    /// Puts the first `len` bytes of `buffer` on the available ring.
    #[inline]
    pub fn add(&mut self, buffer: Buffer, len: usize) {
        let bytes = &mut buffer[..len];
        // SAFETY: the buffer stays in `in_flight`, untouched, until `pop_used`.
        let token = unsafe {
            match self.direction {
                Direction::Receive => self.queue.add(&[], &mut [bytes]),
                Direction::Transmit => self.queue.add(&[bytes], &mut []),
            }
        };
        self.in_flight[usize::from(token.expect("each buffer has an entry"))] = Some((buffer, len));
    }

    /// Notifies the card of the buffers that have been added, unless it has asked not to be.
    #[inline]
    pub fn kick(&self, transport: &mut impl Transport) {
        // Either the card sees the new entries, or we see that it wants a notification.
        fence(SeqCst);
        if self.queue.should_notify() {
            transport.notify(self.direction as u16);
        }
    }

    /// A buffer that the card has finished with, and how many bytes it wrote there.
    #[inline]
    pub fn pop_used(&mut self) -> Option<(Buffer, usize)> {
        let token = self.queue.peek_used()?;
        let (buffer, len) = self.in_flight.get_mut(usize::from(token))?.take()?;
        let bytes = &mut buffer[..len];
        // SAFETY: these are the bytes that were added under this token.
        let written = unsafe {
            match self.direction {
                Direction::Receive => self.queue.pop_used(token, &[], &mut [bytes]),
                Direction::Transmit => self.queue.pop_used(token, &[bytes], &mut []),
            }
        };
        Some((buffer, len.min(written.ok()? as usize)))
    }

    /// As [`pop_used`](Self::pop_used). Interrupts are enabled when the used ring is found empty, and
    /// disabled again when it is not, as in Linux's NAPI.
    #[inline]
    pub fn pop_used_or_enable_interrupts(&mut self) -> Option<(Buffer, usize)> {
        let mut used = self.pop_used();
        if used.is_none() && !self.interrupts_enabled {
            self.set_interrupts(true);
            // Either the card sees that interrupts are enabled, or we see its new entry.
            fence(SeqCst);
            used = self.pop_used();
        }
        if used.is_some() && self.interrupts_enabled {
            self.set_interrupts(false);
        }
        used
    }

    fn set_interrupts(&mut self, on: bool) {
        self.interrupts_enabled = on;
        self.queue.set_dev_notify(on);
    }
}
