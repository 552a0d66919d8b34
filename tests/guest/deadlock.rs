//! Deadlock is reported when nothing can wake anyone, and only then.

use alloc::vec::Vec;

use gobare::{
    Builder, JoinHandle, chan, go, runtime, select,
    sync::{Mutex, WaitGroup},
    time::sleep,
};

use crate::support::{HOUR, Rng, busy_for, go_parked, in_parallel, ms, rounds, us};

fn wait_for_ever() {
    let (_sender, receiver) = chan::bounded::<()>(0);
    let _ = receiver.recv();
}

#[gobare::test(cores = [1, 2, 4])]
#[should_panic(expected = "fatal error: all goroutines are asleep - deadlock!")]
fn goroutines_that_wait_in_every_way_are_reported() {
    static LOCK: Mutex<()> = Mutex::new(());
    static GROUP: WaitGroup = WaitGroup::new();
    let _held = LOCK.lock();
    GROUP.go(|| drop(LOCK.lock()));
    let (sender, _receiver) = chan::bounded(0);
    go(move || sender.send(()));
    go(|| select! { recv(chan::never::<()>()) -> _ => {} });
    go(|| GROUP.wait()).join();
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn it_is_reported_when_the_last_runner_ends() {
    go(|| busy_for(ms(20)));
    go(|| sleep(ms(30)));
    wait_for_ever();
}

#[gobare::test(cores = 4, boot_args = "GOMAXPROCS=2")]
#[should_panic(expected = "all goroutines are asleep")]
fn it_is_reported_among_pinned_goroutines_and_spare_ms() {
    for core in 0..4 {
        Builder::new().core(core).go(wait_for_ever).unwrap();
    }
    let _pin = runtime::lock_os_thread();
    wait_for_ever();
}

#[gobare::test(cores = [1, 2])]
#[should_panic(expected = "all goroutines are asleep")]
fn it_is_reported_after_the_last_blocking_call() {
    go(|| runtime::blocking(|| busy_for(ms(20))));
    wait_for_ever();
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn a_time_out_that_was_not_needed_does_not_put_the_report_off() {
    let (sender, receiver) = chan::bounded(0);
    let waiter = go_parked(move || receiver.recv_timeout(HOUR));
    sender.send(()).unwrap();
    waiter.join().unwrap();
    wait_for_ever();
}

#[gobare::test(cores = 2, boot_args = "GODEBUG=schedtrace=10")]
#[should_panic(expected = "all goroutines are asleep")]
fn the_runtimes_own_timers_do_not_put_the_report_off() {
    sleep(ms(30));
    wait_for_ever();
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "left-fork")]
fn the_report_names_each_goroutine() {
    Builder::new().name("left-fork").go(wait_for_ever).unwrap();
    wait_for_ever();
}

#[gobare::test(cores = [1, 2, 4])]
fn a_lone_timer_is_no_deadlock() {
    let mut rng = Rng::new(1);
    for _ in 0..2_000 {
        let delay = rng.duration_below(us(100));
        go(move || sleep(delay)).join();
    }
}

#[gobare::test(cores = [2, 4])]
fn a_timer_that_fires_as_the_other_cores_fall_asleep_is_no_deadlock() {
    let sleepers = (0..runtime::num_cpu()).map(|core| {
        let mut rng = Rng::new(core as u64);
        let sleep_often = move || rounds(5_000).for_each(|_| sleep(rng.duration_below(us(200))));
        Builder::new().core(core).go(sleep_often).unwrap()
    });
    Vec::from_iter(sleepers)
        .into_iter()
        .for_each(JoinHandle::join);
}

#[gobare::test(cores = [2, 4], boot_args = "GOMAXPROCS=1")]
fn a_lone_blocking_call_is_no_deadlock() {
    let mut rng = Rng::new(2);
    for _ in 0..1_000 {
        let length = rng.duration_below(us(200));
        in_parallel(1, |_| runtime::blocking(|| busy_for(length)));
    }
}

#[gobare::test(cores = 4)]
fn a_lone_goroutine_on_its_way_to_a_sleeping_core_is_no_deadlock() {
    for round in 0..3_000 {
        let visitor = Builder::new().core(round % 4).go(runtime::core_id);
        assert_eq!(visitor.unwrap().join(), round % 4);
    }
}
