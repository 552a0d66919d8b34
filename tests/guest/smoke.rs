//! The short set for every board: tests of its cores, timer and interrupt controller.

use core::hint::black_box;

use gobare::{
    Builder, chan, current, go,
    irq::{Error, Trigger},
    runtime, testing,
    time::{Instant, sleep},
};

use crate::{
    interrupts::{SPARE_LINE, serving_core, spare},
    registers::hold_patterns_through,
    support::{can_route_interrupts, meet_on_distinct_cores, ms},
};

#[gobare::test]
fn all_cores_run_at_once() {
    meet_on_distinct_cores(runtime::num_cpu());
}

#[gobare::test]
fn every_core_wakes_every_other_and_has_a_timer() {
    let cores = runtime::num_cpu();
    for (from, to) in (0..cores * cores).map(|pair| (pair / cores, pair % cores)) {
        let (sender, receiver) = chan::bounded(0);
        let woken = Builder::new()
            .core(to)
            .go(move || (receiver.recv(), runtime::core_id()));
        let waker = Builder::new().core(from).go(move || {
            let start = Instant::now();
            sleep(ms(2));
            sender.send(start.elapsed() >= ms(2))
        });
        assert_eq!(waker.unwrap().join(), Ok(()));
        assert_eq!(woken.unwrap().join(), (Ok(true), to));
    }
}

#[gobare::test]
fn every_core_can_raise_a_devices_line() {
    for trigger in [Trigger::Edge, Trigger::Level] {
        let line = spare(trigger);
        for core in 0..runtime::num_cpu() {
            let raise = Builder::new().core(core).go(move || spare(trigger).raise());
            raise.unwrap().join();
            line.wait();
        }
        assert!(!line.wait_timeout(ms(2)));
    }
}

#[gobare::test(cores = 4)]
fn a_line_that_cannot_be_routed_stays_on_a_reserved_core() {
    if can_route_interrupts() {
        testing::skip("needs a board that sends every line to one core, such as rpi3");
    }
    let (handler, serve) = serving_core(spare(Trigger::Edge));
    assert_eq!(serve(&handler), 0);
    runtime::reserve_core(0);
    let (line, core) = (SPARE_LINE, 1);
    assert_eq!(handler.aim_at(core), Err(Error::CannotAim { line, core }));
    assert_eq!(serve(&handler), 0);
}

#[gobare::test]
fn preemption_keeps_the_registers() {
    hold_patterns_through(12);
}

#[gobare::test]
fn a_stack_grows() {
    fn sum_to(last: u64) -> u64 {
        if last == 0 {
            assert!(current().stack_size() >= 128 << 10);
            return 0;
        }
        last + black_box(sum_to(last - 1))
    }
    assert_eq!(go(|| sum_to(10_000)).join(), 50_005_000);
}

#[gobare::test]
#[should_panic(expected = "on the last core")]
fn a_panic_stops_the_machine() {
    let last = Builder::new().core(runtime::num_cpu() - 1);
    last.go(|| panic!("on the last core")).unwrap().join()
}
