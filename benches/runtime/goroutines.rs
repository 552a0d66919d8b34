//! Workloads that start, switch, lock and sleep.

use crate::harness::{duration, fan_out, report};
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use gobare::sync::{Mutex, WaitGroup};
use gobare::time::{self, Duration};
use gobare::{go, println, runtime, yield_now};

pub fn take_turns(ops: usize) {
    fan_out(2, |_| {
        for _ in 0..ops / 2 {
            yield_now();
        }
    });
}

pub fn spawn(ops: usize) {
    static GROUP: WaitGroup = WaitGroup::new();
    static RAN: AtomicUsize = AtomicUsize::new(0);
    // Each closure captures two pointers, as Go's does.
    let (group, ran) = black_box((&GROUP, &RAN));
    for _ in 0..ops / 100 {
        group.add(100);
        for _ in 0..100 {
            go(move || {
                ran.fetch_add(1, SeqCst);
                group.done();
            });
        }
        group.wait();
    }
    assert_eq!(ran.swap(0, SeqCst), ops);
}

pub fn spawn_join(ops: usize) {
    for i in 0..ops {
        assert_eq!(go(move || i).join(), i);
    }
}

pub fn mutex(ops: usize) {
    let count = Mutex::new(0);
    fan_out(8, |_| {
        for _ in 0..ops / 8 {
            let mut count = count.lock();
            *count += 1;
            yield_now();
        }
    });
    assert_eq!(*count.lock(), ops);
}

pub fn sleep(ops: usize) {
    fan_out(1_000, |i| {
        for _ in 0..ops / 1_000 {
            time::sleep(Duration::from_micros(1 + i as u64 % 10));
        }
    });
}

/// Reports how much faster `compute` is on two Ps than on one. It means something in wall time only.
pub fn parallel() {
    if runtime::num_cpu() < 2 {
        return println!("parallel needs two cores");
    }
    let procs = runtime::set_gomaxprocs(2);
    compute();
    let on_two = duration(compute);
    runtime::set_gomaxprocs(1);
    let speed_up = duration(compute).div_duration_f64(on_two);
    runtime::set_gomaxprocs(procs);
    report("parallel", format_args!("{speed_up:.2}"), "times");
}

/// Runs equal goroutines that share nothing.
fn compute() {
    const WORKERS: usize = 1_000;
    let sum = AtomicUsize::new(0);
    fan_out(WORKERS, |_| {
        let mut state: usize = black_box(1);
        for _ in 0..200_000 {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
        }
        sum.fetch_add(state & 0xffff, SeqCst);
    });
    assert_eq!(sum.into_inner(), WORKERS * 45_060);
}
