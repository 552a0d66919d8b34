//! The scheduler as Go's reader replays it. Each method writes only events that the reader accepts.
//!
//! This file moves goroutines between states; `procs` moves Ps between cores; `annotations` writes
//! what changes no state.

mod annotations;
mod procs;

use std::collections::{HashMap, HashSet};

use gobare_trace_format::Event;

use crate::trace::go::{GO_RUNNABLE, GO_WAITING, GoEvent, Writer};

/// Core and P numbers are bytes.
const SLOTS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Runnable,
    /// Its core has a P.
    Running(u8),
    /// In a blocking call, which is Go's system call.
    Blocking(u8),
    Waiting,
}

#[derive(Default)]
struct Goroutine {
    state: State,
    seq: u64,
    /// The task and name of each open region.
    regions: Vec<(u64, u64)>,
    /// The stack of its latest blocking call.
    call: u64,
}

#[derive(Clone, Copy, Default)]
struct Core {
    p: Option<u8>,
    g: Option<u64>,
    /// It has kept its P since the blocking call began, so Go sees the P as in a system call.
    p_in_syscall: bool,
    /// Its P is a spare one, which it has only while its goroutine runs.
    p_is_spare: bool,
    /// This goroutine stopped when the core gave up its P, before the guest's event for the stop.
    stopped_early: Option<u64>,
}

pub struct Model {
    pub out: Writer,
    /// How many changes of state were inferred because their events were missing.
    pub inferred: u64,
    /// The guest uses no P from this number up.
    pub first_spare_p: u8,
    goroutines: HashMap<u64, Goroutine>,
    cores: [Core; SLOTS],
    holders: [Option<u8>; SLOTS],
    /// The sequence number of each P that the reader knows.
    p_seqs: Vec<u64>,
    tasks: HashSet<u64>,
}

impl Model {
    pub fn new() -> Self {
        Self {
            out: Writer::new(),
            inferred: 0,
            first_spare_p: 0,
            goroutines: HashMap::new(),
            cores: [Core::default(); SLOTS],
            holders: [None; SLOTS],
            p_seqs: Vec::new(),
            tasks: HashSet::new(),
        }
    }

    /// False if the event depends on one that has not been applied, presumably another core's.
    pub fn is_ready_for(&self, event: Event) -> bool {
        match event {
            Event::Start { g } => self.state(g) == Some(State::Runnable),
            Event::Unblock { g } => self.state(g) == Some(State::Waiting),
            Event::ProcStart { p } => self.holders[usize::from(p as u8)].is_none(),
            _ => true,
        }
    }

    pub fn is_idle(&self, core: u8) -> bool {
        self.core(core).g.is_none()
    }

    pub fn create(&mut self, core: u8, parent: u64, g: u64, entry: u64, stack: u64) {
        self.ensure_on_core(core, parent);
        self.with_p(core, |model| {
            // The reader lets nobody create a goroutine from within a system call.
            let caller = model.goroutine_in(core, State::Blocking(core));
            if let Some(caller) = caller {
                model.run(core, caller);
            }
            if model.state(g).is_none() {
                model.out.event(core, GoEvent::GoCreate { g, entry, stack });
                model.goroutines.insert(g, Goroutine::default());
            }
            if let Some(caller) = caller {
                model.enter_blocking(core, caller, 0);
            }
        });
    }

    /// Creates a goroutine that is older than the trace, and parks it if there is a `block`.
    pub fn create_preexisting(&mut self, g: u64, entry: u64, block: Option<GoEvent>) {
        self.with_p(0, |model| {
            model.create(0, 0, g, entry, 0);
            if let Some(block) = block {
                model.run(0, g);
                model.stop(0, g, block);
            }
        });
    }

    /// Writes the `GoStatus` of a goroutine that the reader does not know yet.
    pub fn declare(&mut self, g: u64, is_waiting: bool) {
        if self.state(g).is_none() {
            let (state, status) = match is_waiting {
                true => (State::Waiting, GO_WAITING),
                false => (State::Runnable, GO_RUNNABLE),
            };
            self.out.event(0, GoEvent::status(g, status));
            self.goroutine(g).state = state;
        }
    }

    /// Brings `g` to run on the core, from any state.
    pub fn run(&mut self, core: u8, g: u64) {
        self.declare(g, false);
        if self.state(g) == Some(State::Blocking(core)) {
            self.end_syscall(core, g);
        }
        match self.goroutine(g).state {
            State::Running(on) if on == core => return,
            State::Runnable => {}
            _ => {
                self.inferred += 1;
                self.unblock(core, g, 0);
            }
        }
        if !self.is_idle(core) {
            self.inferred += 1;
            self.evict(core);
        }
        self.acquire_spare_p(core);
        let seq = self.advance(g, State::Running(core));
        self.out.event(core, GoEvent::GoStart { g, seq });
        self.core_mut(core).g = Some(g);
        self.core_mut(core).stopped_early = None;
    }

    /// Takes `g` off its core and leaves it runnable.
    pub fn preempt(&mut self, core: u8, g: u64, reason: &str, stack: u64) {
        if self.core_mut(core).stopped_early.take() == Some(g) {
            return;
        }
        if self.state(g) == Some(State::Blocking(core)) && self.core(core).p.is_none() {
            return self.end_syscall(core, g);
        }
        let reason = self.out.string(reason);
        self.stop(core, g, GoEvent::GoStop { reason, stack });
    }

    /// Takes `g` off its core with a `GoBlock`, `GoStop` or `GoDestroy`.
    pub fn stop(&mut self, core: u8, g: u64, how: GoEvent) {
        self.ensure_on_core(core, g);
        self.with_p(core, |model| {
            model.run(core, g);
            model.out.event(core, how);
            model.core_mut(core).g = None;
            match how {
                GoEvent::GoBlock { .. } => model.goroutine(g).state = State::Waiting,
                GoEvent::GoStop { .. } => model.goroutine(g).state = State::Runnable,
                _ => drop(model.goroutines.remove(&g)),
            }
        });
        self.release_spare_p(core);
    }

    pub fn unblock(&mut self, core: u8, g: u64, stack: u64) {
        self.declare(g, true);
        if let Some(State::Running(other) | State::Blocking(other)) = self.state(g) {
            self.inferred += 1;
            self.evict(other);
        }
        if self.state(g) == Some(State::Waiting) {
            let seq = self.advance(g, State::Runnable);
            let event = GoEvent::GoUnblock { g, seq, stack };
            // Without a P, the viewer has no row to draw the arrow from.
            self.with_p(core, |model| model.out.event(core, event));
        } else {
            self.inferred += 1;
        }
    }

    /// Begins a system call. A `stack` of 0 reuses that of the goroutine's latest call.
    pub fn enter_blocking(&mut self, core: u8, g: u64, stack: u64) {
        self.ensure_on_core(core, g);
        self.run(core, g);
        let seq = self.next_p_seq(self.core(core).p.expect("a running goroutine has a P"));
        let goroutine = self.goroutine(g);
        goroutine.state = State::Blocking(core);
        if stack != 0 {
            goroutine.call = stack;
        }
        let stack = goroutine.call;
        self.out.event(core, GoEvent::GoSyscallBegin { seq, stack });
        self.core_mut(core).p_in_syscall = true;
        self.release_spare_p(core);
    }

    /// Ends a system call. If the core has no P, the goroutine is left runnable.
    pub fn exit_blocking(&mut self, core: u8, g: u64) {
        self.ensure_on_core(core, g);
        if self.state(g) == Some(State::Blocking(core)) {
            match self.core(core).p {
                Some(_) => self.run(core, g),
                None => self.end_syscall(core, g),
            }
        }
    }

    /// Parks the core's goroutine, if any, because the events that say how it left were lost.
    pub fn evict(&mut self, core: u8) {
        if let Some(g) = self.core(core).g {
            let reason = self.out.string("events lost");
            self.stop(core, g, GoEvent::GoBlock { reason, stack: 0 });
        }
    }

    /// Puts `g` on the core if it is not there, since an event shows that it ran there.
    fn ensure_on_core(&mut self, core: u8, g: u64) {
        if g != 0 && self.core(core).g != Some(g) {
            self.inferred += 1;
            self.run(core, g);
        }
    }

    fn end_syscall(&mut self, core: u8, g: u64) {
        if std::mem::take(&mut self.core_mut(core).p_in_syscall) {
            self.out.event(core, GoEvent::GoSyscallEnd {});
            self.goroutine(g).state = State::Running(core);
        } else {
            self.out.event(core, GoEvent::GoSyscallEndBlocked {});
            self.goroutine(g).state = State::Runnable;
            self.core_mut(core).g = None;
        }
    }

    /// Moves `g` to `state`, and gives the sequence number for the event.
    fn advance(&mut self, g: u64, state: State) -> u64 {
        let goroutine = self.goroutine(g);
        goroutine.state = state;
        goroutine.seq += 1;
        goroutine.seq
    }

    fn state(&self, g: u64) -> Option<State> {
        self.goroutines.get(&g).map(|goroutine| goroutine.state)
    }

    /// The core's goroutine, if it is in `state`.
    fn goroutine_in(&self, core: u8, state: State) -> Option<u64> {
        self.core(core).g.filter(|&g| self.state(g) == Some(state))
    }

    fn goroutine(&mut self, g: u64) -> &mut Goroutine {
        self.goroutines.entry(g).or_default()
    }

    fn core(&self, core: u8) -> Core {
        self.cores[usize::from(core)]
    }

    fn core_mut(&mut self, core: u8) -> &mut Core {
        &mut self.cores[usize::from(core)]
    }
}
