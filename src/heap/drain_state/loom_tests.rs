//! The drain protocol under loom.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use super::DrainState;
use crate::cpu::atomic::model;

/// Loom reports any two uses of a cell that are not ordered, so a model passes only if the cores
/// never use the cache at once, and each sees the writes of the one before.
struct Cache {
    state: DrainState,
    cached: Cell<u32>,
    drained: Cell<u32>,
}

impl Cache {
    #[expect(clippy::arc_with_non_send_sync, reason = "loom runs on one thread")]
    fn holding(blocks: u32) -> Arc<Self> {
        Arc::new(Self {
            state: DrainState::new(),
            cached: Cell::new(blocks),
            drained: Cell::new(0),
        })
    }

    fn free_block(&self) {
        self.cached.set(self.cached.get() + 1);
    }

    fn drain_step(&self) -> bool {
        let Some(left) = self.cached.get().checked_sub(1) else {
            return false;
        };
        self.cached.set(left);
        self.drained.set(self.drained.get() + 1);
        true
    }

    /// Starts a core that tries one step of draining, and returns whether that got a block.
    fn spawn_drainer(self: &Arc<Self>) -> JoinHandle<bool> {
        let cache = self.clone();
        thread::spawn(move || cache.state.try_drain(|| cache.drain_step()) == Some(true))
    }
}

/// The owner frees a block before and after each sleep, while other cores try to drain.
fn sleep_beside_drainers(sleeps: u32, drainers: u32) {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    let most_drained = Arc::new(AtomicU32::new(0));
    let most = most_drained.clone();
    model(None, move || {
        let cache = Cache::holding(1);
        let others = Vec::from_iter((0..drainers).map(|_| cache.spawn_drainer()));
        cache.free_block();
        for _ in 0..sleeps {
            cache.state.offer_during(thread::yield_now);
            cache.free_block();
        }
        let drained = others.into_iter().map(|core| core.join().unwrap());
        let drained = drained.map(u32::from).sum();
        assert_eq!(cache.drained.get(), drained);
        assert_eq!(cache.cached.get(), 2 + sleeps - drained);
        most.fetch_max(drained, Relaxed);
    });
    // In some schedule, every drainer got its turn.
    assert_eq!(most_drained.load(Relaxed), drainers);
}

#[test]
fn loom_an_owner_and_a_drainer_never_use_a_cache_at_once() {
    sleep_beside_drainers(2, 1);
}

#[test]
fn loom_two_drainers_never_use_a_cache_at_once() {
    sleep_beside_drainers(1, 2);
}

#[test]
fn loom_a_request_ends_only_once_the_owner_has_drained_its_cache() {
    model(None, || {
        let cache = Cache::holding(2);
        let mut handler = None;
        // Starting a thread stands for the interrupt, which is ordered after the sender's writes.
        cache.state.request(|| {
            let cache = cache.clone();
            let handle = move || while cache.state.handle_request(|| cache.drain_step()) {};
            handler = Some(thread::spawn(handle));
            true
        });
        while cache.state.is_requested() {
            thread::yield_now();
        }
        assert_eq!((cache.cached.get(), cache.drained.get()), (0, 2));
        handler.unwrap().join().unwrap();
    });
}

#[test]
fn loom_a_requester_finishes_its_request_for_an_owner_that_falls_asleep() {
    model(None, || {
        let cache = Cache::holding(2);
        cache.state.request(|| true);
        let step = |cache: &Cache| cache.state.handle_request(|| cache.drain_step());
        let owner = thread::spawn({
            let cache = cache.clone();
            move || {
                step(&cache);
                cache.state.offer_during(|| {
                    while cache.state.is_requested() {
                        thread::yield_now();
                    }
                });
                cache.free_block();
            }
        });
        while cache.state.is_requested() {
            cache.state.try_drain(|| step(&cache));
            thread::yield_now();
        }
        owner.join().unwrap();
        assert_eq!((cache.cached.get(), cache.drained.get()), (1, 2));
    });
}

#[test]
fn loom_a_request_that_cannot_be_sent_is_cancelled() {
    model(None, || {
        let cache = Cache::holding(1);
        cache.state.request(|| false);
        assert!(!cache.state.is_requested());
        assert!(!cache.state.handle_request(|| cache.drain_step()));
        assert_eq!(cache.cached.get(), 1);
    });
}
