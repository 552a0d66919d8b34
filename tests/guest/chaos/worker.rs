//! The operations that a worker picks from. A nesting one runs another one inside it.

use alloc::{format, sync::Arc, vec::Vec};
use core::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use gobare::{
    Builder, current, runtime, scope,
    time::{Instant, sleep_until},
    yield_now,
};

use super::{pressure, priorities, shared::Shared, timers};
use crate::{
    registers::hold_a_pattern,
    support::{Rng, compute, us},
};

/// How deeply operations may nest.
const MAX_DEPTH: usize = 3;

/// The weight with which an operation is chosen, and its function.
type Operation = (usize, fn(&mut Worker));

const SIMPLE: &[Operation] = &[
    (20, |worker| worker.shared.channels.send(&mut worker.rng)),
    (5, |worker| worker.shared.channels.try_send(&mut worker.rng)),
    (10, |worker| pause(&mut worker.rng)),
    (15, |worker| worker.shared.locks.exercise(&mut worker.rng)),
    (6, |worker| timers::exercise(&mut worker.rng)),
    (1, |worker| timers::overload(&mut worker.rng)),
    (4, Worker::critical_section),
    (3, Worker::hold_registers),
    (1, Worker::change_procs),
    (1, Worker::inspect),
    (1, |_| pressure::ask_for_too_much()),
];

const NESTING: &[Operation] = &[
    (5, Worker::spawn),
    (4, Worker::share_a_local),
    (3, Worker::recurse),
    (3, Worker::allocate),
    (3, Worker::pin),
    (3, |worker| runtime::blocking(|| worker.step())),
];

pub struct Worker {
    shared: Arc<Shared>,
    rng: Rng,
    depth: usize,
}

impl Worker {
    pub fn new(shared: &Arc<Shared>, seed: u64) -> Self {
        Self {
            shared: shared.clone(),
            rng: Rng::new(seed),
            depth: 0,
        }
    }

    fn child(&mut self) -> Self {
        Self {
            depth: self.depth,
            ..Self::new(&self.shared, self.rng.word())
        }
    }

    pub fn step(&mut self) {
        let nesting = if self.depth < MAX_DEPTH { NESTING } else { &[] };
        let operations = SIMPLE.iter().chain(nesting);
        let mut choice = self
            .rng
            .below(operations.clone().map(|(weight, _)| weight).sum());
        let id = current().id();
        for (weight, step) in operations {
            if choice < *weight {
                self.depth += 1;
                step(self);
                self.depth -= 1;
                break;
            }
            choice -= weight;
        }
        assert_eq!(current().id(), id);
        priorities::check();
        self.shared.operations.fetch_add(1, Relaxed);
    }

    fn critical_section(&mut self) {
        self.shared.send_in_a_critical_section(&mut self.rng);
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
        let mut builder = Builder::new().priority(priorities::any(&mut self.rng));
        let core = (self.rng.below(3) == 0).then(|| self.rng.below(runtime::num_cpu()));
        if let Some(core) = core {
            builder = builder.core(core);
        }
        match self.rng.below(6) {
            0 => builder = builder.name(format!("child of {}", current().id())),
            1 => builder = builder.min_stack(self.rng.below(100_000)),
            2 => builder = builder.max_stack(1 << (22 + self.rng.below(8))),
            _ => {}
        }

        let (mut child, answer) = (self.child(), self.rng.word());
        self.shared.detached.add(1);
        let handle = builder.go(move || {
            child.step();
            assert!(core.is_none_or(|core| core == runtime::core_id()));
            child.shared.detached.done();
            answer
        });
        let handle = handle.unwrap();
        if self.rng.below(2) == 0 {
            assert_eq!(handle.join(), answer);
        }
    }

    /// Children update a counter on this goroutine's stack while it is parked, and perhaps packed.
    fn share_a_local(&mut self) {
        let (count, children) = (AtomicU64::new(0), 1 + self.rng.below(3));
        scope(|scope| {
            for _ in 0..children {
                let (mut child, count) = (self.child(), &count);
                scope.go(move || {
                    count.fetch_add(1, Relaxed);
                    child.step();
                    count.fetch_add(1, Relaxed);
                });
            }
        });
        assert_eq!(count.into_inner(), 2 * children as u64);
    }

    fn recurse(&mut self) {
        fn descend(worker: &mut Worker, frames: usize) {
            let mark = worker.rng.word();
            let local = [mark; 24];
            black_box(&local);
            match frames {
                0 => worker.step(),
                _ => descend(worker, frames - 1),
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
            self.step();
        }
        assert!(block.iter().all(|&word| word == mark));
    }

    fn pin(&mut self) {
        let _pin = runtime::lock_os_thread();
        let core = runtime::core_id();
        self.step();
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
    priorities::check();
}
