//! A ring of variable-length records with one producer and one consumer.
//!
//! A record is a run of words: a header (kind, number of texts, length), the time, the event's
//! arguments, each text after its length, and then the stack. `head` and `tail` count words and
//! never wrap. A record is contiguous too: one that starts near the end continues into spare words
//! after it, and the corresponding words at the front stay unused for that lap.
//!
//! The producer alone moves `head`. Both sides move `tail`, by compare-and-swap: the consumer once it
//! is done with some records, and an overwriting producer before it reuses the words. A consumer
//! that finds `tail` past the record that it has copied may have torn words, and throws them away.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use gobare_trace_format::{
    Event, MAX_ARGS, MAX_STACK_DEPTH, MAX_TEXT_BYTES, MAX_TEXTS, Record, clip,
};

use crate::cpu::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::cpu::atomic::{AtomicU64, AtomicUsize};

const WORD: usize = size_of::<u64>();
/// The header, the time and the event's numbers.
const FIXED_WORDS: usize = 2 + MAX_ARGS;
const MAX_RECORD_WORDS: usize =
    FIXED_WORDS + MAX_TEXTS * text_words(MAX_TEXT_BYTES) + MAX_STACK_DEPTH;
/// Loom's records have only numbers, and it tracks every word.
const LARGEST: usize = if cfg!(loom) {
    FIXED_WORDS
} else {
    MAX_RECORD_WORDS
};
/// An overwriting producer frees this much more than it needs, to stay off its slow path.
const SPARE_WORDS: usize = if cfg!(loom) { 0 } else { 64 };

/// The longest text that is copied word by word.
const SHORT_TEXT: usize = 48;

const fn text_words(bytes: usize) -> usize {
    1 + bytes.div_ceil(WORD)
}

/// What a full ring does with a new event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Counts it, and every later one until a quarter of the ring is free: a few long gaps leave
    /// more to read than many short ones.
    Drop,
    /// Discards the oldest events.
    Overwrite,
}

/// The buffered events of one core.
pub struct Ring {
    /// `mask + 1` words, which is a power of two, and room for the largest record behind them.
    words: Box<[AtomicU64]>,
    mask: usize,
    when_full: WhenFull,
    head: AtomicUsize,
    /// The producer may write below this without a look at `tail`.
    limit: AtomicUsize,
    tail: AtomicUsize,
    /// How many events have been dropped since the last one recorded, and the time of the first.
    dropped: AtomicU64,
    dropped_since: AtomicU64,
}

impl Ring {
    /// The smallest ring, in bytes: a quarter of it holds the largest record.
    pub const MIN_BYTES: usize = (4 * MAX_RECORD_WORDS * WORD).next_power_of_two();

    /// A ring of `bytes`, rounded down to a power of two but at least [`Self::MIN_BYTES`].
    pub fn new(bytes: usize, when_full: WhenFull) -> Result<Self, TryReserveError> {
        Self::with_words((1 << bytes.max(Self::MIN_BYTES).ilog2()) / WORD, when_full)
    }

    pub(super) fn with_words(len: usize, when_full: WhenFull) -> Result<Self, TryReserveError> {
        assert!(len.is_power_of_two());
        let mut words = Vec::new();
        words.try_reserve_exact(len + LARGEST)?;
        words.resize_with(len + LARGEST, || AtomicU64::new(0));
        Ok(Self {
            words: words.into_boxed_slice(),
            mask: len - 1,
            when_full,
            head: AtomicUsize::new(0),
            limit: AtomicUsize::new(len),
            tail: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            dropped_since: AtomicU64::new(0),
        })
    }

    /// How much memory it takes.
    pub fn bytes(&self) -> usize {
        self.words.len() * WORD
    }

    /// Appends an event that has neither texts nor a stack, if that takes no slow path. Only the
    /// producer may call this.
    #[inline(always)]
    pub fn try_push(&self, event: Event, time: u64) -> bool {
        let head = self.head.load(Relaxed);
        let fits = head + FIXED_WORDS <= self.limit.load(Relaxed);
        if fits {
            self.commit(self.cursor(head, event, time), event, 0);
        }
        fits
    }

    /// Appends an event with its texts and stack. Only the producer may call this.
    #[inline(always)]
    pub fn push<const TEXTS: usize>(
        &self,
        event: Event,
        time: u64,
        texts: [&str; TEXTS],
        stack: impl Iterator<Item = usize>,
    ) {
        const { assert!(TEXTS <= MAX_TEXTS) };
        let texts = texts.map(clip);
        let text_words: usize = texts.iter().map(|text| text_words(text.len())).sum();
        let words = FIXED_WORDS
            + text_words
            + stack
                .size_hint()
                .1
                .map_or(MAX_STACK_DEPTH, |most| most.min(MAX_STACK_DEPTH));
        if self.head.load(Relaxed) + words <= self.limit.load(Relaxed)
            || self.make_room(words, time)
        {
            let mut cursor = self.cursor(self.head.load(Relaxed), event, time);
            texts.into_iter().for_each(|text| cursor.put_text(text));
            cursor.put_stack(stack);
            self.commit(cursor, event, TEXTS);
        }
    }

    /// The words of the record at `index`, and any that follow up to the largest record's length.
    #[inline(always)]
    fn words_at(&self, index: usize) -> &[AtomicU64; LARGEST] {
        // SAFETY: `words` has `LARGEST` more words behind any masked index.
        unsafe { &*self.words.as_ptr().add(index & self.mask).cast() }
    }

    /// Begins a record, but for its header, which needs the final length.
    #[inline(always)]
    fn cursor(&self, start: usize, event: Event, time: u64) -> Cursor<'_> {
        let mut cursor = Cursor {
            words: self.words_at(start),
            start,
            len: 1,
        };
        cursor.put(time);
        event.for_each_arg(|arg| cursor.put(arg));
        cursor
    }

    #[inline(always)]
    fn commit(&self, cursor: Cursor<'_>, event: Event, texts: usize) {
        let header = u64::from(event.kind()) | (texts as u64) << 8 | (cursor.len as u64) << 16;
        cursor.words[0].store(header, Relaxed);
        self.head.store(cursor.start + cursor.len, Release);
    }

    #[cold]
    fn make_room(&self, words: usize, time: u64) -> bool {
        let (head, capacity) = (self.head.load(Relaxed), self.mask + 1);
        let mut tail = self.tail.load(Acquire);
        if self.when_full == WhenFull::Overwrite {
            let mut next = tail;
            while next + capacity - head < words + SPARE_WORDS {
                next += self.len_at(next);
            }
            tail = self.advance_tail(next);
        }

        let dropped = self.dropped.load(Relaxed);
        let needed = if dropped == 0 {
            words
        } else {
            (FIXED_WORDS + words).max(capacity / 4)
        };
        if tail + capacity - head < needed {
            if dropped == 0 {
                self.dropped_since.store(time, Relaxed);
            }
            self.dropped.store(dropped + 1, Relaxed);
            self.limit.store(head, Relaxed);
            return false;
        }
        self.limit.store(tail + capacity, Relaxed);
        if let Some((lost, since)) = self.close_gap() {
            self.commit(self.cursor(head, lost, since), lost, 0);
        }
        true
    }

    /// The event for the gap that is still open, and its time. Only the producer may call this, or
    /// the consumer once the producer has stopped.
    pub fn close_gap(&self) -> Option<(Event, u64)> {
        let count = self.dropped.swap(0, Relaxed);
        (count > 0).then(|| (Event::Lost { count }, self.dropped_since.load(Relaxed)))
    }

    /// The position of the oldest record.
    pub fn start(&self) -> usize {
        self.tail.load(Acquire)
    }

    /// The position after the newest record, for [`read`](Self::read).
    pub fn end(&self) -> usize {
        self.head.load(Acquire)
    }

    /// Copies the oldest record between two positions into `record`, and gives the position after it.
    /// The record stays in the ring until it is [released](Self::release).
    pub fn read(&self, mut start: usize, end: usize, record: &mut Record) -> Option<usize> {
        let mut copy = heapless::Vec::<u64, MAX_RECORD_WORDS>::new();
        loop {
            start = start.max(self.tail.load(Acquire));
            if start >= end {
                return None;
            }
            let words = self.words_at(start).iter().take(self.len_at(start));
            copy.clear();
            copy.extend(words.map(|word| word.load(Relaxed)));
            // A write, so that a producer that evicts the record later comes after the loads above.
            if self.tail.fetch_add(0, AcqRel) <= start {
                return unpack(&copy, record).map(|()| start + copy.len());
            }
        }
    }

    /// Frees the records before a position that [`read`](Self::read) has given.
    pub fn release(&self, position: usize) {
        self.advance_tail(position);
    }

    /// Moves `tail` up to `position` unless it is past that, and gives where it is now.
    fn advance_tail(&self, position: usize) -> usize {
        let before = self.tail.update(AcqRel, Acquire, |tail| tail.max(position));
        before.max(position)
    }

    fn len_at(&self, index: usize) -> usize {
        usize::from((self.words_at(index)[0].load(Relaxed) >> 16) as u16)
    }
}

/// A record that is being written.
struct Cursor<'a> {
    words: &'a [AtomicU64; LARGEST],
    start: usize,
    len: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn put(&mut self, value: u64) {
        self.words[self.len].store(value, Relaxed);
        self.len += 1;
    }

    #[inline]
    fn put_text(&mut self, text: &[u8]) {
        self.put(text.len() as u64);
        if text.len() > SHORT_TEXT {
            return self.put_long_text(text);
        }
        let (whole, rest) = text.as_chunks();
        whole
            .iter()
            .for_each(|&bytes| self.put(u64::from_le_bytes(bytes)));
        self.put_tail(rest);
    }

    /// Loads cannot be unaligned on this target, so a word from a text costs eight. `memcpy` to an
    /// aligned buffer is cheaper.
    #[inline(never)]
    fn put_long_text(&mut self, text: &[u8]) {
        #[repr(align(16))]
        struct Aligned([[u8; WORD]; BLOCK]);
        const BLOCK: usize = 32;
        let mut aligned = Aligned([[0; _]; _]);
        let (whole, rest) = text.as_chunks();
        for chunk in whole.chunks(BLOCK) {
            aligned.0[..chunk.len()].copy_from_slice(chunk);
            let store = |words: &[AtomicU64]| {
                for (word, &bytes) in words.iter().zip(&aligned.0) {
                    word.store(u64::from_le_bytes(bytes), Relaxed);
                }
            };
            let words = &self.words[self.len..][..chunk.len()];
            match words.as_array::<BLOCK>() {
                // The known length has the loop unrolled.
                Some(block) => store(block),
                None => store(words),
            }
            self.len += chunk.len();
        }
        self.put_tail(rest);
    }

    #[inline(always)]
    fn put_stack(&mut self, stack: impl Iterator<Item = usize>) {
        let room = &self.words[self.len..];
        for (word, pc) in room[..room.len().min(MAX_STACK_DEPTH)].iter().zip(stack) {
            word.store(pc as u64, Relaxed);
            self.len += 1;
        }
    }

    /// Puts the bytes of a text that do not fill a word.
    #[inline(always)]
    fn put_tail(&mut self, rest: &[u8]) {
        if !rest.is_empty() {
            self.put(
                rest.iter()
                    .rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            );
        }
    }
}

fn unpack(words: &[u64], record: &mut Record) -> Option<()> {
    let mut words = words.iter().copied();
    let [kind, texts, ..] = words.next()?.to_le_bytes();
    let time = words.next()?;
    record.reset(Event::read(kind, || words.next())?, time);
    record.texts.resize_default(texts.into()).ok()?;
    for text in &mut record.texts {
        let len = words.next()? as usize;
        for word in words.by_ref().take(len.div_ceil(WORD)) {
            text.extend_from_slice(&word.to_le_bytes()).ok()?;
        }
        text.truncate(len);
    }
    record.stack.extend(words);
    Some(())
}
