//! Futures, the runtime's queries and controls, and the console.

use crate::harness::measure;
use crate::{OPS, each, repeated};
use alloc::format;
use core::future::{poll_fn, ready};
use core::hint::black_box;
use core::task::{Poll, Waker};
use gobare::chan::bounded;
use gobare::future::block_on;
use gobare::{current, println, runtime, scope, yield_now};

pub fn futures() {
    each("future/ready", || block_on(ready(1)));
    each("future/wakes_itself", || pend_once(Waker::wake_by_ref));
    measure("future/woken_by_another", OPS, |ops| {
        let (tx, wakers) = bounded::<Waker>(1);
        scope(|scope| {
            scope.go(|| wakers.iter().take(ops).for_each(Waker::wake));
            for _ in 0..ops {
                pend_once(|waker| tx.send(waker.clone()).unwrap());
            }
        });
    });
}

/// Blocks on a future that is pending at its first poll, when it hands its waker to `arrange`.
fn pend_once(arrange: impl FnOnce(&Waker)) {
    let mut arrange = Some(arrange);
    block_on(poll_fn(|context| match arrange.take() {
        Some(arrange) => {
            arrange(context.waker());
            Poll::Pending
        }
        None => Poll::Ready(()),
    }));
}

pub fn queries() {
    each("runtime/yield_alone", yield_now);
    each("runtime/current", || current().id());
    each("runtime/stack_size", || current().stack_size());
    each("runtime/core_id", runtime::core_id);
    each("runtime/blocking", || runtime::blocking(|| ()));
    each("runtime/lock_os_thread", runtime::lock_os_thread);
    each("runtime/without_interrupts", || {
        runtime::without_interrupts(|| ())
    });
    each("runtime/set_gomaxprocs", || {
        runtime::set_gomaxprocs(runtime::set_gomaxprocs(1))
    });
    for others in [2, 100, 10_000] {
        beside_parked(others, || {
            each(
                &format!("runtime/num_goroutine/{others}"),
                runtime::num_goroutine,
            );
            each(&format!("runtime/mem_stats/{others}"), runtime::mem_stats);
            each(
                &format!("runtime/sched_stats/{others}"),
                runtime::sched_stats,
            );
            repeated(
                &format!("runtime/goroutines/{others}"),
                4,
                runtime::goroutines,
            );
        });
    }
}

fn beside_parked(count: usize, work: impl FnOnce()) {
    let (started, starts) = bounded(count);
    let (release, released) = bounded::<()>(0);
    scope(|scope| {
        for _ in 0..count {
            scope.go(|| {
                started.send(()).unwrap();
                assert!(released.recv().is_err());
            });
        }
        starts.iter().take(count).for_each(drop);
        work();
        release.close();
    });
}

pub fn printing() {
    const LINES: usize = 3;
    for length in [1, 80, 1_000] {
        let line = ".".repeat(length);
        repeated(&format!("print/line/{length}"), LINES, || {
            println!("{line}")
        });
    }
    repeated("print/formatted", LINES, || {
        println!(
            "{:>8} {:#x} {:?}",
            black_box(-12_345),
            black_box(0xbeef),
            black_box([1.5, 2.25])
        );
    });
}
