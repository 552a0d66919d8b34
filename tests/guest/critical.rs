//! The `critical-section` implementation, and masking interrupts on one core.

use alloc::vec;
use core::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use gobare::{chan, go, runtime::without_interrupts, sync::Mutex, time::sleep, yield_now};

use crate::support::{go_parked, in_parallel, interrupts_masked, ms, us};

#[gobare::test(cores = [1, 2, 4])]
fn nested_sections_exclude_every_core_until_the_outermost_ends() {
    const EACH: usize = 50_000;
    let total = AtomicUsize::new(0);
    in_parallel(4, |_| {
        for step in 0..EACH {
            critical_section::with(|_| {
                let read = critical_section::with(|_| {
                    let read = critical_section::with(|_| total.load(Relaxed));
                    assert!(interrupts_masked());
                    // Now and then large enough to need fresh pages.
                    black_box(vec![0_u8; if step % 5_000 == 0 { 100_000 } else { 24 }]);
                    assert!(interrupts_masked());
                    read
                });
                assert!(interrupts_masked());
                total.store(read + 1, Relaxed);
            });
            assert!(!interrupts_masked());
            if step % 1_000 == 0 {
                sleep(us(10));
            }
        }
    });
    assert_eq!(total.into_inner(), 4 * EACH);
}

#[gobare::test(cores = [1, 2])]
fn a_section_may_wake_spawn_and_print_and_stays_masked() {
    let (sender, receiver) = chan::bounded(0);
    let waiter = go_parked(move || receiver.recv());
    let child = critical_section::with(|_| {
        sender.try_send(1).unwrap();
        let child = go(interrupts_masked);
        gobare::println!("from a critical section");
        assert!(interrupts_masked());
        child
    });
    assert_eq!((waiter.join(), child.join()), (Ok(1), false));
}

#[gobare::test(cores = 1)]
fn masking_and_sections_nest_in_either_order() {
    without_interrupts(|| {
        critical_section::with(|_| without_interrupts(|| ()));
        assert!(interrupts_masked());
    });
    critical_section::with(|_| {
        without_interrupts(|| critical_section::with(|_| ()));
        assert!(interrupts_masked());
    });
    assert!(!interrupts_masked());
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "critical section")]
fn sleeping_in_a_section_is_fatal() {
    critical_section::with(|_| sleep(ms(1)));
}

#[gobare::test(cores = 1, icount)]
#[should_panic(expected = "critical section")]
fn yielding_in_a_section_is_fatal() {
    go(|| ());
    critical_section::with(|_| yield_now());
}

#[gobare::test(cores = 2)]
#[should_panic(expected = "critical section")]
fn waiting_for_a_mutex_in_a_section_is_fatal() {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock();
    go(|| critical_section::with(|_| drop(LOCK.lock()))).join();
}

#[gobare::test(cores = 1, icount)]
#[should_panic(expected = "critical section")]
fn waiting_on_a_channel_with_interrupts_masked_is_fatal() {
    let (sender, receiver) = chan::bounded(0);
    go(move || sender.send(()));
    without_interrupts(|| receiver.recv()).unwrap();
}

#[gobare::test(cores = 2)]
#[should_panic(expected = "inside the section")]
fn a_panic_in_a_section_is_reported() {
    critical_section::with(|_| panic!("inside the section"));
}
