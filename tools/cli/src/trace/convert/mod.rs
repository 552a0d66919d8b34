//! From the guest's events to Go's.
//!
//! Go's reader replays the scheduler and rejects a trace at its first inconsistent event. So this
//! replays it too ([`model`]), and where events are missing, inserts the changes of state that the
//! next event implies. The output is valid for any input.

mod initial;
mod model;
mod names;

use gobare_trace_format::{Event, WireEvent};

use self::model::Model;
use self::names::Names;
pub use self::names::Resolve;
use super::go::GoEvent;
use super::progress::Progress;
use super::recording::Recording;

/// Events this close in time may be reordered to put a cause before its effect. The counter ticks
/// more slowly than goroutines switch, and the cores' readings may be slightly skewed.
const REORDER_WINDOW_NS: u64 = 2_000;

/// A trace in Go's format.
pub struct Converted {
    pub file: Vec<u8>,
    /// How many changes of state were inferred because their events were missing.
    pub inferred: u64,
}

/// Converts a recording, in time that is linear in its length.
pub fn convert(recording: &Recording, resolve: &Resolve<'_>) -> Converted {
    let (mut model, mut names) = (Model::new(), Names::new(recording, resolve));
    initial::declare_initial_state(recording, &mut model, &mut names);
    let opened_at = model.out.time();

    let mut streams: Vec<_> = recording
        .streams()
        .map(|(core, events)| (core, events.peekable()))
        .collect();
    let mut progress = Progress::new("converted", Some(recording.events));
    let mut heads = Vec::new();
    for done in 0.. {
        heads.clear();
        let peeked = streams.iter_mut().enumerate();
        heads.extend(peeked.filter_map(|(index, (_, events))| Some((*events.peek()?, index))));
        let Some(&earliest) = heads.iter().min_by_key(|(wire, _)| wire.time) else {
            break;
        };
        let ready = heads
            .iter()
            .filter(|(wire, _)| model.is_ready_for(wire.event));
        let ready = ready.min_by_key(|(wire, _)| wire.time);
        let ready = ready
            .filter(|(wire, _)| recording.nanos(wire.time - earliest.0.time) <= REORDER_WINDOW_NS);
        let (wire, index) = *ready.unwrap_or(&earliest);
        let (core, events) = &mut streams[index];
        events.next();

        let elapsed = wire.time.checked_sub(recording.complete_from);
        if elapsed.is_some() || matches!(wire.event, Event::Gomaxprocs { .. }) {
            model
                .out
                .advance_to(opened_at + recording.nanos(elapsed.unwrap_or(0)));
            apply(&mut model, &mut names, *core, wire);
        }
        progress.update(done);
    }
    Converted {
        inferred: model.inferred,
        file: model.out.finish(),
    }
}

fn apply(model: &mut Model, names: &mut Names<'_>, core: u8, wire: WireEvent) {
    let out = &mut model.out;
    let stack = match wire.event {
        Event::Sample { .. } => names.interrupted_stack(out, wire.stack),
        _ => names.calling_stack(out, wire.stack),
    };
    let [text, second_text, _] = wire.texts;
    match wire.event {
        // Go has no goroutine 0 to change the state of.
        Event::Create { g: 0, .. }
        | Event::Start { g: 0 }
        | Event::Block { g: 0 }
        | Event::Unblock { g: 0 }
        | Event::Preempt { g: 0 }
        | Event::Yield { g: 0 }
        | Event::End { g: 0 }
        | Event::BlockingEnter { g: 0 } => {}
        Event::Create { g, parent, line } => {
            let entry = names.entry(out, wire, line);
            model.create(core, parent, g, entry, stack);
        }
        Event::Start { g } => model.run(core, g),
        Event::Block { g } => {
            let reason = names.reason(out, text);
            model.stop(core, g, GoEvent::GoBlock { reason, stack });
        }
        Event::Unblock { g } => model.unblock(core, g, stack),
        Event::Preempt { g } => model.preempt(core, g, "preempted", stack),
        Event::Yield { g } => model.preempt(core, g, "yield", stack),
        Event::End { g } => model.stop(core, g, GoEvent::GoDestroy {}),
        Event::ProcStart { p } => model.acquire_p(core, p as u8),
        Event::ProcStop { .. } => model.release_p(core),
        Event::BlockingEnter { g } => model.enter_blocking(core, g, stack),
        Event::BlockingExit { g } => model.exit_blocking(core, g),
        Event::Sample { g } => model.sample(core, g, stack),
        Event::HeapSize { bytes } => model.annotate(core, 0, GoEvent::HeapAlloc { bytes }),
        Event::Gomaxprocs { count } => model.set_gomaxprocs(core, count),
        Event::TaskBegin { g, task, parent } => {
            let name = names.text(out, text);
            model.annotate(
                core,
                g,
                GoEvent::TaskBegin {
                    task,
                    parent,
                    name,
                    stack,
                },
            );
        }
        Event::TaskEnd { g, task } => model.annotate(core, g, GoEvent::TaskEnd { task, stack }),
        Event::RegionBegin { g, task } => {
            let name = names.text(out, text);
            model.annotate(core, g, GoEvent::RegionBegin { task, name, stack });
        }
        Event::RegionEnd { g, task } => {
            let name = names.text(out, text);
            model.annotate(core, g, GoEvent::RegionEnd { task, name, stack });
        }
        Event::Log { g, task } => {
            let (category, message) = (names.text(out, text), names.text(out, second_text));
            model.annotate(
                core,
                g,
                GoEvent::Log {
                    task,
                    category,
                    message,
                    stack,
                },
            );
        }
        // Go's format has no such events, so they become logs.
        Event::Steal { victim, count } => {
            model.log_runtime(core, "steal", &format!("{count} from P{victim}"))
        }
        Event::Interrupt { number } => model.log_runtime(core, "interrupt", &number.to_string()),
        Event::StackGrow { bytes } => {
            model.log_runtime(core, "stack", &format!("grew to {} KiB", bytes / 1024))
        }
        Event::StackPack { bytes } => {
            model.log_runtime(core, "stack", &format!("packed into {bytes} bytes"))
        }
        Event::StackUnpack {} => model.log_runtime(core, "stack", "unpacked"),
        Event::Lost { count } => {
            model.log_runtime(core, "lost", &format!("{count} events"));
            model.evict(core);
        }
        Event::Exists { .. } | Event::Overwritten {} => {}
    }
}
