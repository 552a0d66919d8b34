//! What a program that is ending needs to finish its trace, wherever the writer has got to.
//!
//! The writer's [`Reader`] may be stopped in the middle of a line. So each line is *committed* here
//! before it is written, which is one short step, and only that frees its events. The fatal path
//! sends the last line again if need be, and goes on from there with a reader of its own.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;

use gobare_trace_format::{Ending, MAX_LINE_BYTES};

use super::reader::{Progress, Reader, Source};
use crate::arch::counter;
use crate::cpu::events::{Recorder, WhenFull};
use crate::cpu::{Guard, num_online};
use crate::sched::trace::set_tracing;
use crate::vm::OutOfMemory;

pub struct Session {
    source: Arc<Source>,
    committed: Progress,
    /// The line that was committed last, unless it is known to have been written.
    line: String,
    emergency_reader: Box<Reader>,
}

impl Session {
    /// Starts recording, with a ring of `bytes` for each core. The reader is for the writer.
    ///
    /// # Panics
    /// If another session, or its reader, exists.
    pub fn start(bytes: usize, when_full: WhenFull) -> Result<(Self, Box<Reader>), OutOfMemory> {
        let mut line = String::new();
        line.try_reserve_exact(MAX_LINE_BYTES)
            .or(Err(OutOfMemory))?;
        let source = Arc::new(Source {
            recorder: Recorder::new(num_online(), bytes, when_full).or(Err(OutOfMemory))?,
            origin: counter::now(),
            snapshot: spin::Once::new(),
        });
        let reader = Reader::new(source.clone())?;
        let session = Self {
            committed: reader.progress(),
            line,
            emergency_reader: Reader::new(source.clone())?,
            source,
        };
        set_tracing(true);
        session.source.recorder.start();
        Ok((session, reader))
    }

    /// Records no more. What the rings hold can still be sent.
    pub fn stop_recording(&self) {
        self.source.recorder.stop();
        set_tracing(false);
    }

    /// Takes over the line that `reader` has just encoded, and frees its events.
    pub fn commit(&mut self, reader: &Reader) {
        self.committed = reader.progress();
        self.line.push_str(reader.line());
        for (ring, &position) in self
            .source
            .recorder
            .rings()
            .iter()
            .zip(&self.committed.positions)
        {
            ring.release(position);
        }
    }

    /// Notes that the committed line has been written.
    pub fn forget_line(&mut self) {
        self.line.clear();
    }

    /// Writes the rest of the trace, and ends it. It neither waits nor allocates.
    pub fn emergency_flush(&mut self, guard: &Guard, mut write: impl FnMut(&str)) {
        write(&self.line);
        let reader = &mut *self.emergency_reader;
        reader.resume(self.committed);
        if !self.source.snapshot.is_completed() {
            reader.emergency_snapshot(guard, &mut write);
        }
        reader.begin_pass();
        while reader.encode_line() {
            write(reader.line());
        }
        while reader.encode_ending(Ending::Finished) {
            write(reader.line());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_recording();
    }
}
