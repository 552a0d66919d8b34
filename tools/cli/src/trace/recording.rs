//! One trace as it was received.

use std::collections::{BTreeMap, HashMap};

use gobare_trace_format::{Ending, Entry, Event, Frame, Header, Stream, WireEvent};

/// The frames of one trace, with the texts and stacks that they define.
#[derive(Default)]
pub struct Recording {
    /// The header of the newest frame.
    newest: Option<Header>,
    streams: BTreeMap<Stream, Vec<Frame>>,
    texts: HashMap<u64, String>,
    stacks: HashMap<u64, Vec<u64>>,
    /// How many events arrived.
    pub events: u64,
    /// How many the guest had no room for.
    pub dropped_events: u64,
    /// How many frames were damaged or missing.
    pub damaged_frames: u64,
    /// How many events those held.
    pub damaged_events: u64,
    /// The time from which every core's events are there: later than 0 in a flight recording.
    pub complete_from: u64,
}

impl Recording {
    /// Whether the frame with this header belongs to another trace.
    pub fn is_other_trace(&self, header: &Header) -> bool {
        self.newest.is_some_and(|newest| {
            let restarted = header.sequence <= newest.sequence && !self.is_duplicate(header);
            header.origin != newest.origin || restarted
        })
    }

    /// After a fatal error, the guest resends the frames that it was in the middle of sending.
    fn is_duplicate(&self, header: &Header) -> bool {
        let frames = self.streams.get(&header.stream).into_iter().flatten();
        let is_recent = self
            .newest
            .is_some_and(|newest| newest.sequence.abs_diff(header.sequence) <= 1);
        is_recent && frames.rev().take(2).any(|frame| frame.header == *header)
    }

    /// Adds the trace's next frame.
    pub fn add(&mut self, frame: Frame) {
        let header = frame.header;
        if self.is_duplicate(&header) {
            return;
        }
        let expected = self.newest.map_or(0, |newest| newest.sequence + 1);
        self.damaged_frames += header.sequence - expected;
        self.damaged_events = header.events_before.saturating_sub(self.events);
        self.newest = Some(header);
        for entry in frame.entries() {
            match entry {
                Entry::Text(id, text) => {
                    drop(self.texts.insert(id, String::from_utf8_lossy(text).into()))
                }
                Entry::Stack(id, stack) => drop(self.stacks.insert(id, stack)),
                Entry::Event(wire) => self.count(wire),
            }
        }
        self.streams.entry(header.stream).or_default().push(frame);
    }

    fn count(&mut self, wire: WireEvent) {
        self.events += 1;
        match wire.event {
            Event::Lost { count } => {
                self.dropped_events = self.dropped_events.saturating_add(count)
            }
            Event::Overwritten {} => self.complete_from = self.complete_from.max(wire.time),
            _ => {}
        }
    }

    /// Whether no frame has arrived.
    pub fn is_empty(&self) -> bool {
        self.newest.is_none()
    }

    /// How the trace ended, if its last frame has arrived.
    pub fn ending(&self) -> Option<Ending> {
        self.newest?.ending
    }

    /// Each stream's core and events.
    pub fn streams(&self) -> impl Iterator<Item = (u8, impl Iterator<Item = WireEvent>)> {
        self.streams.iter().map(|(stream, frames)| {
            let entries = frames.iter().flat_map(Frame::entries);
            let events = entries.filter_map(|entry| match entry {
                Entry::Event(wire) => Some(wire),
                _ => None,
            });
            (stream.core, events)
        })
    }

    /// The text that `id` stands for: empty for none, and "?" if its frame was damaged.
    pub fn text(&self, id: u64) -> &str {
        let unknown = if id == 0 { "" } else { "?" };
        self.texts.get(&id).map_or(unknown, String::as_str)
    }

    /// The addresses that `id` stands for; none if its frame was damaged.
    pub fn stack(&self, id: u64) -> &[u64] {
        self.stacks.get(&id).map_or(&[], Vec::as_slice)
    }

    /// How long these ticks of the guest's counter take, in nanoseconds.
    pub fn nanos(&self, ticks: u64) -> u64 {
        let frequency = self.newest.map_or(1, |newest| newest.frequency);
        let nanos = u128::from(ticks) * 1_000_000_000 / u128::from(frequency);
        nanos.min(1 << 62) as u64
    }
}
