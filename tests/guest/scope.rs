//! Goroutines that borrow from the one that started them.

use alloc::{string::String, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{Builder, current, runtime, scope, time::sleep};

use crate::support::{Drops, ms};

#[gobare::test(cores = [1, 2, 4])]
fn children_write_to_their_parents_stack() {
    let mut table = [0; 1_000];
    scope(|scope| {
        for (id, part) in table.chunks_mut(10).enumerate() {
            scope.go(move || part.fill(id));
        }
    });
    assert!(table.into_iter().eq((0..1_000).map(|index| index / 10)));
}

#[gobare::test(cores = [1, 4])]
fn a_scope_waits_for_grandchildren_and_forgotten_handles() {
    let finished = AtomicUsize::new(0);
    let finish_late = || {
        sleep(ms(5));
        finished.fetch_add(1, SeqCst);
    };
    scope(|scope| {
        core::mem::forget(scope.go(finish_late));
        scope.go(|| {
            finish_late();
            scope.go(finish_late);
        });
    });
    assert_eq!(finished.into_inner(), 3);
}

#[gobare::test(cores = [1, 2, 4])]
fn closures_and_unclaimed_results_are_dropped_before_the_scope_ends() {
    /// Parks as it is dropped, so a scope that ended too early would see the count too low.
    struct Slow<'a>(&'a AtomicUsize);
    impl Drop for Slow<'_> {
        fn drop(&mut self) {
            gobare::yield_now();
            self.0.fetch_add(1, SeqCst);
        }
    }
    for _ in 0..2_000 {
        let dropped = AtomicUsize::new(0);
        scope(|scope| {
            let capture = Slow(&dropped);
            scope.go(move || {
                let _held = &capture;
            });
        });
        assert_eq!(dropped.load(SeqCst), 1);
        scope(|scope| drop(scope.go(|| Slow(&dropped))));
        assert_eq!(dropped.load(SeqCst), 2);
    }
}

#[gobare::test(cores = [1, 4])]
fn scopes_nest() {
    fn sum(numbers: &[usize]) -> usize {
        if let [only] = numbers {
            return *only;
        }
        let (left, right) = numbers.split_at(numbers.len() / 2);
        scope(|scope| {
            let left = scope.go(|| sum(left));
            sum(right) + left.join()
        })
    }
    assert_eq!(sum(&Vec::from_iter(1..=2_000)), 2_001_000);
}

#[gobare::test(cores = 2)]
fn builder_starts_scoped_goroutines_and_a_refusal_does_not_hold_the_scope() {
    let drops = Drops::default();
    let seen = scope(|scope| {
        let token = drops.token();
        let refused = Builder::new().core(9).go_scoped(scope, || drop(token));
        assert!(refused.is_err());
        let child = Builder::new().name("child").core(1).go_scoped(scope, || {
            let name = current().name().map(String::from);
            (name, runtime::core_id(), drops.count())
        });
        child.unwrap().join()
    });
    assert_eq!(seen, (Some("child".into()), 1, 1));
}
