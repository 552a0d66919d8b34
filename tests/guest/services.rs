//! What drivers and services ask of the runtime: queue length, boot words and entropy.

use alloc::vec::Vec;

use gobare::irq::Trigger;
use gobare::platform::entropy;
use gobare::time::sleep;
use gobare::{JoinHandle, chan, go, runtime};

use crate::interrupts::spare;
use crate::support::{Flag, ms, yield_until};

fn in_handler<T: Send + 'static>(work: fn() -> T) -> T {
    let (sender, receiver) = chan::bounded(1);
    let handler = spare(Trigger::Edge).attach(move || assert!(sender.try_send(work()).is_ok()));
    handler.raise();
    receiver.recv().unwrap()
}

fn has_rndr() -> bool {
    let features: u64;
    // SAFETY: reading an ID register changes nothing.
    unsafe { core::arch::asm!("mrs {}, id_aa64isar0_el1", out(reg) features) };
    features >> 60 != 0
}

#[gobare::test(cores = [1, 2, 4], boot_args = "GOMAXPROCS=1")]
fn the_run_queue_length_leaves_out_run_next() {
    let spawned = runtime::without_interrupts(|| {
        go(|| ());
        let before = runtime::run_queue_len();
        let spawned = [(); 10].map(|()| go(|| ()));
        assert_eq!(runtime::run_queue_len(), before + 10);
        spawned
    });
    spawned.into_iter().for_each(JoinHandle::join);
    while runtime::run_queue_len() != 0 {
        sleep(ms(1));
    }
    runtime::without_interrupts(|| {
        go(|| ());
        assert_eq!(runtime::run_queue_len(), 0);
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn a_core_without_a_p_has_an_empty_run_queue() {
    runtime::blocking(|| assert_eq!(runtime::run_queue_len(), 0));
}

#[gobare::test(cores = 1)]
fn a_handler_sees_the_run_queue_of_the_core_that_it_interrupts() {
    static STOP: Flag = Flag::new();
    let yielders = [(); 4].map(|()| go(|| yield_until(|| STOP.is_raised())));
    // A tick may move them to the global queue, so look until some are on the local one.
    while in_handler(runtime::run_queue_len) == 0 {}
    STOP.raise();
    yielders.into_iter().for_each(JoinHandle::join);
}

#[gobare::test(cores = [1, 2, 4], boot_args = "one=1   two \"a b\"")]
fn boot_words_are_split_at_white_space_and_never_empty() {
    let words = in_handler(|| Vec::from_iter(runtime::boot_words()));
    let expected = ["one=1", "two", "\"a", "b\""];
    assert!(words.windows(4).any(|run| run == expected), "{words:?}");
    assert!(!words.contains(&""));
}

#[gobare::test(cores = [1, 2, 4])]
fn the_core_gives_random_words_exactly_if_it_has_a_generator() {
    let (first, second) = (entropy::cpu_random(), in_handler(entropy::cpu_random));
    assert_eq!([first.is_some(), second.is_some()], [has_rndr(); 2]);
    assert_eq!(first != second, has_rndr());
}

#[gobare::test(cores = [1, 2, 4])]
fn the_counter_advances() {
    let before = entropy::counter();
    sleep(ms(1));
    assert!(in_handler(entropy::counter) > before);
}
