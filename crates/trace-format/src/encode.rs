//! Encodes records as lines. Nothing here allocates, so the fatal path can use it.

use core::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use heapless::{String, Vec};

use crate::{
    CRC, Ending, HAS_STACK, Header, MARKER, MAX_FRAME_BYTES, MAX_LINE_BYTES, MAX_TEXTS, ONE_TEXT,
    Record, Stream, VERSION, varint,
};

/// A frame is sent once it holds this much: its line then takes 50 ms at 115,200 baud, which is
/// how long other output may have to wait.
const FULL_FRAME_BYTES: usize = 400;
/// Texts and stacks are defined afresh after this many frames.
const FRAMES_PER_TABLE: u64 = 256;
const TABLE_SLOTS: usize = 1024;

/// Turns the records of one trace into lines, each of which it hands to a `send` function.
pub struct Encoder {
    header: Header,
    /// The open frame; empty if there is none.
    frame: Vec<u8, MAX_FRAME_BYTES>,
    events: u64,
    last_time: u64,
    interned: InternTable,
    line: [u8; MAX_LINE_BYTES],
}

/// How far a trace has got, between two frames. Another [`Encoder`] can go on from there.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    header: Header,
    last_id: u64,
}

impl Encoder {
    /// For a trace that began when a counter of `frequency` Hz read `origin`.
    pub fn new(origin: u64, frequency: u64) -> Self {
        Self {
            header: Header {
                origin,
                frequency,
                ..Header::default()
            },
            frame: Vec::new(),
            events: 0,
            last_time: 0,
            interned: InternTable {
                slots: [(0, 0); TABLE_SLOTS],
                last_id: 0,
                last_expired_id: 0,
            },
            line: [0; MAX_LINE_BYTES],
        }
    }

    /// Where the trace stands after the last frame that was sent.
    pub fn checkpoint(&self) -> Checkpoint {
        let (header, last_id) = (self.header, self.interned.last_id);
        Checkpoint { header, last_id }
    }

    /// Goes on from `checkpoint`, of this encoder or another. Texts and stacks are defined afresh.
    pub fn resume(&mut self, Checkpoint { header, last_id }: Checkpoint) {
        self.frame.clear();
        (self.header, self.events) = (header, header.events_before);
        (self.interned.last_id, self.interned.last_expired_id) = (last_id, last_id);
    }

    /// Adds a record, and sends the frames that this completes.
    pub fn push(&mut self, stream: Stream, record: &Record, send: &mut impl FnMut(&str)) {
        if stream != self.header.stream {
            self.flush(send);
            self.header.stream = stream;
        }
        if self.frame.is_empty() {
            self.open_frame();
        }

        let mut ids = Vec::<u64, { MAX_TEXTS + 1 }>::new();
        ids.extend(record.texts.iter().map(|text| self.text_id(text)));
        let mut tag = record.event.kind() | (record.texts.len() as u8 * ONE_TEXT);
        if !record.stack.is_empty() {
            tag |= HAS_STACK;
            ids.extend([self.stack_id(&record.stack)]);
        }
        let time = record
            .time
            .saturating_sub(self.header.origin)
            .max(self.last_time);
        self.frame.extend([tag]);
        varint::put(&mut self.frame, time - self.last_time);
        record
            .event
            .for_each_arg(|arg| varint::put(&mut self.frame, arg));
        ids.iter().for_each(|&id| varint::put(&mut self.frame, id));
        self.last_time = time;
        self.events += 1;

        if self.frame.len() >= FULL_FRAME_BYTES {
            self.flush(send);
        }
    }

    /// Sends the open frame, if there is one.
    pub fn flush(&mut self, send: &mut impl FnMut(&str)) {
        if self.frame.is_empty() {
            return;
        }
        self.frame.extend(CRC.checksum(&self.frame).to_le_bytes());
        let mut prefix = String::<{ MARKER.len() + 12 }>::new();
        write!(prefix, "{MARKER}{VERSION}:").expect("a version has at most ten digits");
        let (start, rest) = self.line.split_at_mut(prefix.len());
        start.copy_from_slice(prefix.as_bytes());
        let encoded = STANDARD_NO_PAD.encode_slice(&self.frame, rest);
        let len = prefix.len() + encoded.expect("the line has room for the largest frame");
        self.line[len] = b'\n';

        self.frame.clear();
        self.header.sequence += 1;
        self.header.events_before = self.events;
        if self.header.sequence.is_multiple_of(FRAMES_PER_TABLE) {
            self.interned.last_expired_id = self.interned.last_id;
        }
        send(str::from_utf8(&self.line[..=len]).expect("the line is ASCII"));
    }

    /// Sends the open frame and the one that ends the trace, unless that has been done.
    pub fn finish(&mut self, ending: Ending, send: &mut impl FnMut(&str)) {
        if self.header.ending.is_some() {
            return;
        }
        self.flush(send);
        self.header.ending = Some(ending);
        self.open_frame();
        self.flush(send);
    }

    fn open_frame(&mut self) {
        let Header {
            origin,
            frequency,
            sequence,
            events_before,
            stream,
            ending,
        } = self.header;
        for number in [origin, frequency, sequence, events_before] {
            varint::put(&mut self.frame, number);
        }
        self.frame.extend([
            stream.core,
            stream.lane,
            ending.map_or(0, |ending| ending as u8),
        ]);
        self.last_time = 0;
    }

    fn text_id(&mut self, text: &[u8]) -> u64 {
        let bytes = text.iter().map(|&byte| byte.into());
        self.interned.id(hash(ONE_TEXT, bytes), |id| {
            self.frame.extend([ONE_TEXT]);
            varint::put(&mut self.frame, id);
            varint::put(&mut self.frame, text.len() as u64);
            self.frame.extend(text.iter().copied());
        })
    }

    fn stack_id(&mut self, stack: &[u64]) -> u64 {
        self.interned
            .id(hash(HAS_STACK, stack.iter().copied()), |id| {
                self.frame.extend([HAS_STACK]);
                varint::put(&mut self.frame, id);
                varint::put(&mut self.frame, stack.len() as u64);
                let mut last = 0;
                for &pc in stack {
                    let step = pc.wrapping_sub(last) as i64;
                    varint::put(&mut self.frame, ((step << 1) ^ (step >> 63)) as u64);
                    last = pc;
                }
            })
    }
}

/// The texts and stacks that were defined recently, identified by their 64-bit hashes.
struct InternTable {
    /// Hash and id.
    slots: [(u64, u64); TABLE_SLOTS],
    last_id: u64,
    /// Ids up to this one have expired: their texts and stacks are defined again when next used.
    last_expired_id: u64,
}

impl InternTable {
    fn id(&mut self, hash: u64, define: impl FnOnce(u64)) -> u64 {
        // Two-way set associative, so that two hot stacks cannot keep evicting each other.
        let pair = &mut self.slots[(hash as usize % TABLE_SLOTS) & !1..][..2];
        if let Some(&(_, id)) = pair
            .iter()
            .find(|&&(slot_hash, id)| slot_hash == hash && id > self.last_expired_id)
        {
            return id;
        }
        self.last_id += 1;
        pair[1] = pair[0];
        pair[0] = (hash, self.last_id);
        define(self.last_id);
        self.last_id
    }
}

fn hash(seed: u8, words: impl Iterator<Item = u64>) -> u64 {
    let mix = |state: u64| {
        let product = state.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    words.fold(mix(seed.into()), |state, word| mix(state ^ word))
}
