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
use crate::cpu::events::{Event, LANES, Record, Recorder, WhenFull};
use crate::cpu::{Guard, MAX_CORES, num_online};
use crate::sched::trace::set_tracing;
use crate::sched::{G, WaitReason, gomaxprocs, registry};

/// No step completes more lines than fit in this.
pub const STEP_BYTES: usize = 2 * MAX_LINE_BYTES;
/// Rings take turns, so that a trace that is cut short has the same stretch of time from each.
const RECORDS_PER_TURN: usize = 1024;
/// Where the state of things goes, dated at the start of the trace.
const LISTING: Stream = Stream {
    core: 0,
    lane: LANES as u8,
};

/// A goroutine as it was when the list was made.
pub struct Listed<Name = String> {
    id: u64,
    name: Name,
    spawned_at: &'static Location<'static>,
    waits_for: Option<WaitReason>,
}

impl<'a, Name: From<&'a str>> From<&'a G> for Listed<Name> {
    fn from(g: &'a G) -> Self {
        Self {
            id: g.id,
            name: g.name().unwrap_or_default().into(),
            spawned_at: g.spawned_at,
            waits_for: g.wait_reason(),
        }
    }
}

/// Every goroutine, for [`Session::list`]: events alone would not name those older than the trace.
pub fn goroutines() -> Vec<Listed> {
    registry::collect(|g| g.into())
}

pub struct Session {
    recorder: Recorder,
    out: Box<Output>,
    /// Where the present pass ends in each ring.
    marks: [usize; MAX_CORES * LANES],
    /// Whether each ring has given a record.
    begun: [bool; MAX_CORES * LANES],
    /// The ring whose turn it is, and how many more records it may give.
    turn: (usize, usize),
    listed: Vec<Listed>,
    listed_sent: usize,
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
            marks: [0; _],
            begun: [false; _],
            turn: (0, RECORDS_PER_TURN),
            listed: Vec::new(),
            listed_sent: 0,
        })
    }

    /// Records no more. What the rings hold can still be sent.
    pub fn stop_recording(&self) {
        self.recorder.stop();
        set_tracing(false);
    }

    /// Adds the state of things to the trace. Call it once.
    pub fn list(&mut self, goroutines: Vec<Listed>) {
        self.listed = goroutines;
        self.out.push_gomaxprocs();
    }

    /// Like [`list`](Self::list), for a program that is ending: it neither waits nor allocates.
    pub fn list_in_place(&mut self, guard: &Guard, mut write: impl FnMut(&str)) {
        self.out.push_gomaxprocs();
        registry::for_each_unless_locked(guard, |g| {
            self.out.push_listed(&Listed::<&str>::from(g));
            write(&self.out.lines);
            self.out.lines.clear();
        });
    }

    /// Begins a pass over the events recorded so far.
    pub fn begin_pass(&mut self) {
        for (mark, ring) in self.marks.iter_mut().zip(self.recorder.rings()) {
            *mark = ring.end();
        }
    }

    /// Encodes the next record of the pass, and tells whether there was one. At the end of a pass
    /// it completes the open line.
    pub fn step(&mut self) -> bool {
        let out = &mut *self.out;
        if let Some(listed) = self.listed.get(self.listed_sent) {
            self.listed_sent += 1;
            out.push_listed(listed);
            return true;
        }
        let rings = self.recorder.rings();
        for _ in 0..=rings.len() {
            let (index, left) = self.turn;
            if left > 0 && rings[index].pop(self.marks[index], &mut out.record) {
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
        core: (ring / LANES) as u8,
        lane: (ring % LANES) as u8,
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
        self.push_plain(LISTING, Event::Gomaxprocs { count }, self.origin);
    }

    fn push_listed(&mut self, listed: &Listed<impl AsRef<str>>) {
        let (g, line) = (listed.id, listed.spawned_at.line().into());
        self.record.reset(Event::Exists { g, line }, self.origin);
        self.record.push_text(listed.name.as_ref());
        self.record.push_text(listed.spawned_at.file());
        self.record
            .push_text(listed.waits_for.map_or("", WaitReason::text));
        self.push_record(LISTING);
    }
}
