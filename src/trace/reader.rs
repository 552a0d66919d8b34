//! Turning a trace's snapshot and rings into lines of text, one at a time.
//!
//! A line takes tens of thousands of instructions, so a reader holds no lock and can be preempted. It
//! takes nothing out of the rings, and allocates nothing once it is made.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;

use gobare_trace_format::{Checkpoint, Encoder, Ending, MAX_LINE_BYTES, Stream};

use super::snapshot::{GoroutineStatus, Snapshot};
use crate::arch::counter;
use crate::cpu::events::{Event, NESTING_LEVELS, Record, Recorder};
use crate::cpu::{Guard, MAX_CORES};
use crate::heap;
use crate::sched::{gomaxprocs, registry};
use crate::vm::{AllocPriority, OutOfMemory};

const MAX_RINGS: usize = MAX_CORES * NESTING_LEVELS;
/// The stream for the snapshot, which is dated at the start of the trace.
const STATUS_STREAM: Stream = Stream {
    core: 0,
    lane: NESTING_LEVELS as u8,
};

/// What a trace's readers share.
pub struct Source {
    pub recorder: Recorder,
    /// The counter when the trace began.
    pub origin: u64,
    pub snapshot: spin::Once<Snapshot>,
}

/// How much of a trace has been encoded.
#[derive(Clone, Copy)]
pub struct Progress {
    encoder: Checkpoint,
    /// How many records of the snapshot.
    statuses: usize,
    /// The position in each ring, which is 0 until that has given a record.
    pub positions: [usize; MAX_RINGS],
}

pub struct Reader {
    source: Arc<Source>,
    progress: Progress,
    /// Where the present pass ends in each ring.
    pass_ends: [usize; MAX_RINGS],
    /// Rings take turns, so that a truncated trace covers about the same period on each core.
    turn: usize,
    encoder: Encoder,
    record: Record,
    line: String,
}

impl Reader {
    pub fn new(source: Arc<Source>) -> Result<Box<Self>, OutOfMemory> {
        let mut line = String::new();
        line.try_reserve_exact(MAX_LINE_BYTES)
            .or(Err(OutOfMemory))?;
        let encoder = Encoder::new(source.origin, counter::frequency());
        let reader = Self {
            source,
            progress: Progress {
                encoder: encoder.checkpoint(),
                statuses: 0,
                positions: [0; _],
            },
            pass_ends: [0; _],
            turn: 0,
            encoder,
            record: Record::new(Event::Overwritten {}, 0),
            line,
        };
        heap::try_box(reader, AllocPriority::Program).or(Err(OutOfMemory))
    }

    /// Adds a snapshot of GOMAXPROCS and the goroutines to the trace. Call it once.
    pub fn take_snapshot(&self) -> Result<(), OutOfMemory> {
        let snapshot = Snapshot::take()?;
        self.source.snapshot.call_once(|| snapshot);
        Ok(())
    }

    /// The line that was encoded last.
    pub fn line(&self) -> &str {
        &self.line
    }

    /// The progress up to the end of that line.
    pub fn progress(&self) -> Progress {
        let encoder = self.encoder.checkpoint();
        Progress {
            encoder,
            ..self.progress
        }
    }

    /// Goes on from another reader's progress.
    pub fn resume(&mut self, progress: Progress) {
        self.encoder.resume(progress.encoder);
        self.progress = progress;
    }

    /// Begins a pass over the events recorded so far.
    pub fn begin_pass(&mut self) {
        for (end, ring) in self.pass_ends.iter_mut().zip(self.source.recorder.rings()) {
            *end = ring.end();
        }
    }

    /// Encodes the next line of the pass, and returns whether there was one.
    pub fn encode_line(&mut self) -> bool {
        let rings = self.source.recorder.rings().len();
        self.encode_frame(STATUS_STREAM, Self::read_status)
            || (0..rings).any(|_| {
                let ring = self.turn;
                self.turn = (ring + 1) % rings;
                self.encode_frame(stream(ring), |this| this.read_event(ring))
            })
    }

    /// Encodes the next of the lines that end the trace, and returns whether there was one.
    pub fn encode_ending(&mut self, ending: Ending) -> bool {
        let rings = self.source.recorder.rings().len();
        (0..rings).any(|ring| self.encode_frame(stream(ring), |this| this.read_gap(ring))) || {
            self.encoder
                .finish(ending, &mut |line| self.line.push_str(line));
            !self.line.is_empty()
        }
    }

    /// Writes a snapshot for a program that is ending: it neither waits nor allocates.
    pub fn emergency_snapshot(&mut self, guard: &Guard, mut write: impl FnMut(&str)) {
        let (count, origin) = (gomaxprocs() as u64, self.source.origin);
        self.record.reset(Event::Gomaxprocs { count }, origin);
        self.encoder.push(STATUS_STREAM, &self.record, &mut write);
        registry::for_each_unless_locked(guard, |g| {
            let status = GoroutineStatus::new(g, g.name().unwrap_or_default());
            status.write_to(&mut self.record, origin);
            self.encoder.push(STATUS_STREAM, &self.record, &mut write);
        });
        self.encoder.flush(&mut write);
    }

    /// Encodes the records that `read` gives, until they fill a frame. Returns whether it gave any.
    fn encode_frame(&mut self, stream: Stream, mut read: impl FnMut(&mut Self) -> bool) -> bool {
        self.line.clear();
        while self.line.is_empty() && read(self) {
            let keep = &mut |line: &str| self.line.push_str(line);
            self.encoder.push(stream, &self.record, keep);
        }
        self.encoder.flush(&mut |line| self.line.push_str(line));
        !self.line.is_empty()
    }

    fn read_status(&mut self) -> bool {
        let Source {
            snapshot, origin, ..
        } = &*self.source;
        let Some(snapshot) = snapshot.get() else {
            return false;
        };
        let count = snapshot.gomaxprocs as u64;
        match self.progress.statuses.checked_sub(1) {
            None => self.record.reset(Event::Gomaxprocs { count }, *origin),
            Some(index) if index == snapshot.goroutines.len() => return false,
            Some(index) => snapshot.goroutines[index].write_to(&mut self.record, *origin),
        }
        self.progress.statuses += 1;
        true
    }

    fn read_event(&mut self, index: usize) -> bool {
        let ring = &self.source.recorder.rings()[index];
        let position = &mut self.progress.positions[index];
        let Some(next) = ring.read(*position, self.pass_ends[index], &mut self.record) else {
            return false;
        };
        if *position == 0 && ring.start() > 0 {
            // Only the producer has moved the start, since nothing of this ring has been released.
            // A note takes the oldest record's time, and that record is read again next.
            self.record.reset(Event::Overwritten {}, self.record.time);
            *position = ring.start();
        } else {
            *position = next;
        }
        true
    }

    fn read_gap(&mut self, index: usize) -> bool {
        let gap = self.source.recorder.rings()[index].close_gap();
        gap.map(|(lost, time)| self.record.reset(lost, time))
            .is_some()
    }
}

fn stream(ring: usize) -> Stream {
    Stream {
        core: (ring / NESTING_LEVELS) as u8,
        lane: (ring % NESTING_LEVELS) as u8,
    }
}
