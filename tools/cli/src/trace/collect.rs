//! From a console's output to trace files.

use std::path::{Path, PathBuf};
use std::{fmt, mem};

use anyhow::{Result, bail};
use gobare_trace_format::{Ending, Frame, FrameError, VERSION};

use super::convert::{Resolve, convert};
use super::filter::Filter;
use super::plural;
use super::progress::Progress;
use super::recording::Recording;
use crate::elf::Elf;
use crate::output;

/// Takes traces out of a console's output, and saves each in Go's format as it ends.
pub struct Collector<'a> {
    filter: Filter,
    reports_taken: usize,
    traces: Traces<'a>,
}

struct Traces<'a> {
    resolve: Box<Resolve<'a>>,
    path: PathBuf,
    current: Recording,
    progress: Progress,
    saved: Vec<Report>,
    unreadable_lines: u64,
    other_version: Option<u32>,
    failure: Option<anyhow::Error>,
}

/// The summary of one saved trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Where it was saved.
    pub path: PathBuf,
    /// How many events arrived.
    pub events: u64,
    /// How many the guest had no room for.
    pub dropped_events: u64,
    /// How many frames were damaged or missing.
    pub damaged_frames: u64,
    /// How many events those held.
    pub damaged_events: u64,
    /// How many changes of state had to be inferred.
    pub inferred: u64,
    /// Whether the output ended before the trace did.
    pub cut_short: bool,
}

impl<'a> Collector<'a> {
    /// Saves the first trace of the program `elf` at `path`, and later ones as `trace.2.out` and so on.
    pub fn new(elf: &'a Elf, path: &Path) -> Result<Self> {
        let symbols = elf.symbols()?;
        Self::with_resolver(Box::new(move |pc| symbols.resolve(pc)), path)
    }

    /// The same, with another source of names for code addresses.
    pub fn with_resolver(resolve: Box<Resolve<'a>>, path: &Path) -> Result<Self> {
        // Fail now, so that the run is not wasted.
        output::check_writable(path)?;
        let traces = Traces {
            resolve,
            path: path.into(),
            current: Recording::default(),
            progress: Progress::new("received", None),
            saved: Vec::new(),
            unreadable_lines: 0,
            other_version: None,
            failure: None,
        };
        Ok(Self {
            filter: Filter::default(),
            reports_taken: 0,
            traces,
        })
    }

    /// Takes in the console's next bytes, and appends those that are not a trace to `shown`.
    pub fn filter(&mut self, bytes: &[u8], shown: &mut Vec<u8>) {
        self.filter
            .feed(bytes, shown, |line| self.traces.receive(line));
    }

    /// The reports of the traces that have been saved since the last call.
    pub fn take_reports(&mut self) -> &[Report] {
        &self.traces.saved[mem::replace(&mut self.reports_taken, self.traces.saved.len())..]
    }

    /// Saves the trace that is still open, and gives the reports that have not been taken.
    /// `None` means that the output held no trace.
    pub fn finish(mut self, shown: &mut Vec<u8>) -> Result<Option<Vec<Report>>> {
        self.filter.finish(shown, |line| self.traces.receive(line));
        self.traces.save_current();
        let Traces {
            saved,
            failure,
            other_version,
            unreadable_lines,
            ..
        } = self.traces;
        match (failure, other_version) {
            (Some(failure), _) => Err(failure),
            _ if !saved.is_empty() => Ok(Some(saved[self.reports_taken..].into())),
            (_, Some(other)) => bail!(
                "the trace has format version {other}, and this tool reads version {VERSION}: \
                 use the `gobare` tool that matches the firmware's gobare library"
            ),
            _ if unreadable_lines > 0 => bail!(
                "no trace was saved: it had {}, all damaged (are long lines being cut or wrapped?)",
                plural(unreadable_lines, "frame")
            ),
            _ => Ok(None),
        }
    }
}

impl Traces<'_> {
    fn receive(&mut self, line: &[u8]) {
        match Frame::parse(line) {
            Ok(frame) => {
                if self.current.is_other_trace(&frame.header) {
                    self.save_current();
                }
                self.current.add(frame);
                self.progress.update(self.current.events);
                if self.current.ending().is_some() {
                    self.save_current();
                }
            }
            Err(FrameError::Version(other)) => self.other_version = Some(other),
            Err(FrameError::Damaged) => self.unreadable_lines += 1,
        }
    }

    fn save_current(&mut self) {
        let recording = mem::take(&mut self.current);
        self.progress = Progress::new("received", None);
        if recording.is_empty() || recording.ending() == Some(Ending::Replaced) {
            return;
        }
        let path = numbered(&self.path, self.saved.len() + 1);
        let converted = convert(&recording, &self.resolve);
        if let Err(error) = output::save(&path, |file| file.write_all(&converted.file)) {
            self.failure.get_or_insert(error);
            return;
        }
        let report = Report {
            path,
            events: recording.events,
            dropped_events: recording.dropped_events,
            damaged_frames: recording.damaged_frames,
            damaged_events: recording.damaged_events,
            inferred: converted.inferred,
            cut_short: recording.ending().is_none(),
        };
        self.saved.push(report);
    }
}

fn numbered(path: &Path, number: usize) -> PathBuf {
    match (number, path.extension()) {
        (1, _) => path.into(),
        (_, None) => path.with_extension(number.to_string()),
        (_, Some(extension)) => path
            .with_extension(number.to_string())
            .with_added_extension(extension),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "trace: saved {} in {}",
            plural(self.events, "event"),
            self.path.display()
        )?;
        if self.dropped_events > 0 {
            let dropped = plural(self.dropped_events, "event");
            writeln!(
                f,
                "trace: {dropped} dropped from full buffers; the boot argument gobare.trace_kib=N enlarges them"
            )?;
        }
        if self.damaged_frames > 0 {
            let (frames, events) = (
                plural(self.damaged_frames, "frame"),
                plural(self.damaged_events, "event"),
            );
            writeln!(f, "trace: {frames} damaged or missing, with {events}")?;
        }
        if self.cut_short {
            writeln!(
                f,
                "trace: the output ends before the trace does, so the latest events are missing"
            )?;
        }
        if self.inferred > 0 {
            writeln!(
                f,
                "trace: {} of state inferred from later events",
                plural(self.inferred, "change")
            )?;
        }
        Ok(())
    }
}
