//! Infers the state of goroutines and Ps at the start of a trace.
//!
//! The guest does not stop the world to describe it. But the first event that mentions a goroutine
//! or a core's P shows the state that it was in, and the list of goroutines covers the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gobare_trace_format::{Event, WireEvent};

use super::model::Model;
use super::names::Names;
use crate::trace::go::GoEvent;
use crate::trace::recording::Recording;

/// A goroutine's state before an event. Of two events at the same time, the one whose state is
/// listed first here is taken as the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PriorState {
    NotCreated,
    Blocking(u8),
    Running(u8),
    Waiting,
    Runnable,
}

fn prior_states(event: Event, core: u8) -> impl Iterator<Item = (u64, PriorState)> {
    let running = |g| (g, PriorState::Running(core));
    let (first, second) = match event {
        Event::Create { g, parent, .. } => ((g, PriorState::NotCreated), Some(running(parent))),
        Event::Start { g } => ((g, PriorState::Runnable), None),
        Event::Unblock { g } => ((g, PriorState::Waiting), None),
        Event::BlockingExit { g } => ((g, PriorState::Blocking(core)), None),
        Event::Block { g }
        | Event::Preempt { g }
        | Event::Yield { g }
        | Event::End { g }
        | Event::BlockingEnter { g }
        | Event::Sample { g }
        | Event::TaskBegin { g, .. }
        | Event::TaskEnd { g, .. }
        | Event::RegionBegin { g, .. }
        | Event::RegionEnd { g, .. }
        | Event::Log { g, .. } => (running(g), None),
        _ => (running(0), None),
    };
    [first].into_iter().chain(second).filter(|&(g, _)| g != 0)
}

#[derive(Default)]
struct InitialState {
    /// Each goroutine's first mention, with its time.
    first: HashMap<u64, (u64, PriorState)>,
    /// The `Exists` event of each older goroutine, or else its `Create`, with the line.
    listed: BTreeMap<u64, (WireEvent, u64)>,
    /// The P that each core had, for the cores that took or gave up any.
    held: BTreeMap<u8, Option<u8>>,
    moved_ps: BTreeSet<u8>,
    /// The cores that ran goroutines, each with the time of its first switch.
    busy: BTreeMap<u8, u64>,
    first_loss: Option<u64>,
}

impl InitialState {
    fn add(&mut self, core: u8, wire: WireEvent, complete_from: u64) {
        match wire.event {
            Event::Exists { g, line } => drop(self.listed.insert(g, (wire, line))),
            Event::Create { g, line, .. } if wire.time < complete_from => {
                self.listed.entry(g).or_insert((wire, line));
                return;
            }
            _ if wire.time < complete_from => return,
            Event::ProcStart { p } | Event::ProcStop { p } => {
                let had_it = matches!(wire.event, Event::ProcStop { .. });
                self.held.entry(core).or_insert(had_it.then_some(p as u8));
                self.moved_ps.insert(p as u8);
            }
            Event::Lost { .. } => {
                self.first_loss = Some(
                    self.first_loss
                        .map_or(wire.time, |first| first.min(wire.time)),
                )
            }
            _ => {}
        }
        for (g, before) in prior_states(wire.event, core) {
            let first = self.first.entry(g).or_insert((wire.time, before));
            *first = (wire.time, before).min(*first);
            let switched = match before {
                PriorState::Runnable => wire.time,
                PriorState::Running(_) => u64::MAX,
                _ => continue,
            };
            let first_switch = self.busy.entry(core).or_insert(switched);
            *first_switch = switched.min(*first_switch);
        }
    }
}

/// Adds to `model` the goroutines that predate the trace, and which core holds which P.
pub fn declare_initial_state(recording: &Recording, model: &mut Model, names: &mut Names<'_>) {
    let mut initial = InitialState::default();
    for (core, events) in recording.streams() {
        events.for_each(|wire| initial.add(core, wire, recording.complete_from));
    }
    let InitialState {
        first,
        listed,
        mut held,
        moved_ps,
        busy,
        first_loss,
    } = initial;

    // Go names a goroutine when it is created, so an older one is created at the very start.
    for (&g, &(wire, line)) in listed.range(1..) {
        let is_listed = matches!(wire.event, Event::Exists { .. });
        let reason = names.reason(&mut model.out, wire.texts[2]);
        let is_waiting = match first.get(&g) {
            Some((_, PriorState::NotCreated)) => continue,
            Some(&(_, before)) => before == PriorState::Waiting,
            None if is_listed => reason != 0,
            None => continue,
        };
        let entry = names.entry(&mut model.out, wire, line);
        model.create_preexisting(
            g,
            entry,
            is_waiting.then_some(GoEvent::GoBlock { reason, stack: 0 }),
        );
    }

    // A busy core that never took or gave up a P had one all along, and no other core used it.
    let mut unmoved = (0..=u8::MAX).filter(|p| !moved_ps.contains(p));
    for &core in busy.keys() {
        held.entry(core).or_insert_with(|| unmoved.next());
    }
    let last_p = held.values().flatten().chain(&moved_ps).max();
    model.first_spare_p = last_p.map_or(0, |last| last.saturating_add(1));
    for (&core, &p) in &held {
        p.into_iter().for_each(|p| model.acquire_p(core, p));
    }

    // After a loss, a goroutine that is not on the list may be one whose creation was lost.
    let is_preexisting =
        |g, time| listed.contains_key(&g) || first_loss.is_none_or(|loss| time < loss);
    let mut older: Vec<_> = first
        .iter()
        .filter(|&(&g, &(time, _))| is_preexisting(g, time))
        .collect();
    older.retain(|(_, (_, before))| *before != PriorState::NotCreated);
    older.sort_by_key(|&(&g, &(time, _))| (time, g));
    for (&g, &(time, before)) in older {
        model.declare(g, before == PriorState::Waiting);
        if let PriorState::Running(core) | PriorState::Blocking(core) = before
            && busy
                .get(&core)
                .is_none_or(|&first_switch| time <= first_switch)
            && model.is_idle(core)
        {
            model.run(core, g);
            // A core that goes on to take a P can have run without one only in a blocking call.
            if before == PriorState::Blocking(core) || held.get(&core) == Some(&None) {
                model.enter_blocking(core, g, 0);
            }
        }
    }
}
