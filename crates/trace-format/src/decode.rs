//! Decodes lines into events, for the host tool.

use alloc::vec::Vec;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::{
    CRC, Ending, Event, HAS_STACK, Header, KIND_MASK, MAX_TEXTS, ONE_TEXT, Stream, VERSION, varint,
};

/// Why a line gave no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    /// Bytes were lost or changed on the way.
    Damaged,
    /// The line claims this version of the format, which is not [`VERSION`].
    Version(u32),
}

/// A frame whose checksum is right.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The frame's header.
    pub header: Header,
    entries: Vec<u8>,
}

/// One item of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// The text that an id stands for.
    Text(u64, &'a [u8]),
    /// The code addresses that an id stands for, the innermost first.
    Stack(u64, Vec<u64>),
    /// An event.
    Event(WireEvent),
}

/// An event, with ids in place of its texts and stack. The id 0 stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireEvent {
    /// What happened.
    pub event: Event,
    /// When, in ticks since the trace began.
    pub time: u64,
    /// The ids of its texts.
    pub texts: [u64; MAX_TEXTS],
    /// The id of its stack.
    pub stack: u64,
}

impl Frame {
    /// Reads what follows [`MARKER`](super::MARKER) on a line, without the line's end.
    pub fn parse(line: &[u8]) -> Result<Self, FrameError> {
        let split = str::from_utf8(line)
            .ok()
            .and_then(|line| line.split_once(':'));
        let (version, encoded) = split.ok_or(FrameError::Damaged)?;
        match version.parse() {
            Ok(VERSION) => Self::decode(encoded).ok_or(FrameError::Damaged),
            Ok(other) => Err(FrameError::Version(other)),
            Err(_) => Err(FrameError::Damaged),
        }
    }

    fn decode(encoded: &str) -> Option<Self> {
        let bytes = STANDARD_NO_PAD.decode(encoded).ok()?;
        let (mut bytes, checksum) = bytes.split_last_chunk()?;
        if CRC.checksum(bytes) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let mut number = || varint::take(&mut bytes);
        let (origin, frequency) = (number()?, number().filter(|&hertz| hertz > 0)?);
        let (sequence, events_before) = (number()?, number()?);
        let (&[core, lane, ending], entries) = bytes.split_first_chunk()?;
        let stream = Stream { core, lane };
        let ending = [Ending::Finished, Ending::Replaced]
            .into_iter()
            .find(|&known| known as u8 == ending);
        Some(Self {
            header: Header {
                origin,
                frequency,
                sequence,
                events_before,
                stream,
                ending,
            },
            entries: entries.into(),
        })
    }

    /// The frame's items, in order.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (mut bytes, mut time) = (self.entries.as_slice(), 0);
        core::iter::from_fn(move || take_entry(&mut bytes, &mut time)).fuse()
    }
}

fn take_entry<'a>(bytes: &mut &'a [u8], time: &mut u64) -> Option<Entry<'a>> {
    let tag = *bytes.split_off_first()?;
    if tag == ONE_TEXT {
        return Some(Entry::Text(
            varint::take(bytes)?,
            varint::take_bytes(bytes)?,
        ));
    }
    let mut number = || varint::take(bytes);
    if tag == HAS_STACK {
        let (id, depth) = (number()?, number()?);
        let mut pc = 0u64;
        let stack = (0..depth).map(|_| {
            let zigzag = number()?;
            pc = pc.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
            Some(pc)
        });
        return Some(Entry::Stack(id, stack.collect::<Option<_>>()?));
    }

    *time = time.checked_add(number()?)?;
    let event = Event::read(tag & KIND_MASK, &mut number)?;
    let mut texts = [0; MAX_TEXTS];
    for id in &mut texts[..usize::from((tag & !HAS_STACK) / ONE_TEXT)] {
        *id = number()?;
    }
    let stack = if tag & HAS_STACK == 0 { 0 } else { number()? };
    Some(Entry::Event(WireEvent {
        event,
        time: *time,
        texts,
        stack,
    }))
}
