//! The frames that an urgent poller has taken from the device and left to a less urgent one, like
//! Linux's backlog queue.
//!
//! They stay in the order that they came, and a poller takes its own from here before any from the
//! device. When a socket gains a waiter its frames are promoted together. So no frame is more urgent
//! than an earlier one of its flow, and none overtakes it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::frame::Kind;
use super::quota;
use crate::Priority;
use crate::net::Result;
use crate::net::waiters::{PRIORITIES, down_to};

/// As many as a virtio card holds, so that sorting loses no burst that the card would have kept.
const FRAMES: usize = 256;
/// Buffers of this size are allocated at the start, so that sockets go on working when RAM is full.
/// A buffer grows for a larger frame.
const ETHERNET_FRAME: usize = 1514;

struct Frame {
    priority: Priority,
    kind: Kind,
    bytes: Vec<u8>,
}

pub struct Backlog {
    frames: VecDeque<Frame>,
    /// How many of `frames` have each priority.
    counts: [u16; PRIORITIES.len()],
    free: Vec<Vec<u8>>,
}

impl Backlog {
    pub fn new(max_frame: usize) -> Result<Self> {
        let mut free = quota::with_capacity(FRAMES)?;
        for _ in 0..FRAMES {
            free.push(quota::with_capacity(max_frame.min(ETHERNET_FRAME))?);
        }
        Ok(Self {
            frames: quota::with_capacity(FRAMES)?.into(),
            counts: [0; _],
            free,
        })
    }

    /// Whether it has a frame at `lowest` or above.
    #[inline]
    pub fn has(&self, lowest: Priority) -> bool {
        !self.frames.is_empty() && down_to(lowest).any(|priority| self.count(priority) != 0)
    }

    /// Adds a frame. With no room it drops the newest of the least urgent, which may be this one.
    pub fn push(&mut self, priority: Priority, kind: Kind, frame: &[u8]) {
        let Some(mut bytes) = self.free.pop().or_else(|| self.evict_below(priority)) else {
            return quota::count_drop();
        };
        bytes.clear();
        if bytes.try_reserve_exact(frame.len()).is_err() {
            self.free.push(bytes);
            return quota::count_drop();
        }
        bytes.extend_from_slice(frame);
        self.counts[priority as usize] += 1;
        self.frames.push_back(Frame {
            priority,
            kind,
            bytes,
        });
    }

    /// Removes the oldest frame at `lowest` or above, and gives it to `read`.
    pub fn pop(&mut self, lowest: Priority, read: impl FnOnce(&[u8])) {
        let mut frames = self.frames.iter();
        let oldest = frames.position(|frame| frame.priority >= lowest);
        if let Some(bytes) = oldest.and_then(|index| self.remove(index)) {
            read(&bytes);
            self.free.push(bytes);
        }
    }

    /// Raises to `priority` the frames that are wanted.
    pub fn promote(&mut self, priority: Priority, is_wanted: impl Fn(&Kind) -> bool) {
        for frame in &mut self.frames {
            if frame.priority < priority && is_wanted(&frame.kind) {
                self.counts[frame.priority as usize] -= 1;
                self.counts[priority as usize] += 1;
                frame.priority = priority;
            }
        }
    }

    #[inline]
    fn count(&self, priority: Priority) -> u16 {
        self.counts[priority as usize]
    }

    fn evict_below(&mut self, priority: Priority) -> Option<Vec<u8>> {
        let mut below = PRIORITIES[..priority as usize].iter().copied();
        let least = below.find(|&priority| self.count(priority) != 0)?;
        let mut frames = self.frames.iter();
        let index = frames.rposition(|frame| frame.priority == least)?;
        quota::count_drop();
        self.remove(index)
    }

    fn remove(&mut self, index: usize) -> Option<Vec<u8>> {
        let frame = self.frames.remove(index)?;
        self.counts[frame.priority as usize] -= 1;
        Some(frame.bytes)
    }
}
