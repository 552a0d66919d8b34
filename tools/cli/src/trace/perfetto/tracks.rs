//! Perfetto's tracks, each described when it is first used.

use std::collections::HashMap;
use std::io::{self, Write};

use prost::Message;

use super::proto::*;

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Track {
    /// Holds the rows of one kind.
    Group(&'static str),
    Core(u8),
    /// A name and a unit.
    Counter(&'static str, i32),
    Task(u64),
    /// The regions of a goroutine.
    Regions(u64),
}

pub struct Tracks<W> {
    out: W,
    /// The id of each track, and how many slices are open on it.
    known: HashMap<Track, (u64, usize)>,
    /// The time of the next events, in nanoseconds.
    pub time: u64,
}

impl<W: Write> Tracks<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            known: HashMap::new(),
            time: 0,
        }
    }

    /// Describes `track`, unless that has been done, and gives its id.
    pub fn describe(&mut self, track: Track, name: impl FnOnce() -> String) -> io::Result<u64> {
        if let Some(&(uuid, _)) = self.known.get(&track) {
            return Ok(uuid);
        }
        let (group, rank) = match track {
            Track::Group(_) => (None, 0),
            Track::Core(core) => (Some("Cores"), core.into()),
            Track::Counter(..) => (Some("Counters"), 0),
            Track::Task(task) => (Some("Tasks"), task),
            Track::Regions(g) => (Some("Regions"), g),
        };
        let parent = group.map(|group| self.describe_group(group));
        let descriptor = TrackDescriptor {
            parent_uuid: parent.transpose()?,
            uuid: self.known.len() as u64 + 1,
            name: name(),
            counter: match track {
                Track::Counter(_, unit) => Some(CounterDescriptor { unit }),
                _ => None,
            },
            child_ordering: group.is_none().then_some(ORDERING_EXPLICIT),
            sibling_order_rank: rank.try_into().ok(),
        };
        let uuid = descriptor.uuid;
        self.known.insert(track, (uuid, 0));
        self.write(TracePacket {
            track_descriptor: Some(descriptor),
            ..TracePacket::default()
        })?;
        Ok(uuid)
    }

    fn describe_group(&mut self, name: &'static str) -> io::Result<u64> {
        self.describe(Track::Group(name), || name.into())
    }

    /// Writes an event on a track that has been described. Ending a slice that never began is harmless.
    pub fn event(&mut self, track: Track, kind: i32, mut event: TrackEvent) -> io::Result<()> {
        let Some((uuid, open)) = self.known.get_mut(&track) else {
            return Ok(());
        };
        match kind {
            SLICE_BEGIN => *open += 1,
            SLICE_END if *open == 0 => return Ok(()),
            SLICE_END => *open -= 1,
            _ => {}
        }
        (event.r#type, event.track_uuid) = (kind, *uuid);
        self.write(TracePacket {
            timestamp: Some(self.time),
            track_event: Some(event),
            ..TracePacket::default()
        })
    }

    /// Ends the track's innermost slice.
    pub fn end(&mut self, track: Track) -> io::Result<()> {
        self.event(track, SLICE_END, TrackEvent::default())
    }

    pub fn count(&mut self, name: &'static str, unit: i32, value: u64) -> io::Result<()> {
        let track = Track::Counter(name, unit);
        self.describe(track, || name.into())?;
        self.event(
            track,
            COUNTER,
            TrackEvent {
                counter_value: Some(value as i64),
                ..TrackEvent::default()
            },
        )
    }

    /// Ends the slices that are still open.
    pub fn finish(mut self) -> io::Result<()> {
        let mut open: Vec<_> = self
            .known
            .iter()
            .map(|(&track, &state)| (state, track))
            .collect();
        open.sort_by_key(|&(state, _)| state);
        for ((_, slices), track) in open {
            (0..slices).try_for_each(|_| self.end(track))?;
        }
        Ok(())
    }

    /// A trace is its packets one after another, so each can be written as a trace of its own.
    fn write(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        self.out.write_all(
            &Trace {
                packet: vec![packet],
            }
            .encode_to_vec(),
        )
    }
}
