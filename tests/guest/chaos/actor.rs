//! The acts. Those that set up a situation perform a further random act inside it.

use alloc::{format, sync::Arc, vec::Vec};
use core::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use gobare::{
    Builder, Priority, current, runtime, scope,
    time::{Instant, sleep_until},
    yield_now,
};

use super::{pressure, timers, world::World};
use crate::{
    registers::hold_a_pattern,
    support::{Rng, compute, us},
};

/// How many acts may stand inside each other.
const MAX_DEPTH: usize = 3;

/// An act, and how often it is chosen.
type Act = (usize, fn(&mut Actor));

const SIMPLE: &[Act] = &[
    (20, |actor| actor.world.office.send(&mut actor.rng)),
    (5, |actor| actor.world.office.try_send(&mut actor.rng)),
    (10, |actor| pause(&mut actor.rng)),
    (15, |actor| actor.world.locks.exercise(&mut actor.rng)),
    (6, |actor| timers::exercise(&mut actor.rng)),
    (4, Actor::critical_section),
    (3, Actor::hold_registers),
    (1, Actor::change_procs),
    (1, Actor::inspect),
    (1, |_| pressure::ask_for_too_much()),
];

const NESTING: &[Act] = &[
    (5, Actor::spawn),
    (4, Actor::lend_the_stack),
    (3, Actor::recurse),
    (3, Actor::allocate),
    (3, Actor::pin),
    (3, |actor| runtime::blocking(|| actor.act())),
];

pub struct Actor {
    world: Arc<World>,
    rng: Rng,
    depth: usize,
}

impl Actor {
    pub fn new(world: &Arc<World>, seed: u64) -> Self {
        Self {
            world: world.clone(),
            rng: Rng::new(seed),
            depth: 0,
        }
    }

    fn child(&mut self) -> Self {
        Self {
            depth: self.depth,
            ..Self::new(&self.world, self.rng.word())
        }
    }

    pub fn act(&mut self) {
        let nesting = if self.depth < MAX_DEPTH { NESTING } else { &[] };
        let acts = SIMPLE.iter().chain(nesting);
        let mut lot = self.rng.below(acts.clone().map(|(weight, _)| weight).sum());
        let id = current().id();
        for (weight, act) in acts {
            if lot < *weight {
                self.depth += 1;
                act(self);
                self.depth -= 1;
                break;
            }
            lot -= weight;
        }
        assert_eq!(current().id(), id);
        self.world.acts.fetch_add(1, Relaxed);
    }

    fn critical_section(&mut self) {
        self.world.send_in_a_critical_section(&mut self.rng);
    }

    fn hold_registers(&mut self) {
        let steps = 1 + self.rng.below(100_000);
        hold_a_pattern(&mut self.rng, steps);
    }

    fn change_procs(&mut self) {
        let cores = runtime::num_cpu();
        // Half of the time, all of them.
        runtime::set_gomaxprocs(cores.min(1 + self.rng.below(2 * cores)));
    }

    fn inspect(&mut self) {
        let id = current().id();
        let listed = runtime::goroutines();
        assert_eq!(listed.iter().filter(|info| info.id == id).count(), 1);
        assert_eq!(runtime::sched_stats().threads, runtime::num_cpu());
    }

    fn spawn(&mut self) {
        let mut builder = Builder::new();
        let core = (self.rng.below(3) == 0).then(|| self.rng.below(runtime::num_cpu()));
        if let Some(core) = core {
            builder = builder.core(core);
        }
        match self.rng.below(9) {
            0 => builder = builder.name(format!("child of {}", current().id())),
            1 => builder = builder.min_stack(self.rng.below(100_000)),
            2 => builder = builder.max_stack(1 << (22 + self.rng.below(8))),
            3 => builder = builder.priority(Priority::High),
            4 => builder = builder.priority(Priority::Higher),
            5 => builder = builder.priority(Priority::Highest),
            _ => {}
        }

        let (mut child, answer) = (self.child(), self.rng.word());
        self.world.detached.add(1);
        let handle = builder.go(move || {
            child.act();
            assert!(core.is_none_or(|core| core == runtime::core_id()));
            child.world.detached.done();
            answer
        });
        let handle = handle.unwrap();
        if self.rng.below(2) == 0 {
            assert_eq!(handle.join(), answer);
        }
    }

    /// Children count on this goroutine's stack while it is parked, and perhaps packed.
    fn lend_the_stack(&mut self) {
        let (count, children) = (AtomicU64::new(0), 1 + self.rng.below(3));
        scope(|scope| {
            for _ in 0..children {
                let (mut child, count) = (self.child(), &count);
                scope.go(move || {
                    count.fetch_add(1, Relaxed);
                    child.act();
                    count.fetch_add(1, Relaxed);
                });
            }
        });
        assert_eq!(count.into_inner(), 2 * children as u64);
    }

    fn recurse(&mut self) {
        fn descend(actor: &mut Actor, frames: usize) {
            let mark = actor.rng.word();
            let local = [mark; 24];
            black_box(&local);
            match frames {
                0 => actor.act(),
                _ => descend(actor, frames - 1),
            }
            assert_eq!(black_box(&local), &[mark; 24]);
        }
        let deepest = 1 << self.rng.below(12);
        let frames = self.rng.below(deepest);
        descend(self, frames);
    }

    fn allocate(&mut self) {
        let (mark, longest) = (self.rng.word(), 1 << self.rng.below(16));
        let mut block = Vec::new();
        for _ in 0..2 {
            block.resize(block.len() + self.rng.below(longest), mark);
            self.act();
        }
        assert!(block.iter().all(|&word| word == mark));
    }

    fn pin(&mut self) {
        let _pin = runtime::lock_os_thread();
        let core = runtime::core_id();
        self.act();
        assert_eq!(runtime::core_id(), core);
    }
}

pub fn pause(rng: &mut Rng) {
    match rng.below(4) {
        0 => yield_now(),
        1 => {
            let deadline = Instant::now() + rng.duration_below(us(200));
            sleep_until(deadline);
            assert!(Instant::now() >= deadline);
        }
        _ => compute(rng.below(5_000)),
    }
}
