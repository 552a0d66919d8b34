//! Starting goroutines, and scheduling few or very many.

use crate::harness::{fan_out, measure};
use crate::{CROWDS, OPS, each, in_rounds};
use alloc::{format, vec::Vec};
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use gobare::chan::bounded;
use gobare::{Builder, go, scope, yield_now};

pub fn starting() {
    carrying::<0>();
    carrying::<8>();
    carrying::<256>();
    carrying::<4096>();
    carrying::<65_536>();
    each("go/scope/empty", || scope(|_| ()));
    each("go/scope/joined", || scope(|scope| scope.go(|| 1).join()));
    built("plain", Builder::new);
    built("named", || Builder::new().name("worker"));
    built("pinned", || Builder::new().core(0));
    built("min_stack_64k", || Builder::new().min_stack(64 << 10));
    built("max_stack_1g", || Builder::new().max_stack(1 << 30));
}

fn carrying<const BYTES: usize>() {
    each(&format!("go/capture/{BYTES}"), || {
        let captured = black_box([1u8; BYTES]);
        assert_eq!(go(move || black_box(&captured).len()).join(), BYTES);
    });
    each(&format!("go/result/{BYTES}"), || go(|| [1u8; BYTES]).join());
}

fn built(case: &str, builder: impl Fn() -> Builder) {
    each(&format!("go/builder/{case}"), || {
        assert_eq!(builder().go(|| 7).unwrap().join(), 7);
    });
}

pub fn crowds() {
    for size in CROWDS {
        in_rounds(&format!("crowd/join_all/{size}"), size, || {
            let handles: Vec<_> = (0..size).map(|index| go(move || index)).collect();
            assert!(handles.into_iter().map(|handle| handle.join()).eq(0..size));
        });
    }
    for size in CROWDS {
        in_rounds(&format!("crowd/scope/{size}"), size, || {
            fan_out(size, |_| ())
        });
    }
    for size in CROWDS {
        let turns = (10 * OPS / size).max(4);
        measure(&format!("crowd/yield/{size}"), turns * size, |_| {
            fan_out(size, |_| (0..turns).for_each(|_| yield_now()));
        });
    }
    for size in CROWDS {
        in_rounds(&format!("crowd/fan_in/{size}"), size, || fan_in(size));
    }
    for size in CROWDS {
        in_rounds(&format!("crowd/close/{size}"), size, || broadcast(size));
    }
}

/// Each goroutine sends once on the same rendezvous channel.
fn fan_in(size: usize) {
    let (tx, rx) = bounded(0);
    scope(|scope| {
        for _ in 0..size {
            scope.go(|| tx.send(1).unwrap());
        }
        assert_eq!(rx.iter().take(size).sum::<usize>(), size);
    });
}

/// Each goroutine waits on the same channel, and the last to start closes it.
fn broadcast(size: usize) {
    let (tx, rx) = bounded::<()>(0);
    let started = AtomicUsize::new(0);
    fan_out(size, |_| {
        if started.fetch_add(1, Relaxed) + 1 == size {
            tx.close();
        }
        assert!(rx.recv().is_err());
    });
}
