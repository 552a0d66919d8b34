//! Idle stacks are packed, with no effect that a program can see.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{arch::asm, hint::black_box, ptr};

use gobare::{
    Builder, Priority, chan, go,
    irq::Trigger,
    runtime::{self, mem_stats},
    scope,
    sync::WaitGroup,
    testing,
    time::{Instant, sleep},
    yield_now,
};

use crate::interrupts::spare;
use crate::support::{Flag, at_depth, busy_for, ms, stack_pointer, yield_until};

const PAGE: usize = 4096;

/// Runs `meanwhile` while `count` goroutines are parked, each of which then checks its locals.
fn with_parked<T>(count: usize, builder: fn() -> Builder, meanwhile: impl FnOnce() -> T) -> T {
    let (release, gate) = chan::bounded::<()>(0);
    let (gate, started) = (&gate, &WaitGroup::new());
    started.add(count);
    scope(|scope| {
        for id in 0..count {
            let wait = move || {
                let locals = [id, !id];
                black_box(&locals);
                started.done();
                gate.recv().unwrap_err();
                assert_eq!(*black_box(&locals), [id, !id]);
            };
            builder().go_scoped(scope, wait).unwrap();
        }
        started.wait();
        let result = meanwhile();
        drop(release);
        result
    })
}

#[gobare::test(cores = 1, icount)]
fn stacks_are_not_packed_in_their_first_700_ms() {
    if runtime::boot_args().contains("gobare.pack=always") {
        testing::skip("gobare.pack=always packs them at once");
    }
    with_parked(2000, Builder::new, || {
        sleep(ms(700));
        assert!(mem_stats().stack_in_use >= 2000 * PAGE);
    });
}

#[gobare::test(cores = 1, icount)]
fn stacks_are_packed_after_about_a_second() {
    with_parked(2000, Builder::new, || {
        sleep(ms(1300));
        let stats = mem_stats();
        assert!(stats.stack_in_use <= 4 * PAGE, "{stats:?}");
        assert!((1..2000 * 600).contains(&stats.stack_packed), "{stats:?}");
    });
}

#[gobare::test(cores = 1, icount)]
fn a_builder_takes_a_finished_goroutines_stack_unless_it_is_packed() {
    let built = || Builder::new().go(stack_pointer).unwrap().join();
    let first = built();
    assert_eq!(built(), first);
    sleep(ms(1500));
    assert_ne!(built(), first);
}

#[gobare::test(cores = 1)]
fn stacks_are_packed_while_every_core_is_busy() {
    with_parked(200, Builder::new, || {
        while mem_stats().stack_in_use > 10 * PAGE {
            busy_for(ms(20));
        }
    });
}

#[gobare::test(cores = 1, icount)]
fn urgent_goroutines_are_never_packed() {
    with_parked(
        100,
        || Builder::new().priority(Priority::High),
        || {
            sleep(ms(5000));
            assert!(mem_stats().stack_in_use >= 100 * PAGE);
        },
    );
}

#[gobare::test(cores = 1, icount)]
fn packing_does_not_hold_up_a_timer() {
    let (_release, gate) = chan::bounded::<()>(0);
    for _ in 0..5000 {
        let gate = gate.clone();
        go(move || {
            at_depth(20_000, || ());
            gate.recv()
        });
    }
    sleep(ms(300));
    let watcher = Builder::new().priority(Priority::High).go(|| {
        let lateness = |_| {
            let start = Instant::now();
            sleep(ms(1) / 10);
            start.elapsed() - ms(1) / 10
        };
        (0..12_000).map(lateness).max()
    });
    let worst = watcher.unwrap().join().unwrap();
    assert!(worst.as_nanos() < 20_000, "{worst:?}");
    assert!(mem_stats().stack_in_use < 100 * PAGE);
}

#[gobare::test(cores = 1, icount)]
fn a_machine_with_nothing_left_to_pack_stays_asleep() {
    // If the packing timer kept firing, its 79 million interrupts in a year would hang this test.
    with_parked(100, Builder::new, || sleep(ms(1000) * 3600 * 24 * 365));
}

#[gobare::test(cores = [1, 2], memory = "32M", timeout = 240)]
fn runnable_goroutines_are_packed_when_memory_is_short() {
    const COUNT: usize = 10_000;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    assert!(COUNT * PAGE > mem_stats().total);
    let spinners: Vec<_> = (0..COUNT)
        .map(|id| {
            go(move || {
                let local = black_box(id);
                STARTED.fetch_add(1, Relaxed);
                while STARTED.load(Relaxed) < COUNT {
                    yield_now();
                }
                *black_box(&local)
            })
        })
        .collect();
    assert!(
        spinners
            .into_iter()
            .map(|spinner| spinner.join())
            .eq(0..COUNT)
    );
}

#[gobare::test(cores = 1, memory = "32M")]
fn one_sender_reaches_more_packed_receivers_than_fit_unpacked() {
    const COUNT: usize = 10_000;
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let (send, receive) = chan::bounded(0);
    let receivers: Vec<_> = (0..COUNT)
        .map(|_| {
            let receive = receive.clone();
            go(move || {
                WAITING.fetch_add(1, Relaxed);
                receive.recv().unwrap()
            })
        })
        .collect();
    yield_until(|| WAITING.load(Relaxed) == COUNT);
    (0..COUNT).for_each(|number| send.send([number; 4]).unwrap());
    let sum: usize = receivers
        .into_iter()
        .map(|receiver| receiver.join()[3])
        .sum();
    assert_eq!(sum, COUNT * (COUNT - 1) / 2);
}

/// Children on the other cores update their parent's locals, while the parent parks `parks` times.
fn hammer_a_parent(parks: usize) {
    let parent = move || {
        let (total, done) = (AtomicUsize::new(0), Flag::new());
        let mut buffers = [[0usize; 8]; 3];
        let (total, done, started) = (&total, &done, &AtomicUsize::new(0));
        let rounds: Vec<usize> = scope(|scope| {
            let hammers: Vec<_> = (1..runtime::num_cpu())
                .zip(&mut buffers)
                .map(|(core, buffer)| {
                    let hammer = move || {
                        let mut rounds = 0;
                        while !done.is_raised() {
                            total.fetch_add(1, Relaxed);
                            black_box(&mut *buffer)
                                .iter_mut()
                                .for_each(|word| *word += 1);
                            rounds += 1;
                            if rounds == 1 {
                                started.fetch_add(1, Relaxed);
                            }
                        }
                        rounds
                    };
                    Builder::new().core(core).go_scoped(scope, hammer).unwrap()
                })
                .collect();
            yield_until(|| started.load(Relaxed) == hammers.len());
            for _ in 0..parks {
                sleep(ms(1) / 50);
            }
            done.raise();
            hammers.into_iter().map(|hammer| hammer.join()).collect()
        });
        assert_eq!(total.load(Relaxed), rounds.iter().sum::<usize>());
        assert!(
            buffers
                .iter()
                .zip(&rounds)
                .all(|(buffer, &rounds)| rounds > 0 && *buffer == [rounds; 8])
        );
    };
    Builder::new().core(0).go(parent).unwrap().join();
}

#[gobare::test(cores = 2, boot_args = "gobare.pack=always", timeout = 240)]
fn no_update_to_a_borrowed_local_is_lost() {
    hammer_a_parent(3_000);
}

#[gobare::test(cores = 4, boot_args = "gobare.pack=always")]
fn no_update_from_three_borrowers_is_lost() {
    hammer_a_parent(300);
}

#[gobare::test(cores = [1, 2], boot_args = "gobare.pack=always")]
fn an_interrupt_handler_reaches_a_packed_stack() {
    let (tell, told) = chan::bounded(1);
    let (wake, woken) = chan::bounded::<()>(0);
    let owner = Builder::new().core(0).go(move || {
        let count = AtomicUsize::new(0);
        let address = ptr::from_ref(&count).expose_provenance();
        woken.iter().for_each(|()| tell.send(address).unwrap());
        count.into_inner()
    });
    // The owner runs and parks again, which packs it.
    let repack = || {
        wake.send(()).unwrap();
        let address = told.recv().unwrap();
        yield_until(|| !is_mapped(address));
        address
    };
    let address = repack();
    let (report, reports) = chan::bounded(1);
    let handler = spare(Trigger::Edge).attach(move || {
        let was_mapped = is_mapped(address);
        // SAFETY: the owner keeps the counter until after the handler has gone.
        unsafe { &*ptr::with_exposed_provenance::<AtomicUsize>(address) }.fetch_add(1, Relaxed);
        report.try_send(was_mapped).unwrap();
    });
    for _ in 0..200 {
        handler.raise();
        assert_eq!(reports.recv(), Ok(false));
        repack();
    }
    drop((handler, wake));
    assert_eq!(owner.unwrap().join(), 200);
}

/// Asks the MMU, without touching the address.
fn is_mapped(address: usize) -> bool {
    runtime::without_interrupts(|| {
        let result: usize;
        // SAFETY: a translation changes only PAR_EL1.
        unsafe { asm!("at s1e1r, {0}", "isb", "mrs {0}, par_el1", inout(reg) address => result) };
        result & 1 == 0
    })
}
