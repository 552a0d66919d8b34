//! Device interrupts: waiting, sharing, handlers and aiming.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::irq::{Error, Handler, Interrupt, Trigger};
use gobare::platform::{self, Registers};
use gobare::runtime::{self, State, WaitReason};
use gobare::time::{Instant, sleep};
use gobare::{Builder, Priority, chan, go, select, testing};

use crate::support::*;

/// A line that no emulated board's device raises.
pub const SPARE_LINE: u32 = 52;

pub fn spare(trigger: Trigger) -> Interrupt {
    Interrupt::claim_number(SPARE_LINE, trigger).unwrap()
}

/// The PL031's alarm, which holds its line from when it rings until it is cleared.
#[derive(Clone, Copy)]
struct Alarm(Registers<0x20>);

impl Alarm {
    fn open() -> Self {
        let node = platform::find_device("arm,pl031").unwrap();
        // SAFETY: a real-time clock cannot touch memory.
        let registers = unsafe { platform::map_device(node, 0) }.unwrap();
        registers.write(0x10, 1);
        Self(registers)
    }

    fn claim() -> Interrupt {
        Interrupt::claim(platform::find_device("arm,pl031").unwrap(), 0).unwrap()
    }

    fn ring(self) {
        // The second may turn between the read and the write.
        while !self.is_ringing() {
            self.0.write(0x04, self.0.read(0x00));
        }
    }

    fn ring_in_a_second(self) {
        // Repeats if the host stalled for so long that the second was past when it was written.
        loop {
            let due = self.0.read(0x00) + 2;
            self.0.write(0x04, due);
            if self.0.read(0x00) < due {
                return;
            }
        }
    }

    fn is_ringing(self) -> bool {
        self.0.read(0x14) != 0
    }

    fn clear(self) {
        self.0.write(0x1c, 1);
    }
}

/// Attaches a handler to `line`. The closure raises it and returns the core that it ran on.
pub fn serving_core(line: Interrupt) -> (Handler, impl Fn(&Handler) -> usize) {
    let (tell, told) = chan::bounded(1);
    let handler = line.attach(move || tell.try_send(runtime::core_id()).unwrap());
    (handler, move |handler| {
        handler.raise();
        told.recv().unwrap()
    })
}

#[gobare::test(cores = 1, icount)]
fn an_interrupt_before_the_wait_is_kept_and_counts_once() {
    for trigger in [Trigger::Edge, Trigger::Level] {
        let line = spare(trigger);
        for _ in 0..3 {
            line.raise();
            sleep(ms(1));
            line.wait();
            let start = Instant::now();
            assert!(!line.wait_timeout(ms(2)));
            assert!((ms(2)..ms(3)).contains(&start.elapsed()));
        }
    }
}

#[gobare::test(cores = [1, 4])]
fn no_interrupt_is_lost_and_waiting_for_one_is_no_deadlock() {
    for trigger in [Trigger::Edge, Trigger::Level] {
        let (line, (answer, answers)) = (&spare(trigger), chan::bounded(1));
        gobare::scope(|scope| {
            scope.go(move || {
                for round in 0..2500 {
                    line.wait();
                    answer.send(round).unwrap();
                }
            });
            for round in 0..2500 {
                line.raise();
                assert_eq!(answers.recv(), Ok(round));
            }
        });
    }
}

#[gobare::test(cores = 2)]
fn a_machine_that_waits_only_for_a_device_sleeps_until_it_interrupts() {
    let (alarm, line) = (Alarm::open(), Alarm::claim());
    alarm.ring_in_a_second();
    select! { recv(line.next()) -> _ => assert!(alarm.is_ringing()) }
}

#[gobare::test(cores = 1, icount)]
fn a_held_level_interrupts_once_for_each_wait() {
    let (alarm, line) = (Alarm::open(), Alarm::claim());
    alarm.ring();
    let start = Instant::now();
    compute(100_000);
    assert!(start.elapsed() < ms(1), "the line took the core");
    (0..3).for_each(|_| line.wait());
    alarm.clear();
    assert!(!line.wait_timeout(ms(5)));
}

#[gobare::test(cores = 1, icount)]
fn a_select_that_another_case_wins_loses_no_interrupt() {
    let (alarm, line) = (Alarm::open(), Alarm::claim());
    let (tx, rx) = chan::bounded(1);
    let mut rings = 0;
    for _ in 0..100 {
        tx.send(()).unwrap();
        alarm.ring();
        for _ in 0..2 {
            select! {
                recv(line.next()) -> _ => {
                    assert!(alarm.is_ringing());
                    alarm.clear();
                    rings += 1;
                }
                recv(rx) -> _ => {}
            }
        }
    }
    assert_eq!(rings, 100);
}

#[gobare::test(cores = 1, icount)]
fn a_shared_level_stays_masked_until_its_slow_driver_has_served_it() {
    static BYSTANDER_WAKES: AtomicUsize = AtomicUsize::new(0);
    let (alarm, driver, bystander) = (Alarm::open(), Alarm::claim(), Alarm::claim());
    let look = move || loop {
        bystander.wait();
        BYSTANDER_WAKES.fetch_add(1, SeqCst);
    };
    Builder::new().priority(Priority::High).go(look).unwrap();
    for round in 1..=20 {
        alarm.ring();
        driver.wait();
        busy_for(us(100));
        alarm.clear();
        assert!(!driver.wait_timeout(ms(2)));
        assert_eq!(BYSTANDER_WAKES.load(SeqCst), round);
    }
}

#[gobare::test(cores = 1, icount)]
fn a_sharer_that_stays_away_neither_silences_nor_floods_the_others() {
    let (alarm, _absent, line) = (Alarm::open(), Alarm::claim(), Alarm::claim());
    alarm.ring();
    let start = Instant::now();
    (0..21).for_each(|_| line.wait());
    assert!((ms(20)..ms(21)).contains(&start.elapsed()));

    drop(line);
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let _handler = Alarm::claim().attach(move || _ = counted.fetch_add(1, SeqCst));
    sleep(ms(20));
    assert!((18..=21).contains(&runs.load(SeqCst)));
}

#[gobare::test(cores = 1)]
fn every_sharer_hears_an_edge() {
    let lines = [spare(Trigger::Edge), spare(Trigger::Edge)];
    let (handler, serve) = serving_core(spare(Trigger::Edge));
    serve(&handler);
    lines.iter().for_each(Interrupt::wait);
}

#[gobare::test(cores = 1)]
fn a_line_that_cannot_be_had_is_refused_with_the_reason() {
    for number in [0, 27, 1020, u32::MAX] {
        let refusal = Interrupt::claim_number(number, Trigger::Level).unwrap_err();
        assert_eq!(refusal, Error::NoSuchLine(number));
    }
    let root = platform::device_tree().root();
    assert!(matches!(Interrupt::claim(root, 0), Err(Error::Tree(_))));
    let edge = spare(Trigger::Edge);
    let refusal = Interrupt::claim_number(SPARE_LINE, Trigger::Level).unwrap_err();
    assert_eq!(refusal, Error::OtherTrigger(SPARE_LINE));
    assert!(matches!(
        edge.aim_at(1),
        Err(Error::CannotAim { core: 1, .. })
    ));
}

#[gobare::test(cores = 4)]
fn a_line_leaves_a_reserved_core_unless_it_is_aimed_there() {
    if !can_route_interrupts() {
        testing::skip("this board sends every line to one core");
    }
    let (handler, serve) = serving_core(spare(Trigger::Edge));
    assert_eq!(serve(&handler), 0);
    runtime::reserve_core(0);
    assert_eq!(serve(&handler), 1);

    let aimer = spare(Trigger::Edge);
    for core in [0, 3, 2] {
        aimer.aim_at(core).unwrap();
        assert_eq!(serve(&handler), core);
    }
    assert_eq!(handler.aim_at(1), Err(Error::OtherCore(SPARE_LINE)));
    runtime::reserve_core(2);
    assert_eq!(serve(&handler), 2);
    drop(aimer);
    assert_eq!(serve(&handler), 1);
}

#[gobare::test(cores = [1, 4])]
fn a_handler_sends_on_a_channel_that_goroutines_are_using() {
    const SENDS: usize = 10_000;
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    static REFUSED: AtomicUsize = AtomicUsize::new(0);
    go(|| sleep(HOUR));
    let (tx, rx) = chan::bounded(4);
    let rival = tx.clone();
    let handler = spare(Trigger::Edge).attach(move || {
        assert!(runtime::in_interrupt());
        REFUSED.fetch_add(tx.try_send(1).is_err().into(), SeqCst);
        RUNS.fetch_add(1, SeqCst);
    });
    go(move || (0..SENDS).for_each(|_| rival.send(0).unwrap()));
    let received = go(move || rx.iter().sum::<usize>());
    for run in 1..=SENDS {
        handler.raise();
        yield_until(|| RUNS.load(SeqCst) == run);
    }
    drop(handler);
    assert_eq!(received.join() + REFUSED.load(SeqCst), SENDS);
}

#[gobare::test(cores = 2)]
fn interrupts_at_any_moment_disturb_no_timer_and_the_last_is_seen() {
    static RAISED: AtomicUsize = AtomicUsize::new(0);
    const SIGNALS: usize = 10_000;
    let sleepers: Vec<_> = (0..50).map(|id| go(move || sleep(ms(id)))).collect();
    let line = &spare(Trigger::Edge);
    gobare::scope(|scope| {
        scope.go(|| {
            let mut rng = Rng::new(25);
            for _ in 0..SIGNALS {
                compute(rng.below(2000));
                RAISED.fetch_add(1, SeqCst);
                line.raise();
            }
        });
        loop {
            line.wait();
            if RAISED.load(SeqCst) == SIGNALS {
                break;
            }
            compute(500);
            let start = Instant::now();
            sleep(ms(2));
            assert!(start.elapsed() >= ms(2));
        }
    });
    sleepers.into_iter().for_each(|sleeper| sleeper.join());
}

#[gobare::test(cores = 4)]
fn nested_critical_sections_exclude_every_core_and_handler() {
    const ROUNDS: usize = 5000;
    static TOTAL: AtomicUsize = AtomicUsize::new(0);
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    fn increment() {
        critical_section::with(|_| {
            let before = critical_section::with(|_| critical_section::with(|_| TOTAL.load(SeqCst)));
            let after = core::hint::black_box(alloc::boxed::Box::new(before + 1));
            assert!(interrupts_masked());
            TOTAL.store(*after, SeqCst);
        });
    }
    let handler = spare(Trigger::Edge).attach(|| {
        increment();
        RUNS.fetch_add(1, SeqCst);
    });
    in_parallel(4, |_| {
        for round in 0..ROUNDS {
            let runs = RUNS.load(SeqCst);
            handler.raise();
            increment();
            if round % 500 == 0 {
                sleep(us(50));
                yield_until(|| RUNS.load(SeqCst) > runs);
            }
        }
    });
    drop(handler);
    assert!(RUNS.load(SeqCst) > 0);
    assert_eq!(TOTAL.load(SeqCst), 4 * ROUNDS + RUNS.load(SeqCst));
}

#[gobare::test(cores = 2)]
fn a_removed_handler_has_finished_and_been_dropped() {
    let drops = Drops::default();
    for round in 1..=300 {
        let token = drops.token();
        let handler = spare(Trigger::Edge).attach(move || {
            let _owned = &token;
            compute(2000);
        });
        handler.aim_at(round % 2).unwrap();
        handler.raise();
        compute(round * 20);
        drop(handler);
        assert_eq!(drops.count(), round);
    }
}

#[gobare::test(cores = 1)]
fn a_handler_can_remove_itself() {
    let (give, take) = chan::bounded::<Handler>(1);
    let (alive, gone) = chan::bounded::<()>(0);
    let raiser = spare(Trigger::Edge);
    let handler = spare(Trigger::Edge).attach(move || {
        let _owned = &alive;
        drop(take.try_recv().unwrap());
    });
    give.send(handler).unwrap();
    raiser.raise();
    assert_eq!(
        gone.recv_timeout(HOUR),
        Err(chan::RecvTimeoutError::Disconnected)
    );
}

#[gobare::test(cores = 1)]
fn a_waiting_driver_shows_as_such() {
    let (id, _driver) = go_parked_with_id(|| spare(Trigger::Level).wait());
    assert_eq!(
        info(id).unwrap().state,
        State::Waiting(WaitReason::Interrupt)
    );
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "blocking operation (chan receive) in an interrupt handler")]
fn blocking_in_a_handler_is_named() {
    let handler = spare(Trigger::Edge).attach(|| _ = chan::never::<()>().recv());
    handler.raise();
    sleep(HOUR);
}

#[gobare::test(cores = 2)]
#[should_panic(expected = "all goroutines are asleep")]
fn a_removed_handler_and_a_line_that_nobody_awaits_hide_no_deadlock() {
    drop(spare(Trigger::Edge).attach(|| {}));
    let line = spare(Trigger::Level);
    assert!(!line.wait_timeout(ms(1)));
    select! {
        recv(line.next()) -> _ => unreachable!(),
        default => {}
    }
    let _ = chan::never::<()>().recv();
}

#[gobare::test(cores = [1, 2])]
fn a_level_that_is_asserted_while_its_handler_is_dropped_takes_no_core() {
    struct RingsWhenDropped(Alarm);
    impl Drop for RingsWhenDropped {
        fn drop(&mut self) {
            self.0.ring();
            compute(10_000);
        }
    }
    let driver = || {
        let owned = RingsWhenDropped(Alarm::open());
        drop(Alarm::claim().attach(move || {
            let RingsWhenDropped(alarm) = &owned;
            alarm.clear();
        }));
    };
    Builder::new().core(0).go(driver).unwrap().join();
}

#[gobare::test(cores = 2)]
fn handlers_come_and_go_while_their_device_keeps_asserting_a_level() {
    static STOP: Flag = Flag::new();
    let alarm = Alarm::open();
    let ring = move || {
        while !STOP.is_raised() {
            alarm.0.write(0x04, alarm.0.read(0x00));
            busy_for(us(100));
        }
    };
    let device = Builder::new().core(1).go(ring).unwrap();
    let driver =
        move || rounds(20_000).for_each(|_| drop(Alarm::claim().attach(move || alarm.clear())));
    Builder::new().core(0).go(driver).unwrap().join();
    STOP.raise();
    device.join();
}

#[gobare::test(cores = [1, 2, 4])]
fn each_of_many_sharers_hears_every_interrupt() {
    const SHARERS: usize = 100;
    for trigger in [Trigger::Edge, Trigger::Level] {
        let (raiser, (answer, answers)) = (spare(trigger).attach(|| {}), chan::unbounded());
        gobare::scope(|scope| {
            for id in 0..SHARERS {
                let (line, answer) = (spare(trigger), &answer);
                let priority = [Priority::Normal, Priority::High, Priority::Highest][id % 3];
                let listen = move || {
                    for round in 0..20 {
                        line.wait();
                        answer.send(round).unwrap();
                    }
                };
                let builder = Builder::new().priority(priority);
                builder.go_scoped(scope, listen).unwrap();
            }
            for round in 0..20 {
                raiser.raise();
                assert!(answers.iter().take(SHARERS).all(|heard| heard == round));
            }
        });
    }
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_sharer_does_not_wait_for_a_crowd_of_others() {
    let crowd = Vec::from_iter((0..2000).map(|_| spare(Trigger::Edge)));
    let line = spare(Trigger::Edge);
    let urgent = go_high_until_parked(move || {
        line.wait();
        Instant::now()
    });
    let raised = Instant::now();
    crowd[0].raise();
    let late = urgent.join() - raised;
    assert!(late < us(5), "{late:?}");
    // Those that have not been signalled yet find the interrupt all the same.
    assert!(crowd.iter().rev().all(|line| line.wait_timeout(us(0))));
}

#[gobare::test(cores = 1)]
fn handlers_run_in_the_order_that_they_were_attached() {
    let (tell, told) = chan::bounded(10);
    let attach = |id| {
        let tell = tell.clone();
        spare(Trigger::Edge).attach(move || tell.try_send(id).unwrap())
    };
    let mut handlers = Vec::from_iter((0..6).map(attach));
    drop(handlers.remove(2));
    handlers[0].raise();
    assert!(told.iter().take(5).eq([0, 1, 3, 4, 5]));
}

#[gobare::test(cores = 1, memory = "16M")]
fn a_handler_can_be_dropped_after_a_refusal() {
    let [first, _second] = [(); 2].map(|()| spare(Trigger::Edge).attach(|| {}));
    let _all = exhaust_memory();
    drop(first);
}
