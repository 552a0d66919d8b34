//! Texts, stacks and goroutines' names, as Go's tools should show them.

use std::collections::HashMap;

use gobare_trace_format::WireEvent;

use crate::symbols::Frame;
use crate::trace::go::Writer;
use crate::trace::recording::Recording;

/// Gives the calls at a code address, innermost first.
pub type Resolve<'a> = dyn Fn(u64) -> Vec<Frame> + Send + 'a;

/// Turns the recording's ids into the file's, and does the work for each only once.
pub struct Names<'a> {
    recording: &'a Recording,
    resolve: &'a Resolve<'a>,
    calls: HashMap<u64, Vec<Frame>>,
    texts: HashMap<u64, u64>,
    stacks: HashMap<(u64, bool), u64>,
    entries: HashMap<([u64; 3], u64, u64), u64>,
}

impl<'a> Names<'a> {
    pub fn new(recording: &'a Recording, resolve: &'a Resolve<'a>) -> Self {
        let (calls, texts, stacks, entries) = Default::default();
        Self {
            recording,
            resolve,
            calls,
            texts,
            stacks,
            entries,
        }
    }

    pub fn text(&mut self, out: &mut Writer, id: u64) -> u64 {
        *self
            .texts
            .entry(id)
            .or_insert_with(|| out.string(self.recording.text(id)))
    }

    /// Go's profiles pick waits by their reason: "network", or one with "chan", "select" or "sync".
    pub fn reason(&mut self, out: &mut Writer, id: u64) -> u64 {
        match self.recording.text(id) {
            "IO wait" => out.string("network"),
            wait @ ("join" | "semacquire") => out.string(&format!("sync ({wait})")),
            _ => self.text(out, id),
        }
    }

    /// A stack that ends in the runtime, cut back to the call that the program made.
    pub fn calling_stack(&mut self, out: &mut Writer, id: u64) -> u64 {
        self.stack(out, id, true)
    }

    /// A stack that ends wherever an interrupt found it.
    pub fn interrupted_stack(&mut self, out: &mut Writer, id: u64) -> u64 {
        self.stack(out, id, false)
    }

    fn stack(&mut self, out: &mut Writer, id: u64, trim_runtime: bool) -> u64 {
        if id == 0 {
            return 0;
        }
        if let Some(&known) = self.stacks.get(&(id, trim_runtime)) {
            return known;
        }
        let frames = self.frames(id);
        // Go may name the goroutine after its outermost frame, so drop the runtime's trampoline.
        let end = frames.iter().rposition(is_user_code);
        let end = end.map_or(frames.len(), |last| last + 1);
        let start = if trim_runtime { callee(&frames) } else { 0 };
        let stack = out.stack(&frames[start..end]);
        self.stacks.insert((id, trim_runtime), stack);
        stack
    }

    /// The one-frame stack that names the goroutine of a `Create` or `Exists` event. Go groups
    /// goroutines by name, so one without a name of its own is named after where it was started.
    pub fn entry(&mut self, out: &mut Writer, wire: WireEvent, line: u64) -> u64 {
        let key = (wire.texts, wire.stack, line);
        if let Some(&known) = self.entries.get(&key) {
            return known;
        }
        let [name, file, _] = wire.texts.map(|id| self.recording.text(id));
        let place = format!("{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or(file));
        let function = match (name, self.frames(wire.stack).into_iter().find(is_user_code)) {
            ("", Some(creator)) => format!("{} ({place})", creator.function),
            ("", None) => place,
            (name, _) => name.into(),
        };
        let entry = out.stack(&[Frame {
            function,
            file: Some(file.into()),
            line: Some(line as u32),
        }]);
        self.entries.insert(key, entry);
        entry
    }

    fn frames(&mut self, id: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        for &pc in self.recording.stack(id) {
            let calls = self.calls.entry(pc).or_insert_with(|| (self.resolve)(pc));
            frames.extend_from_slice(calls);
            if calls.is_empty() {
                frames.push(Frame {
                    function: format!("{pc:#x}"),
                    file: None,
                    line: None,
                });
            }
        }
        frames
    }
}

/// The index of the runtime function that the program called. If no frame is the program's, that
/// of the first frame outside the scheduler's trace hooks.
fn callee(frames: &[Frame]) -> usize {
    // Firmware that was built with an earlier gobare has the hooks in `observe`.
    const HOOKS: [&str; 2] = ["gobare::sched::trace::", "gobare::sched::observe::"];
    let is_hook = |frame: &&Frame| {
        HOOKS
            .iter()
            .any(|module| frame.function.starts_with(module))
    };
    match frames.iter().position(is_user_code) {
        // A frame without a file is assembly, such as an interrupt's entry, and not a callee.
        Some(own) if own > 0 && frames[own - 1].file.is_some() => own - 1,
        Some(own) => own,
        None => frames.iter().take_while(is_hook).count(),
    }
}

fn is_user_code(frame: &Frame) -> bool {
    frame.file.is_some() && !is_library(&frame.function)
}

/// Whether a function is the runtime's, its macros' or the standard library's.
fn is_library(function: &str) -> bool {
    const CRATES: [&str; 7] = [
        "gobare",
        "gobare_devicetree",
        "gobare_trace_format",
        "core",
        "alloc",
        "lock_api",
        "__rustc",
    ];
    let Some((first, _)) = function.split_once("::") else {
        return function.starts_with("gobare_");
    };
    // The first path's crate: in `<T as core::Trait>::method` the trait's, in `<u64>::method` none.
    let owner = first
        .rsplit(['<', '&', '[', '(', ' '])
        .next()
        .unwrap_or(first);
    CRATES.contains(&owner) || owner.ends_with('>') || function.contains("::GOBARE_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trace_hooks_are_skipped_under_either_module_name() {
        for hook in [
            "gobare::sched::trace::block",
            "gobare::sched::observe::block",
        ] {
            let frames = [hook, "gobare::sched::park"].map(|function| Frame {
                function: function.into(),
                file: Some("lib.rs".into()),
                line: None,
            });
            assert_eq!(callee(&frames), 1, "{hook}");
        }
    }

    #[test]
    fn the_programs_functions_are_told_from_the_libraries() {
        let libraries = [
            "gobare::chan::Sender<T>::send",
            "gobare_trace_format::encode::Encoder::push",
            "<gobare::cpu::Guard as core::ops::Drop>::drop",
            "<F as core::ops::FnOnce<()>>::call_once",
            "<*const T>::read",
            "<[T]>::len",
            "app::GOBARE_MAIN::{{closure}}",
            "gobare_preempted",
        ];
        let own = [
            "gobare_demo::main",
            "<&app::Pin as core::fmt::Debug>::fmt",
            "<u8 as app::Word>::get",
            "isr",
        ];
        assert!(libraries.into_iter().all(is_library));
        assert!(!own.into_iter().any(is_library));
    }
}
