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
//! | kind, plus `0x20` a text, plus `0x80` with a stack | An event: the ticks since the frame's last event (or since 0), its fields, its texts' ids, its stack's id |
//!
//! Every frame can be read alone, but for texts and stacks that earlier frames defined. An id is
//! never reused, so a lost definition makes a stack unknown and never wrong; definitions are
//! repeated now and then, which bounds the harm.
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
pub use encode::Encoder;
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

/// A run of events in the order of their times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    /// The core that they happened on.
    pub core: u8,
    /// Which of that core's streams it is.
    pub lane: u8,
}

/// What each frame says about itself and its trace.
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
    /// Whose events these are.
    pub stream: Stream,
    /// How the trace ends, if this is its last frame.
    pub ending: Option<Ending>,
}

/// What the last frame of a trace says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Everything has been sent.
    Finished = 1,
    /// The program has started a trace of its own in place of this one, which a boot argument began.
    Replaced = 2,
}
