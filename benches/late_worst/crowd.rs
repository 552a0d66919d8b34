//! Many goroutines that do the same thing.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::time::{Duration, Instant};
use gobare::{Builder, Priority, scope, yield_now};

use crate::probe;

pub struct Crowd {
    size: usize,
    priority: Priority,
}

impl Crowd {
    pub fn new(size: usize, priority: Priority) -> Self {
        Self { size, priority }
    }

    /// Runs `each` in every goroutine, and `once_started` in this one when they have all begun.
    pub fn run(self, each: impl Fn(usize) + Sync, once_started: impl FnOnce()) {
        self.start(each, || {
            probe::focus();
            once_started();
        });
    }

    /// Runs `each` in every goroutine.
    pub fn run_alone(self, each: impl Fn(usize) + Sync) {
        self.start(each, || ());
    }

    fn start(self, each: impl Fn(usize) + Sync, once_started: impl FnOnce()) {
        let (started, each) = (&AtomicUsize::new(0), &each);
        scope(|scope| {
            for id in 0..self.size {
                let work = move || {
                    started.fetch_add(1, Relaxed);
                    each(id);
                };
                match self.priority {
                    Priority::Normal => _ = scope.go(work),
                    priority => {
                        _ = Builder::new()
                            .priority(priority)
                            .go_scoped(scope, work)
                            .unwrap()
                    }
                }
            }
            while started.load(Relaxed) < self.size {
                yield_now();
            }
            once_started();
        });
    }
}

/// A time by which a crowd of `size`, if started now, is parked. The probe looks closely then.
pub fn after_start_of(size: usize) -> Instant {
    let due = Instant::now() + Duration::from_micros(4 * size as u64 + 20_000);
    probe::focus_at(due);
    due
}
