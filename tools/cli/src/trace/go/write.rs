//! Builds a file in Go's format. The caller must keep the events consistent.

use std::collections::{BTreeMap, HashMap};

use gobare_trace_format::{MAX_TEXT_BYTES, varint};

use super::*;
use crate::symbols::Frame;

const MAX_BATCH_BYTES: usize = 1 << 16;
const MAX_STACK_DEPTH: usize = 128;
/// The time of the first event. Go's viewer takes 0 for "never".
const START: u64 = 1;

/// A trace file that is being built.
pub struct Writer {
    file: Vec<u8>,
    /// The time of the latest event.
    time: u64,
    /// The open batch of each M, and of each table by its first byte.
    batches: BTreeMap<(u64, Option<u8>), Batch>,
    strings: HashMap<String, u64>,
    stacks: HashMap<Vec<u64>, u64>,
    /// Go knows a frame by its address alone, so each source-level call gets one of its own.
    addresses: HashMap<Frame, u64>,
    entry: Vec<u8>,
}

struct Batch {
    base_time: u64,
    last_time: u64,
    payload: Vec<u8>,
}

impl Writer {
    /// A trace without events.
    pub fn new() -> Self {
        let mut writer = Self {
            file: HEADER.into(),
            time: START - 1,
            batches: BTreeMap::new(),
            strings: HashMap::new(),
            stacks: HashMap::new(),
            addresses: HashMap::new(),
            entry: Vec::new(),
        };
        writer.put([1_000_000_000]);
        writer.end_table_entry(FREQUENCY);
        writer.string(&format!("{SIGNATURE}{VERSION}"));
        writer
    }

    /// The time of the latest event.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// Puts the next event at `time`, or as soon after it as the latest event allows.
    pub fn advance_to(&mut self, time: u64) {
        self.time = self.time.max(time.saturating_sub(1));
    }

    /// Appends an event of `core`.
    pub fn event(&mut self, core: u8, event: GoEvent) {
        self.time += 1;
        let time = self.time;
        let batch = self.batch_with_room((m_of(core), None), time, 6 * varint::MAX_BYTES);
        batch.payload.push(event.kind());
        varint::put(&mut batch.payload, time - batch.last_time);
        event.for_each_arg(|arg| varint::put(&mut batch.payload, arg));
        batch.last_time = time;
    }

    /// Appends a CPU sample.
    pub fn sample(&mut self, core: u8, p: Option<u8>, g: u64, stack: u64) {
        self.time += 1;
        self.put([
            SAMPLE.into(),
            self.time,
            m_of(core),
            p.map_or(NONE, u64::from),
            g,
            stack,
        ]);
        self.end_table_entry(SAMPLES);
    }

    /// The id of as much of `text` as Go accepts.
    pub fn string(&mut self, text: &str) -> u64 {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        if text.is_empty() {
            return 0;
        }
        if let Some(&id) = self.strings.get(text) {
            return id;
        }
        let id = self.strings.len() as u64 + 1;
        self.strings.insert(text.into(), id);
        self.put([STRING.into(), id, text.len() as u64]);
        self.entry.extend(text.as_bytes());
        self.end_table_entry(STRINGS);
        id
    }

    /// The id of a stack, given innermost first.
    pub fn stack(&mut self, frames: &[Frame]) -> u64 {
        let frames = &frames[..frames.len().min(MAX_STACK_DEPTH)];
        if frames.is_empty() {
            return 0;
        }
        let mut fields = Vec::new();
        for frame in frames {
            let unused = self.addresses.len() as u64 + 1;
            fields.push(*self.addresses.entry(frame.clone()).or_insert(unused));
            fields.push(self.string(&frame.function));
            fields.push(self.string(frame.file.as_deref().unwrap_or_default()));
            fields.push(frame.line.unwrap_or_default().into());
        }
        if let Some(&id) = self.stacks.get(&fields) {
            return id;
        }
        let id = self.stacks.len() as u64 + 1;
        self.put([STACK.into(), id, frames.len() as u64]);
        self.put(fields.iter().copied());
        self.end_table_entry(STACKS);
        self.stacks.insert(fields, id);
        id
    }

    /// The file.
    pub fn finish(mut self) -> Vec<u8> {
        for ((m, _), batch) in &self.batches {
            batch.write(*m, &mut self.file);
        }
        self.file
    }

    fn put(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers
            .into_iter()
            .for_each(|number| varint::put(&mut self.entry, number));
    }

    fn end_table_entry(&mut self, table: u8) {
        let mut entry = std::mem::take(&mut self.entry);
        // The timeline begins at the earliest batch, even a table's.
        let batch = self.batch_with_room((NONE, Some(table)), START, entry.len());
        batch.payload.append(&mut entry);
        self.entry = entry;
    }

    fn batch_with_room(&mut self, key: (u64, Option<u8>), time: u64, room: usize) -> &mut Batch {
        let (m, table) = key;
        let empty = || Batch {
            base_time: time,
            last_time: time,
            payload: Vec::from_iter(table),
        };
        let batch = self.batches.entry(key).or_insert_with(empty);
        if batch.payload.len() + room > MAX_BATCH_BYTES {
            std::mem::replace(batch, empty()).write(m, &mut self.file);
        }
        batch
    }
}

impl Batch {
    fn write(&self, m: u64, file: &mut Vec<u8>) {
        const GENERATION: u64 = 1;
        for number in [
            BATCH.into(),
            GENERATION,
            m,
            self.base_time,
            self.payload.len() as u64,
        ] {
            varint::put(file, number);
        }
        file.extend(&self.payload);
    }
}
