//! The scheduler as Go's reader replays it. Each method writes only events that the reader accepts.
//!
//! The reader wants a P under every running goroutine, and both under every log. Where the guest
//! had no P (in a handler, in a blocking call) the core borrows an idle one for that one event;
//! where it had no goroutine, the core's G0 runs for a moment.

use std::collections::{HashMap, HashSet};

use gobare::trace::wire::Event;

use crate::symbols::Frame;
use crate::trace::go::{FIRST_G0, GO_RUNNABLE, GO_WAITING, GoEvent, PROC_IDLE, Writer};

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
    /// The stack of the blocking call that it is in, even while it is off its core.
    call: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Core {
    p: Option<u8>,
    g: Option<u64>,
    /// Its P has been under a blocking call since that began.
    p_in_call: bool,
}

pub struct Model {
    pub out: Writer,
    /// How many changes of state no event told of.
    pub inferred: u64,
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
            goroutines: HashMap::new(),
            cores: [Core::default(); SLOTS],
            holders: [None; SLOTS],
            p_seqs: Vec::new(),
            tasks: HashSet::new(),
        }
    }

    /// False if the event seems to wait for one on another core.
    pub fn is_ready_for(&self, event: Event) -> bool {
        match event {
            Event::Start { g } => self.state(g) == Some(State::Runnable),
            Event::Unblock { g } => self.state(g) == Some(State::Waiting),
            Event::ProcStart { p } => self.holders[usize::from(p as u8)].is_none(),
            _ => true,
        }
    }

    pub fn is_vacant(&self, core: u8) -> bool {
        self.core(core).g.is_none()
    }

    pub fn take_p(&mut self, core: u8, p: u8) {
        if self.core(core).p == Some(p) {
            return;
        }
        for holder in [
            self.holders[usize::from(p)],
            self.core(core).p.map(|_| core),
        ]
        .into_iter()
        .flatten()
        {
            self.inferred += 1;
            self.release_p(holder);
        }
        self.declare_ps(core, usize::from(p) + 1);
        let seq = self.next_p_seq(p);
        self.out
            .event(core, GoEvent::ProcStart { p: p.into(), seq });
        self.holders[usize::from(p)] = Some(core);
        self.core_mut(core).p = Some(p);
    }

    pub fn release_p(&mut self, core: u8) {
        if self.state_on(core) == Some(State::Running(core)) {
            self.inferred += 1;
            self.vacate(core);
        }
        if let Some(p) = self.core_mut(core).p.take() {
            self.out.event(core, GoEvent::ProcStop {});
            self.holders[usize::from(p)] = None;
            self.core_mut(core).p_in_call = false;
        }
    }

    pub fn set_gomaxprocs(&mut self, core: u8, count: u64) {
        let count = count.clamp(1, SLOTS as u64);
        self.declare_ps(core, count as usize);
        self.annotate(core, 0, GoEvent::ProcsChange { count, stack: 0 });
    }

    pub fn create(&mut self, core: u8, parent: u64, g: u64, entry: u64, stack: u64) {
        self.occupy(core, parent);
        self.with_p(core, |model| {
            // The reader lets nobody create a goroutine from within a system call.
            let caller = model
                .core(core)
                .g
                .filter(|&g| model.state(g) == Some(State::Blocking(core)));
            caller
                .into_iter()
                .for_each(|caller| model.run(core, caller));
            if model.state(g).is_none() {
                model.out.event(core, GoEvent::GoCreate { g, entry, stack });
                model.goroutines.insert(g, Goroutine::default());
            }
            caller
                .into_iter()
                .for_each(|caller| model.resume_call(core, caller));
        });
    }

    /// Creates a goroutine that is older than the trace, and parks it if there is a `block`.
    pub fn create_older(&mut self, g: u64, entry: u64, block: Option<GoEvent>) {
        self.with_p(0, |model| {
            model.create(0, 0, g, entry, 0);
            if let Some(block) = block {
                model.run(0, g);
                model.stop(0, g, block);
            }
        });
    }

    /// Puts a goroutine on the core where the trace finds it.
    pub fn resume_older(&mut self, core: u8, g: u64, is_blocking: bool) {
        self.goroutine(g).call = is_blocking.then_some(0);
        self.start(core, g);
    }

    /// Introduces a goroutine, unless the reader knows it.
    pub fn assume(&mut self, g: u64, is_waiting: bool) {
        if self.state(g).is_none() {
            let (state, status) = if is_waiting {
                (State::Waiting, GO_WAITING)
            } else {
                (State::Runnable, GO_RUNNABLE)
            };
            self.out.event(0, GoEvent::status(g, status));
            self.goroutine(g).state = state;
        }
    }

    pub fn start(&mut self, core: u8, g: u64) {
        if self
            .goroutines
            .get(&g)
            .is_some_and(|known| known.call.is_some())
        {
            self.with_p(core, |model| {
                model.run(core, g);
                model.resume_call(core, g);
            });
        } else {
            self.run(core, g);
        }
    }

    /// Takes `g` off its core with a `GoBlock`, `GoStop` or `GoDestroy`.
    pub fn stop(&mut self, core: u8, g: u64, how: GoEvent) {
        self.occupy(core, g);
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
    }

    pub fn unblock(&mut self, core: u8, g: u64, stack: u64) {
        self.assume(g, true);
        if let Some(State::Running(other) | State::Blocking(other)) = self.state(g) {
            self.inferred += 1;
            self.vacate(other);
        }
        if self.state(g) == Some(State::Waiting) {
            let seq = self.advance(g, State::Runnable);
            // Without a P, the viewer has no row to draw the arrow from.
            self.with_p(core, |model| {
                model.out.event(core, GoEvent::GoUnblock { g, seq, stack })
            });
        } else {
            self.inferred += 1;
        }
    }

    pub fn enter_blocking(&mut self, core: u8, g: u64, stack: u64) {
        self.occupy(core, g);
        self.goroutine(g).call = Some(stack);
        self.start(core, g);
    }

    /// Without a P, the goroutine is left runnable.
    pub fn exit_blocking(&mut self, core: u8, g: u64) {
        self.occupy(core, g);
        if let Some(goroutine) = self.goroutines.get_mut(&g) {
            goroutine.call = None;
        }
        if self.state(g) == Some(State::Blocking(core)) {
            match self.core(core).p {
                Some(_) => self.run(core, g),
                None => self.leave_call(core, g),
            }
        }
    }

    pub fn sample(&mut self, core: u8, g: u64, stack: u64) {
        self.occupy(core, g);
        self.out.sample(core, self.core(core).p, g, stack);
    }

    /// Logs something that the runtime did.
    pub fn note(&mut self, core: u8, topic: &str, message: &str) {
        let (category, message) = (
            self.out.string(&format!("runtime.{topic}")),
            self.out.string(message),
        );
        self.annotate(
            core,
            0,
            GoEvent::Log {
                task: 0,
                category,
                message,
                stack: 0,
            },
        );
    }

    /// Writes an event that changes no goroutine's state, for `g` or else whoever is on the core.
    pub fn annotate(&mut self, core: u8, g: u64, event: GoEvent) {
        self.occupy(core, g);
        self.with_p(core, |model| match model.core(core).g {
            Some(g) => model.write_annotation(core, g, event),
            None if matches!(event, GoEvent::HeapAlloc { .. }) => model.out.event(core, event),
            None => {
                let g0 = model.wake_g0(core);
                model.write_annotation(core, g0, event);
                let reason = model.out.string("system goroutine wait");
                model.stop(core, g0, GoEvent::GoBlock { reason, stack: 0 });
            }
        });
    }

    /// Parks whoever is on the core, since we cannot tell what became of it.
    pub fn vacate(&mut self, core: u8) {
        if let Some(g) = self.core(core).g {
            let reason = self.out.string("events lost");
            self.stop(core, g, GoEvent::GoBlock { reason, stack: 0 });
            self.goroutine(g).call = None;
        }
    }

    fn write_annotation(&mut self, core: u8, g: u64, event: GoEvent) {
        match event {
            GoEvent::TaskBegin { task, parent, .. }
                if parent >= task || !self.tasks.insert(task) =>
            {
                return;
            }
            GoEvent::TaskEnd { task, .. } => drop(self.tasks.remove(&task)),
            GoEvent::RegionBegin { task, name, .. } => self.goroutine(g).regions.push((task, name)),
            GoEvent::RegionEnd { task, name, .. } => {
                // Inner regions whose ends were lost end here too.
                while let Some(open) = self
                    .goroutine(g)
                    .regions
                    .pop_if(|open| *open != (task, name))
                {
                    self.inferred += 1;
                    self.out.event(
                        core,
                        GoEvent::RegionEnd {
                            task: open.0,
                            name: open.1,
                            stack: 0,
                        },
                    );
                }
                self.goroutine(g).regions.pop();
            }
            _ => {}
        }
        self.out.event(core, event);
    }

    fn wake_g0(&mut self, core: u8) -> u64 {
        let g0 = FIRST_G0 + u64::from(core);
        if self.state(g0).is_none() {
            let entry = self.out.stack(&[Frame {
                function: "runtime.g0".into(),
                file: None,
                line: None,
            }]);
            self.create(core, 0, g0, entry, 0);
        } else {
            self.unblock(core, g0, 0);
        }
        self.run(core, g0);
        g0
    }

    /// Makes sure that `g`, which has done something on this core, is on it.
    fn occupy(&mut self, core: u8, g: u64) {
        if g != 0 && self.core(core).g != Some(g) {
            self.inferred += 1;
            self.start(core, g);
        }
    }

    /// Brings `g` to run on the core, from any state.
    fn run(&mut self, core: u8, g: u64) {
        self.assume(g, false);
        if self.state(g) == Some(State::Blocking(core)) {
            self.leave_call(core, g);
        }
        match self.goroutine(g).state {
            State::Running(on) if on == core => return,
            State::Runnable => {}
            _ => {
                self.inferred += 1;
                self.unblock(core, g, 0);
            }
        }
        if !self.is_vacant(core) {
            self.inferred += 1;
            self.vacate(core);
        }
        if self.borrow_p(core) {
            self.inferred += 1;
        }
        let seq = self.advance(g, State::Running(core));
        self.out.event(core, GoEvent::GoStart { g, seq });
        self.core_mut(core).g = Some(g);
    }

    /// Takes the running `g` into its blocking call.
    fn resume_call(&mut self, core: u8, g: u64) {
        let seq = self.next_p_seq(self.core(core).p.expect("a running goroutine has a P"));
        let stack = self.goroutine(g).call.unwrap_or_default();
        self.out.event(core, GoEvent::GoSyscallBegin { seq, stack });
        self.goroutine(g).state = State::Blocking(core);
        self.core_mut(core).p_in_call = true;
    }

    fn leave_call(&mut self, core: u8, g: u64) {
        if std::mem::take(&mut self.core_mut(core).p_in_call) {
            self.out.event(core, GoEvent::GoSyscallEnd {});
            self.goroutine(g).state = State::Running(core);
        } else {
            self.out.event(core, GoEvent::GoSyscallEndBlocked {});
            self.goroutine(g).state = State::Runnable;
            self.core_mut(core).g = None;
        }
    }

    fn with_p(&mut self, core: u8, write: impl FnOnce(&mut Self)) {
        let borrowed = self.borrow_p(core);
        write(self);
        if borrowed {
            self.release_p(core);
        }
    }

    /// Gives the core an idle P if it has none, and says whether it did.
    fn borrow_p(&mut self, core: u8) -> bool {
        let lacks_one = self.core(core).p.is_none();
        if lacks_one {
            let own = (usize::from(core) < self.p_seqs.len()).then_some(core);
            let mut candidates = own.into_iter().chain(0..=u8::MAX);
            let idle = candidates.find(|&p| self.holders[usize::from(p)].is_none());
            self.take_p(core, idle.expect("there are as many Ps as cores"));
        }
        lacks_one
    }

    fn declare_ps(&mut self, core: u8, count: usize) {
        for p in self.p_seqs.len()..count {
            self.out.event(
                core,
                GoEvent::ProcStatus {
                    p: p as u64,
                    status: PROC_IDLE,
                },
            );
            self.p_seqs.push(0);
        }
    }

    fn next_p_seq(&mut self, p: u8) -> u64 {
        self.p_seqs[usize::from(p)] += 1;
        self.p_seqs[usize::from(p)]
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

    fn state_on(&self, core: u8) -> Option<State> {
        self.state(self.core(core).g?)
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
