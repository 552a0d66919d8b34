//! A saved trace for Perfetto: a track per core, arrows from waker to woken, counters, tasks and
//! regions.

pub mod proto;
mod tracks;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use self::proto::{
    DebugAnnotation, INSTANT, SLICE_BEGIN, SLICE_END, TrackEvent, UNIT_COUNT, UNIT_SIZE_BYTES,
};
use self::tracks::{Track, Tracks};
use super::go::{FIRST_G0, GO_RUNNABLE, GoEvent, Trace};
use super::progress::Progress;

/// Writes `trace` in Perfetto's protobuf format.
pub(super) fn write(trace: &Trace<'_>, out: impl Write) -> io::Result<()> {
    let (names, runnable, arrows, running) = Default::default();
    let mut timeline = Timeline {
        trace,
        tracks: Tracks::new(out),
        names,
        runnable,
        arrows,
        running,
    };
    let last_core = trace.events.iter().map(|&(_, core, _)| core).max();
    for core in 0..=last_core.unwrap_or(0) {
        timeline
            .tracks
            .describe(Track::Core(core), || format!("Core {core}"))?;
    }

    let mut progress = Progress::new("wrote", Some(trace.events.len() as u64));
    for (done, &(time, core, event)) in (0..).zip(&trace.events) {
        timeline.tracks.time = time;
        timeline.add(core, event)?;
        progress.update(done);
    }
    for &(time, core, stack) in &trace.samples {
        timeline.tracks.time = time;
        let sample = timeline.event_at("CPU sample".into(), stack);
        timeline.tracks.event(Track::Core(core), INSTANT, sample)?;
    }
    timeline.tracks.time = trace.end();
    timeline.tracks.finish()
}

struct Timeline<'a, W> {
    trace: &'a Trace<'a>,
    tracks: Tracks<W>,
    /// The name of every live goroutine.
    names: HashMap<u64, &'a str>,
    runnable: HashSet<u64>,
    /// The arrow that will end where a goroutine next starts.
    arrows: HashMap<u64, u64>,
    running: HashMap<u8, u64>,
}

impl<W: Write> Timeline<'_, W> {
    fn add(&mut self, core: u8, event: GoEvent) -> io::Result<()> {
        let (trace, on_core) = (self.trace, Track::Core(core));
        let current = self.running.get(&core).copied().unwrap_or(FIRST_G0);
        let (live_before, runnable_before) = (self.names.len(), self.runnable.len());
        match event {
            // G0s are not shown: they appear in the trace only because Go's format needs them.
            GoEvent::GoCreate { g, .. }
            | GoEvent::GoUnblock { g, .. }
            | GoEvent::GoStart { g, .. }
                if g >= FIRST_G0 => {}
            GoEvent::GoCreate { g, entry, stack } => {
                self.names.insert(
                    g,
                    trace
                        .stack(entry)
                        .next_back()
                        .map_or("", |call| call.function),
                );
                self.make_runnable(core, "go", g, stack)?;
            }
            GoEvent::GoUnblock { g, stack, .. } => self.make_runnable(core, "wake", g, stack)?,
            GoEvent::GoStatus { g, status, .. } => {
                self.names.insert(g, "");
                self.runnable.extend((status == GO_RUNNABLE).then_some(g));
            }
            GoEvent::GoStart { g, .. } => {
                self.runnable.remove(&g);
                self.running.insert(core, g);
                let mut slice = self.event_at(self.title(g), 0);
                slice.terminating_flow_ids.extend(self.arrows.remove(&g));
                self.tracks.event(on_core, SLICE_BEGIN, slice)?;
            }
            GoEvent::GoBlock { reason, stack } => self.stop(core, trace.string(reason), stack)?,
            GoEvent::GoStop { reason, stack } => {
                self.runnable.insert(current);
                self.stop(core, trace.string(reason), stack)?;
            }
            GoEvent::GoDestroy {} => {
                self.names.remove(&current);
                self.stop(core, "returned", 0)?;
            }
            GoEvent::GoSyscallBegin { stack, .. } => {
                self.tracks.event(
                    on_core,
                    SLICE_BEGIN,
                    self.event_at("blocking".into(), stack),
                )?;
            }
            GoEvent::GoSyscallEnd {} => self.tracks.end(on_core)?,
            GoEvent::GoSyscallEndBlocked {} => {
                self.tracks.end(on_core)?;
                self.runnable.insert(current);
                self.stop(core, "left a blocking call", 0)?;
            }
            GoEvent::HeapAlloc { bytes } => self.tracks.count("Heap", UNIT_SIZE_BYTES, bytes)?,
            GoEvent::ProcsChange { count, .. } => {
                self.tracks.count("GOMAXPROCS", UNIT_COUNT, count)?
            }
            GoEvent::TaskBegin {
                task, name, stack, ..
            } => {
                self.begin(Track::Task(task), format!("T{task}"), name, stack)?;
            }
            GoEvent::TaskEnd { task, .. } => self.tracks.end(Track::Task(task))?,
            GoEvent::RegionBegin { name, stack, .. } => {
                self.begin(Track::Regions(current), self.title(current), name, stack)?
            }
            GoEvent::RegionEnd { .. } => self.tracks.end(Track::Regions(current))?,
            GoEvent::Log {
                category,
                message,
                stack,
                ..
            } => {
                let text = format!("[{}] {}", trace.string(category), trace.string(message));
                self.tracks
                    .event(on_core, INSTANT, self.event_at(text, stack))?;
            }
            GoEvent::ProcStart { .. } | GoEvent::ProcStop {} | GoEvent::ProcStatus { .. } => {}
        }
        let counters = [
            ("Goroutines", live_before, self.names.len()),
            ("Runnable", runnable_before, self.runnable.len()),
        ];
        for (name, _, now) in counters
            .into_iter()
            .filter(|(_, before, now)| before != now)
        {
            self.tracks.count(name, UNIT_COUNT, now as u64)?;
        }
        Ok(())
    }

    fn make_runnable(&mut self, core: u8, verb: &str, g: u64, stack: u64) -> io::Result<()> {
        self.runnable.insert(g);
        // No two events share a time, so it can serve as the arrow's id.
        self.arrows.insert(g, self.tracks.time);
        let mut tail = self.event_at(format!("{verb} G{g}"), stack);
        tail.flow_ids.push(self.tracks.time);
        self.tracks.event(Track::Core(core), INSTANT, tail)
    }

    fn stop(&mut self, core: u8, reason: &str, stack: u64) -> io::Result<()> {
        self.running.remove(&core);
        let mut end = self.event_at(String::new(), stack);
        end.name = None;
        end.debug_annotations.push(DebugAnnotation {
            name: "stopped".into(),
            string_value: reason.into(),
        });
        self.tracks.event(Track::Core(core), SLICE_END, end)
    }

    fn begin(&mut self, track: Track, title: String, name: u64, stack: u64) -> io::Result<()> {
        self.tracks.describe(track, || title)?;
        self.tracks.event(
            track,
            SLICE_BEGIN,
            self.event_at(self.trace.string(name).into(), stack),
        )
    }

    fn title(&self, g: u64) -> String {
        match self.names.get(&g) {
            _ if g >= FIRST_G0 => "Interrupt handlers".into(),
            None | Some(&"") => format!("G{g}"),
            Some(name) => format!("G{g} {name}"),
        }
    }

    /// An event that shows the innermost calls of `stack`.
    fn event_at(&self, name: String, stack: u64) -> TrackEvent {
        let calls = ["at", "called from"]
            .into_iter()
            .zip(self.trace.stack(stack));
        let calls = calls.map(|(name, call)| {
            let file = call.file.rsplit(['/', '\\']).next().unwrap_or_default();
            DebugAnnotation {
                name: name.into(),
                string_value: format!("{} ({file}:{})", call.function, call.line),
            }
        });
        TrackEvent {
            name: Some(name),
            debug_annotations: calls.collect(),
            ..TrackEvent::default()
        }
    }
}
