//! The format of gobare's execution traces, which the kernel writes and the host tool reads.
//!
//! A trace is lines of text, so that it can share the console with a program's other output.
//!
//! A line is `~gobare-trace:<version>:<base64 of a frame>`. A frame is a [`Header`], entries, and
//! the CRC-32 of both. Numbers are unsigned LEB128. An entry is one of:
//!
//! | First byte | Then |
//! |---|---|
//! | `0x20` | A text: its id, its length, its bytes |
//! | `0x80` | A stack: its id, its depth, and the zigzag difference of each address from the last |
//! | kind, plus `0x20` for each text, plus `0x80` with a stack | An event: the ticks since the frame's last event (or since 0), its fields, its texts' ids, its stack's id |
//!
//! A frame depends on earlier ones only for the texts and stacks that they defined. An id is never
//! reused, so a lost definition leaves a stack unknown, never wrong. Definitions are sent again
//! periodically, which limits how much of the trace one lost frame affects.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod decode;
mod encode;
mod event;
#[cfg(test)]
mod tests;
pub mod varint;

pub use decode::{Entry, Frame, FrameError, WireEvent};
pub use encode::{Checkpoint, Encoder};
pub use event::{Event, MAX_ARGS, MAX_STACK_DEPTH, MAX_TEXT_BYTES, MAX_TEXTS, Record, clip};

/// What a line that holds a frame starts with.
pub const MARKER: &str = "~gobare-trace:";
/// The version of the format, which follows the marker.
pub const VERSION: u32 = 1;
/// No line is longer than this.
pub const MAX_LINE_BYTES: usize = MARKER.len() + 16 + MAX_FRAME_BYTES.div_ceil(3) * 4;

/// Room for the largest event with all its definitions, after a nearly full frame.
const MAX_FRAME_BYTES: usize = 4608;
const KIND_MASK: u8 = 0x1f;
const ONE_TEXT: u8 = 0x20;
const HAS_STACK: u8 = 0x80;
const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// Identifies one sequence of events that are in time order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    /// The core that they happened on.
    pub core: u8,
    /// Which of that core's ring buffers they were recorded in.
    pub lane: u8,
}

/// The start of each frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The counter when the trace began, which tells traces apart. Times count from it.
    pub origin: u64,
    /// The counter's ticks per second.
    pub frequency: u64,
    /// How many frames the trace has sent before this one.
    pub sequence: u64,
    /// How many events those frames held.
    pub events_before: u64,
    /// The stream that the frame's events belong to.
    pub stream: Stream,
    /// How the trace ends, if this is its last frame.
    pub ending: Option<Ending>,
}

/// Why a trace ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Everything has been sent.
    Finished = 1,
    /// A boot argument began this trace, and the program has replaced it with its own.
    Replaced = 2,
}
