//! Output that has been printed and has yet to be sent.
//!
//! A print joins in one short step, so it is never mixed with another, and is not lost if its
//! goroutine never runs again. Usual ones are copied into a ring. One long print at a time keeps its
//! own memory, and only its place among the others is noted.

use alloc::vec::Vec;
use core::fmt::Write;
use core::ptr::NonNull;

const CAPACITY: usize = 16 << 10;
/// The longest print that a goroutine copies.
pub const SHORT: usize = 2 << 10;
/// Goroutines wait once the ring holds this much, which leaves room for those who cannot wait.
const HIGH_WATER: usize = CAPACITY / 2;
const LOW_WATER: usize = CAPACITY / 4;

pub struct Backlog {
    ring: [u8; CAPACITY],
    /// How many bytes have ever been put in the ring, and taken out.
    added: usize,
    taken: usize,
    long: Option<Long>,
    longs_sent: u64,
    dropped: usize,
    mid_line: bool,
}

struct Long {
    /// It goes out when `taken` reaches this.
    place: usize,
    rest: NonNull<[u8]>,
    _owner: Vec<u8>,
}

// SAFETY: `rest` is owned, or lent by a goroutine that only waits.
unsafe impl Send for Long {}

/// The end of one print.
#[derive(Clone, Copy)]
pub struct Mark {
    added: usize,
    longs: u64,
}

impl Backlog {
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
    pub fn admits(&self, len: usize) -> bool {
        if len > SHORT {
            self.long.is_none()
        } else {
            self.used() < HIGH_WATER
        }
    }

    /// Whether there is any way to keep `len` bytes.
    pub fn can_hold(&self, len: usize) -> bool {
        len <= CAPACITY - self.used() || len > SHORT && self.long.is_none()
    }

    pub fn is_low(&self) -> bool {
        self.used() <= LOW_WATER
    }

    /// Adds a print that the backlog [admits](Self::admits).
    ///
    /// # Safety
    /// If it is longer than [`SHORT`], it stays as it is until it [has been sent](Self::has_sent).
    pub unsafe fn lend(&mut self, text: &[u8]) {
        if text.len() > SHORT {
            self.add_long(text.into(), Vec::new());
        } else {
            self.copy(text);
        }
        self.mid_line = text.last().map_or(self.mid_line, |&last| last != b'\n');
    }

    /// Adds a print, or counts it as dropped.
    pub fn offer(&mut self, text: &[u8]) {
        if !self.can_hold(text.len()) {
            self.dropped = self.dropped.saturating_add(text.len());
            return;
        }
        let mut owner = Vec::new();
        if text.len() <= CAPACITY - self.used() {
            self.copy(text);
        } else if owner.try_reserve_exact(text.len()).is_ok() {
            owner.extend_from_slice(text);
            self.add_long(owner.as_slice().into(), owner);
        } else {
            self.dropped = self.dropped.saturating_add(text.len());
            return;
        }
        self.mid_line = text.last().map_or(self.mid_line, |&last| last != b'\n');
    }

    fn add_long(&mut self, rest: NonNull<[u8]>, _owner: Vec<u8>) {
        let place = self.added;
        self.long = Some(Long {
            place,
            rest,
            _owner,
        });
    }

    fn copy(&mut self, text: &[u8]) {
        let start = self.added % CAPACITY;
        let (first, wrapped) = text.split_at(text.len().min(CAPACITY - start));
        self.ring[start..][..first.len()].copy_from_slice(first);
        if !wrapped.is_empty() {
            self.ring[..wrapped.len()].copy_from_slice(wrapped);
        }
        self.added += text.len();
    }

    /// Says what has been dropped, once there is room to.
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
        self.offer(notice.as_bytes());
    }

    /// The end of all that has been added.
    pub fn mark(&self) -> Mark {
        Mark {
            added: self.added,
            longs: self.longs_sent + u64::from(self.long.is_some()),
        }
    }

    pub fn has_sent(&self, mark: Mark) -> bool {
        self.taken >= mark.added && self.longs_sent >= mark.longs
    }

    /// The next bytes to send, as far as they lie together. It is empty only if the backlog is.
    #[inline]
    pub fn front(&self) -> &[u8] {
        let end = match &self.long {
            // SAFETY: the text is owned, or its lender is waiting.
            Some(long) if long.place == self.taken => return unsafe { long.rest.as_ref() },
            Some(long) => long.place,
            None => self.added,
        };
        let unwrapped = &self.ring[self.taken % CAPACITY..];
        &unwrapped[..unwrapped.len().min(end - self.taken)]
    }

    /// Takes `count` bytes of the [`front`](Self::front) off. Returns a print's memory if they were
    /// its last.
    #[inline]
    pub fn advance(&mut self, count: usize) -> Option<impl Sized + use<>> {
        match &mut self.long {
            Some(long) if long.place == self.taken => {
                // SAFETY: as in `front`.
                long.rest = unsafe { &long.rest.as_ref()[count..] }.into();
                let finished = self.long.take_if(|long| long.rest.is_empty());
                self.longs_sent += u64::from(finished.is_some());
                finished
            }
            _ => {
                self.taken += count;
                None
            }
        }
    }
}
