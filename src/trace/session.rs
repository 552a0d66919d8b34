//! One trace on its way from the rings to lines of text.
//!
//! It works a record at a time and never allocates, so its lock is held briefly and the fatal path
//! can take over wherever the writer left off.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::string::String;
use alloc::vec::Vec;
use core::panic::Location;

use gobare_trace_format::{Encoder, Ending, MAX_LINE_BYTES, Stream};

use crate::arch::counter;
use crate::cpu::events::{Event, NESTING_LEVELS, Record, Recorder, WhenFull};
use crate::cpu::{Guard, MAX_CORES, num_online};
use crate::sched::trace::set_tracing;
use crate::sched::{G, WaitReason, gomaxprocs, registry};

/// No step completes more lines than fit in this.
pub const STEP_BYTES: usize = 2 * MAX_LINE_BYTES;
/// Rings are drained round-robin, so that a truncated trace covers the same period on each core.
const RECORDS_PER_TURN: usize = 1024;
/// The stream for the initial snapshot, which is dated at the start of the trace.
const STATUS_STREAM: Stream = Stream {
    core: 0,
    lane: NESTING_LEVELS as u8,
};

/// A goroutine's state in the snapshot, like Go's `GoStatus` event.
pub struct GoroutineStatus<Name = String> {
    id: u64,
    name: Name,
    spawned_at: &'static Location<'static>,
    waits_for: Option<WaitReason>,
}

impl<'a, Name: From<&'a str>> From<&'a G> for GoroutineStatus<Name> {
    fn from(g: &'a G) -> Self {
        Self {
            id: g.id,
            name: g.name().unwrap_or_default().into(),
            spawned_at: g.spawned_at,
            waits_for: g.wait_reason(),
        }
    }
}

/// Every goroutine, for [`Session::add_snapshot`]: events alone would not name those older than the trace.
pub fn goroutines() -> Vec<GoroutineStatus> {
    registry::collect(|g| g.into())
}

pub struct Session {
    recorder: Recorder,
    out: Box<Output>,
    /// Where the present pass ends in each ring.
    pass_ends: [usize; MAX_CORES * NESTING_LEVELS],
    /// Whether each ring has given a record.
    begun: [bool; MAX_CORES * NESTING_LEVELS],
    /// The ring whose turn it is, and how many more records it may give.
    turn: (usize, usize),
    status: Vec<GoroutineStatus>,
    status_sent: usize,
}

struct Output {
    origin: u64,
    encoder: Encoder,
    record: Record,
    /// Complete lines that are not known to have been written.
    lines: String,
}

impl Session {
    /// Starts recording, with a ring of `bytes` for each core.
    ///
    /// # Panics
    /// If another session exists.
    pub fn start(bytes: usize, when_full: WhenFull) -> Result<Self, TryReserveError> {
        let mut lines = String::new();
        lines.try_reserve_exact(2 * STEP_BYTES)?;
        let record = Record::new(Event::Overwritten {}, 0);
        let mut out = Box::new(Output {
            origin: 0,
            encoder: Encoder::new(0, 0),
            record,
            lines,
        });
        let recorder = Recorder::new(num_online(), bytes, when_full)?;
        out.origin = counter::now();
        out.encoder = Encoder::new(out.origin, counter::frequency());
        set_tracing(true);
        recorder.start();
        Ok(Self {
            recorder,
            out,
            pass_ends: [0; _],
            begun: [false; _],
            turn: (0, RECORDS_PER_TURN),
            status: Vec::new(),
            status_sent: 0,
        })
    }

    /// Records no more. What the rings hold can still be sent.
    pub fn stop_recording(&self) {
        self.recorder.stop();
        set_tracing(false);
    }

    /// Adds a snapshot of GOMAXPROCS and the goroutines to the trace. Call it once.
    pub fn add_snapshot(&mut self, goroutines: Vec<GoroutineStatus>) {
        self.status = goroutines;
        self.out.push_gomaxprocs();
    }

    /// Like [`add_snapshot`](Self::add_snapshot), for a program that is ending: it neither waits nor allocates.
    pub fn emergency_snapshot(&mut self, guard: &Guard, mut write: impl FnMut(&str)) {
        self.out.push_gomaxprocs();
        registry::for_each_unless_locked(guard, |g| {
            self.out.push_status(&GoroutineStatus::<&str>::from(g));
            write(&self.out.lines);
            self.out.lines.clear();
        });
    }

    /// Begins a pass over the events recorded so far.
    pub fn begin_pass(&mut self) {
        for (end, ring) in self.pass_ends.iter_mut().zip(self.recorder.rings()) {
            *end = ring.end();
        }
    }

    /// Encodes the next record of the pass, and returns whether there was one. At the end of a pass
    /// it completes the open line.
    pub fn step(&mut self) -> bool {
        let out = &mut *self.out;
        if let Some(status) = self.status.get(self.status_sent) {
            self.status_sent += 1;
            out.push_status(status);
            return true;
        }
        let rings = self.recorder.rings();
        for _ in 0..=rings.len() {
            let (index, left) = self.turn;
            if left > 0 && rings[index].pop(self.pass_ends[index], &mut out.record) {
                if !core::mem::replace(&mut self.begun[index], true)
                    && rings[index].has_overwritten()
                {
                    out.push_plain(stream(index), Event::Overwritten {}, out.record.time);
                }
                out.push_record(stream(index));
                self.turn = (index, left - 1);
                return true;
            }
            self.turn = ((index + 1) % rings.len(), RECORDS_PER_TURN);
        }
        out.encoder.flush(&mut |line| out.lines.push_str(line));
        false
    }

    /// Ends the trace, after the last pass.
    pub fn finish(&mut self, ending: Ending) {
        let out = &mut *self.out;
        for (index, ring) in self.recorder.rings().iter().enumerate() {
            if let Some((lost, time)) = ring.close_gap() {
                out.push_plain(stream(index), lost, time);
            }
        }
        out.encoder
            .finish(ending, &mut |line| out.lines.push_str(line));
    }

    /// The lines that wait to be written. Clear them once they have been, and before the next step.
    pub fn lines(&mut self) -> &mut String {
        &mut self.out.lines
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_recording();
    }
}

fn stream(ring: usize) -> Stream {
    Stream {
        core: (ring / NESTING_LEVELS) as u8,
        lane: (ring % NESTING_LEVELS) as u8,
    }
}

impl Output {
    fn push_record(&mut self, stream: Stream) {
        self.encoder
            .push(stream, &self.record, &mut |line| self.lines.push_str(line));
    }

    #[inline(never)]
    fn push_plain(&mut self, stream: Stream, event: Event, time: u64) {
        self.encoder
            .push(stream, &Record::new(event, time), &mut |line| {
                self.lines.push_str(line)
            });
    }

    fn push_gomaxprocs(&mut self) {
        let count = gomaxprocs() as u64;
        self.push_plain(STATUS_STREAM, Event::Gomaxprocs { count }, self.origin);
    }

    fn push_status(&mut self, status: &GoroutineStatus<impl AsRef<str>>) {
        let (g, line) = (status.id, status.spawned_at.line().into());
        self.record.reset(Event::Exists { g, line }, self.origin);
        self.record.push_text(status.name.as_ref());
        self.record.push_text(status.spawned_at.file());
        self.record
            .push_text(status.waits_for.map_or("", WaitReason::text));
        self.push_record(STATUS_STREAM);
    }
}
