//! Go's execution trace format, at wire version 1.22: the newest that every Go since 1.22 opens.
//!
//! A file is a header and batches. A batch holds one M's events, or part of a table. gobare writes
//! one generation, in nanoseconds, and gives every event a time of its own, so the order of the
//! times is the order of the events.

mod read;
mod write;

pub use read::Trace;
pub use write::Writer;

const HEADER: &[u8; 16] = b"go 1.22 trace\0\0\0";
/// The first string of a file, which Go ignores, is this and the version of gobare's conventions.
const SIGNATURE: &str = "gobare trace ";
const VERSION: u32 = 1;

const BATCH: u8 = 1;
const STACKS: u8 = 2;
const STACK: u8 = 3;
const STRINGS: u8 = 4;
const STRING: u8 = 5;
const SAMPLES: u8 = 6;
const SAMPLE: u8 = 7;
const FREQUENCY: u8 = 8;
/// Stands for no M or no P.
const NONE: u64 = u64::MAX;

/// The `status` of an idle P.
pub const PROC_IDLE: u64 = 2;
/// The `status` of a runnable goroutine.
pub const GO_RUNNABLE: u64 = 1;
/// The `status` of a waiting goroutine.
pub const GO_WAITING: u64 = 4;
/// The id of core 0's G0, which stands in where Go's format wants a goroutine and none runs.
pub const FIRST_G0: u64 = 1_000_000_000_000_000;

/// Go's viewer draws no arrows from M 0, so cores count from 1.
fn m_of(core: u8) -> u64 {
    u64::from(core) + 1
}

gobare_trace_format::numbered_events! {
    /// Go's events. `reason`, `name`, `category` and `message` are ids of strings; `stack` and
    /// `entry` are ids of stacks.
    GoEvent {
        9 ProcsChange { count, stack }
        10 ProcStart { p, seq }
        11 ProcStop {}
        13 ProcStatus { p, status }
        14 GoCreate { g, entry, stack }
        16 GoStart { g, seq }
        17 GoDestroy {}
        19 GoStop { reason, stack }
        20 GoBlock { reason, stack }
        21 GoUnblock { g, seq, stack }
        22 GoSyscallBegin { seq, stack }
        23 GoSyscallEnd {}
        24 GoSyscallEndBlocked {}
        25 GoStatus { g, m, status }
        37 HeapAlloc { bytes }
        40 TaskBegin { task, parent, name, stack }
        41 TaskEnd { task, stack }
        42 RegionBegin { task, name, stack }
        43 RegionEnd { task, name, stack }
        44 Log { task, category, message, stack }
    }
}

impl GoEvent {
    /// Says that `g`, which began before the trace, has this `status`.
    pub fn status(g: u64, status: u64) -> Self {
        Self::GoStatus { g, m: NONE, status }
    }
}
