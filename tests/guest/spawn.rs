//! Starting, joining and ending goroutines, and `Builder`.

use alloc::{boxed::Box, collections::BTreeSet, string::String, vec::Vec};
use core::{
    hint::black_box,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use gobare::{Builder, chan, current, exit, go, runtime, sync::WaitGroup, yield_now};

use crate::support::{Drops, Flag, go_parked, in_parallel, yield_until};

#[gobare::test(cores = [1, 4])]
fn join_returns_the_result_whichever_side_is_first() {
    let others = runtime::num_goroutine();
    let early = go(|| String::from("early"));
    yield_until(|| runtime::num_goroutine() == others);
    assert_eq!(early.join(), "early");

    let (release, released) = chan::bounded(0);
    let late = go(move || released.recv().unwrap());
    let joiner = go_parked(move || late.join());
    release.send("late").unwrap();
    assert_eq!(joiner.join(), "late");
}

#[gobare::test(cores = [1, 2, 4])]
fn closure_and_result_are_dropped_once_however_the_handle_ends() {
    const ROUNDS: usize = 6_000;
    let (captures, results) = (Drops::default(), Drops::default());
    let others = runtime::num_goroutine();
    for round in 0..ROUNDS {
        let (capture, result) = (captures.token(), results.token());
        let handle = go(move || {
            black_box(&capture);
            result
        });
        match round % 3 {
            0 => drop(handle.join()),
            1 => drop(handle),
            _ => {
                yield_now();
                drop(handle);
            }
        }
    }
    yield_until(|| runtime::num_goroutine() == others);
    assert_eq!((captures.count(), results.count()), (ROUNDS, ROUNDS));
}

#[gobare::test(cores = 2)]
fn large_and_over_aligned_captures_and_results_arrive_whole() {
    #[repr(align(256))]
    struct Aligned([u8; 256]);

    let table: [u32; 5_000] = core::array::from_fn(|index| index as u32);
    let doubled = go(move || table.map(|entry| entry * 2)).join();
    assert!(doubled.into_iter().eq((0..10_000).step_by(2)));

    let aligned = Aligned([7; 256]);
    let returned = go(move || {
        assert_eq!(black_box(&raw const aligned).addr() % 256, 0);
        aligned
    });
    assert_eq!(returned.join().0, [7; 256]);
}

#[gobare::test(cores = [1, 2, 4])]
fn goroutines_spawned_in_bursts_around_the_queue_size_each_run_once() {
    const COUNT: usize = 200_000;
    static RUNS: [AtomicU8; COUNT] = [const { AtomicU8::new(0) }; COUNT];
    static BURST: WaitGroup = WaitGroup::new();

    let mut cells = RUNS.iter().peekable();
    let mut sizes = [255, 256, 257, 1_000].into_iter().cycle();
    while cells.peek().is_some() {
        for cell in cells.by_ref().take(sizes.next().unwrap()) {
            BURST.go(move || {
                cell.fetch_add(1, Relaxed);
            });
        }
        BURST.wait();
    }
    assert_eq!(RUNS.iter().position(|runs| runs.load(Relaxed) != 1), None);
}

#[gobare::test(cores = [1, 4])]
fn ids_are_never_reused() {
    let ids = in_parallel(4, |_| {
        let spawned = (0..1_000).map(|_| go(|| current().id()).join());
        spawned.collect::<Vec<_>>()
    });
    let distinct: BTreeSet<_> = ids.into_iter().flatten().collect();
    assert_eq!(distinct.len(), 4_000);
    assert!(!distinct.contains(&current().id()));
}

#[gobare::test(cores = 2)]
fn a_goroutine_outlives_the_one_that_started_it() {
    let (release, released) = chan::bounded(0);
    let orphan = go(move || go(move || released.recv().unwrap())).join();
    release.send(5).unwrap();
    assert_eq!(orphan.join(), 5);
}

#[gobare::test(cores = 1)]
fn a_name_belongs_to_one_goroutine_only() {
    let own_name = || current().name().map(String::from);
    let named = Builder::new().name("pump");
    let names = named.go(move || (own_name(), go(own_name).join()));
    assert_eq!(names.unwrap().join(), (Some("pump".into()), None));
    // This one is likely to get the descriptor that the named one left.
    assert_eq!(go(own_name).join(), None);
}

#[gobare::test(cores = 1, boot_args = "gobare.poison=1")]
fn a_leaked_name_outlives_its_goroutine() {
    let named = Builder::new().name("pump");
    let name = named.go(|| Box::leak(Box::new(current())).name());
    let name = name.unwrap().join();
    let reuse = black_box(String::from("tank"));
    assert_eq!((name, reuse.as_str()), (Some("pump"), "tank"));
}

#[gobare::test(cores = 2)]
fn builder_refuses_what_it_cannot_give_and_drops_the_closure() {
    let impossible = [
        Builder::new().core(2),
        Builder::new().core(usize::MAX),
        Builder::new().max_stack(usize::MAX),
        Builder::new().min_stack(usize::MAX),
    ];
    let (drops, others) = (Drops::default(), runtime::num_goroutine());
    for (case, builder) in impossible.into_iter().enumerate() {
        let token = drops.token();
        assert!(builder.go(move || drop(token)).is_err(), "case {case}");
        assert_eq!(drops.count(), case + 1);
    }
    assert_eq!(runtime::num_goroutine(), others);
}

/// Leaves every other core in a loop that no interrupt reaches.
fn wedge_the_other_cores() {
    static WEDGED: [Flag; 8] = [const { Flag::new() }; 8];
    let here = runtime::core_id();
    for core in (0..runtime::num_cpu()).filter(|&core| core != here) {
        let wedge = move || {
            runtime::without_interrupts(|| {
                WEDGED[core].raise();
                Flag::new().spin();
            });
        };
        Builder::new().core(core).go(wedge).unwrap();
        yield_until(|| WEDGED[core].is_raised());
    }
}

#[gobare::test(cores = [1, 4])]
fn the_program_ends_with_main_whatever_else_runs() {
    let _here = runtime::lock_os_thread();
    go_parked(|| chan::never::<()>().recv());
    wedge_the_other_cores();
    go(|| Flag::new().spin());
    yield_now();
}

#[gobare::test(cores = [1, 4])]
fn any_goroutine_can_exit_the_program() {
    go(|| exit(0)).join();
    panic!("the program went on after exit");
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "the pump ran dry")]
fn a_panic_ends_the_program_without_waiting_for_masked_cores() {
    let _here = runtime::lock_os_thread();
    wedge_the_other_cores();
    go(|| panic!("the pump ran dry"));
    Flag::new().spin();
}

#[gobare::test(cores = 4)]
#[should_panic(expected = "one whole message from a crowd")]
fn panics_on_every_core_at_once_give_a_readable_report() {
    let arrived = AtomicU8::new(0);
    in_parallel(4, |_| {
        // Masked, so that each waits on a core of its own.
        runtime::without_interrupts(|| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 4 {}
        });
        panic!("one whole message from a crowd");
    });
}
