//! The transmit buffer: output that has been printed but not yet sent.
//!
//! A print is appended in one short step, so it is never interleaved with another, and is not lost
//! if its goroutine never runs again. Short prints are copied into a ring. One long print at a time
//! stays in its own memory, and only its position in the stream is recorded.

use core::fmt::Write;
use core::ptr::NonNull;

pub const CAPACITY: usize = 16 << 10;
/// The longest print that a goroutine copies.
pub const SHORT: usize = 2 << 10;
/// Goroutines wait once the ring holds this much, which leaves room for handlers, which cannot wait.
const HIGH_WATER: usize = CAPACITY / 2;
const LOW_WATER: usize = CAPACITY / 4;

pub struct TxBuffer {
    ring: [u8; CAPACITY],
    /// How many bytes have ever been put in the ring, and taken out.
    added: usize,
    taken: usize,
    long: Option<LongPrint>,
    longs_sent: u64,
    dropped: usize,
    mid_line: bool,
}

struct LongPrint {
    /// It is sent when `taken` reaches this.
    offset: usize,
    rest: NonNull<[u8]>,
}

// SAFETY: `rest` is static, or borrowed from a goroutine that waits until it has been sent.
unsafe impl Send for LongPrint {}

/// A position in the output stream.
#[derive(Clone, Copy)]
pub struct Position {
    added: usize,
    longs: u64,
}

impl TxBuffer {
    pub const fn new() -> Self {
        Self {
            ring: [0; CAPACITY],
            added: 0,
            taken: 0,
            long: None,
            longs_sent: 0,
            dropped: 0,
            mid_line: false,
        }
    }

    fn used(&self) -> usize {
        self.added - self.taken
    }

    /// Whether a goroutine may add `len` bytes now.
    pub fn accepts(&self, len: usize) -> bool {
        if len > SHORT {
            self.long.is_none()
        } else {
            self.used() < HIGH_WATER
        }
    }

    pub fn is_low(&self) -> bool {
        self.used() <= LOW_WATER
    }

    /// Adds a print that the buffer [accepts](Self::accepts).
    ///
    /// # Safety
    /// If it is longer than [`SHORT`], it stays as it is until it [has been sent](Self::has_sent).
    pub unsafe fn push_borrowed(&mut self, text: &[u8]) {
        if text.len() > SHORT {
            self.add_long(text);
        } else {
            self.copy(text);
        }
    }

    /// Copies a print into the ring, or counts it as dropped.
    pub fn push_or_drop(&mut self, text: &[u8]) {
        if text.len() <= CAPACITY - self.used() {
            self.copy(text);
        } else {
            self.count_dropped(text.len());
        }
    }

    /// Like [`push_or_drop`](Self::push_or_drop), but a long print stays in place if it can.
    pub fn push_static(&mut self, text: &'static [u8]) {
        if text.len() > SHORT && self.long.is_none() {
            self.add_long(text);
        } else {
            self.push_or_drop(text);
        }
    }

    pub fn count_dropped(&mut self, len: usize) {
        self.dropped = self.dropped.saturating_add(len);
    }

    fn add_long(&mut self, text: &[u8]) {
        let (offset, rest) = (self.added, text.into());
        self.long = Some(LongPrint { offset, rest });
        self.note_end(text);
    }

    fn note_end(&mut self, text: &[u8]) {
        self.mid_line = text.last().map_or(self.mid_line, |&last| last != b'\n');
    }

    fn copy(&mut self, text: &[u8]) {
        let start = self.added % CAPACITY;
        let (first, wrapped) = text.split_at(text.len().min(CAPACITY - start));
        self.ring[start..][..first.len()].copy_from_slice(first);
        if !wrapped.is_empty() {
            self.ring[..wrapped.len()].copy_from_slice(wrapped);
        }
        self.added += text.len();
        self.note_end(text);
    }

    /// Appends a notice of how many bytes were dropped, once there is space for it.
    #[inline]
    pub fn report_drops(&mut self) {
        if self.dropped != 0 && self.is_low() {
            self.add_notice();
        }
    }

    #[cold]
    fn add_notice(&mut self) {
        let (count, start) = (self.dropped, if self.mid_line { "\n" } else { "" });
        let mut notice = heapless::String::<96>::new();
        let _ = writeln!(
            notice,
            "{start}gobare: the console was full: {count} bytes were dropped"
        );
        self.dropped = 0;
        self.push_or_drop(notice.as_bytes());
    }

    /// The position after the last byte added.
    pub fn position(&self) -> Position {
        Position {
            added: self.added,
            longs: self.longs_sent + u64::from(self.long.is_some()),
        }
    }

    pub fn has_sent(&self, position: Position) -> bool {
        self.taken >= position.added && self.longs_sent >= position.longs
    }

    /// The next contiguous bytes to send. Empty only if the buffer is.
    #[inline]
    pub fn front(&self) -> &[u8] {
        let end = match &self.long {
            // SAFETY: the text is static, or the goroutine that printed it is waiting.
            Some(long) if long.offset == self.taken => return unsafe { long.rest.as_ref() },
            Some(long) => long.offset,
            None => self.added,
        };
        let unwrapped = &self.ring[self.taken % CAPACITY..];
        &unwrapped[..unwrapped.len().min(end - self.taken)]
    }

    /// Consumes `count` bytes of the [`front`](Self::front).
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let offset = self.taken;
        if self.long.as_ref().is_none_or(|long| long.offset != offset) {
            self.taken += count;
            return;
        }
        let rest = NonNull::from(&self.front()[count..]);
        self.long = (!rest.is_empty()).then_some(LongPrint { offset, rest });
        self.longs_sent += u64::from(rest.is_empty());
    }
}
