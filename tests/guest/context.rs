//! Context trees.

use alloc::{string::ToString, vec::Vec};

use gobare::{
    Builder,
    chan::TryRecvError,
    context::{Context, ContextError::*},
    current, runtime,
    time::{Duration, Instant, sleep},
};

use crate::support::{Drops, HOUR, compute, go_parked, in_parallel, ms, us};

fn is_done(context: &Context) -> bool {
    context.done().try_recv() == Err(TryRecvError::Disconnected)
}

#[gobare::test(cores = [1, 2, 4])]
fn ending_goes_down_the_tree_and_never_up_or_sideways() {
    let (root, _cancel) = Context::background().with_cancel();
    let (parent, cancel) = root.with_cancel();
    let (sibling, _cancel) = root.with_cancel();
    let (child, _cancel) = parent.with_value(1u8).with_timeout(HOUR);
    let spared = child.without_cancel();
    let done = child.done().clone();
    let waiter = go_parked(move || done.recv());
    cancel.cancel();
    assert!(waiter.join().is_err());
    let (late, _cancel) = child.with_cancel();
    for context in [parent, child, late] {
        assert!(is_done(&context) && context.err() == Some(Canceled));
    }
    assert_eq!((spared.value(), spared.deadline()), (Some(&1u8), None));
    for context in [root, sibling, spared] {
        assert!(!is_done(&context) && context.err().is_none() && context.cause().is_none());
    }
}

#[gobare::test(cores = 1)]
fn the_first_ending_stands_and_the_last_cancel_to_be_dropped_is_one() {
    let (parent, cancel_parent) = Context::background().with_cancel();
    let (first, cancel) = parent.with_cancel();
    let (second, _cancel) = parent.with_cancel();
    drop(cancel.clone());
    assert_eq!(first.err(), None);
    drop(cancel);
    cancel_parent.cancel_with("link down");
    cancel_parent.cancel_with("too late");
    let cause = |context: &Context| context.cause().unwrap().to_string();
    assert_eq!(cause(&first), "context canceled");
    assert_eq!(
        [&parent, &second, &second.with_cancel().0].map(cause),
        ["link down"; 3]
    );
}

#[gobare::test(cores = 1, icount)]
fn the_earliest_deadline_on_the_way_to_the_root_counts() {
    let start = Instant::now();
    let (parent, _cancel) = Context::background().with_deadline(start + ms(5));
    let (later, _cancel) = parent.with_timeout(Duration::MAX);
    let (sooner, _cancel) = later.with_deadline(start + ms(2));
    let (past, _cancel) = parent.with_deadline(start);
    assert_eq!((past.err(), parent.err()), (Some(DeadlineExceeded), None));
    for (context, after) in [(sooner, ms(2)), (later, ms(5))] {
        assert_eq!(
            (context.deadline(), context.err()),
            (Some(start + after), None)
        );
        assert!(context.done().recv().is_err());
        assert!((after..after + us(20)).contains(&start.elapsed()));
        assert_eq!(context.err(), Some(DeadlineExceeded));
    }
}

#[gobare::test(cores = 1)]
fn the_nearest_value_of_a_type_is_found_and_each_is_dropped_once() {
    let drops = Drops::default();
    let outer = Context::background()
        .with_value(1u32)
        .with_value(drops.token());
    let inner = outer.with_value("text").with_value(2u32);
    assert_eq!((outer.value(), inner.value()), (Some(&1u32), Some(&2u32)));
    assert_eq!(
        (outer.value::<&str>(), inner.value()),
        (None, Some(&"text"))
    );
    drop(outer);
    assert_eq!(drops.count(), 0);
    drop(inner);
    assert_eq!(drops.count(), 1);
}

#[gobare::test(cores = [2, 4])]
fn the_error_and_the_closing_of_done_are_seen_together() {
    let made = (0..10_000).map(|_| Context::background().with_cancel());
    let (contexts, cancels): (Vec<_>, Vec<_>) = made.unzip();
    let watcher = Builder::new().core(1).go(move || {
        let mut signs: [fn(&Context) -> bool; 2] = [is_done, |context| context.err().is_some()];
        for context in &contexts {
            while !signs[0](context) {}
            assert!(signs[1](context));
            signs.reverse();
        }
    });
    let canceller = Builder::new().core(0).go(move || {
        for cancel in cancels {
            compute(500);
            cancel.cancel();
        }
    });
    canceller.unwrap().join();
    watcher.unwrap().join();
}

#[gobare::test(cores = [1, 2, 4], boot_args = "gobare.slice_us=500")]
fn every_cancel_returns_with_the_whole_subtree_ended_whoever_else_is_at_it() {
    for _ in 0..50 {
        let mut chain = Vec::from([Context::background().with_cancel()]);
        for parent in 0..100 {
            chain.push(chain[parent].0.with_timeout(HOUR - ms(parent as u64)));
        }
        in_parallel(4, |id| {
            let (newcomer, _cancel) = chain[100].0.with_cancel();
            chain[id / 2].1.cancel();
            assert!(is_done(&newcomer) && chain[1..].iter().all(|(context, _)| is_done(context)));
        });
    }
}

#[gobare::test(cores = 1)]
fn a_deep_chain_takes_no_stack_and_leaves_nothing_behind() {
    let (root, _cancel) = Context::background().with_cancel();
    let round = |cancel_the_top: bool| {
        let (mut context, top) = root.with_cancel();
        let mut cancels = Vec::new();
        for depth in 0..10_000 {
            let (child, cancel) = context
                .with_value(depth)
                .with_timeout(HOUR - us(depth * 1_000));
            cancels.push(cancel);
            context = child;
        }
        if cancel_the_top {
            top.cancel();
            assert_eq!(context.err(), Some(Canceled));
        }
        while cancels.pop().is_some() {}
        drop((context, top, cancels));
        assert!(current().stack_size() <= 16 * 1024);
        runtime::mem_stats().heap_in_use
    };
    assert_eq!(round(true), round(false));
}

#[gobare::test(cores = 1, icount)]
fn children_that_have_ended_leave_a_parent_that_lives_on() {
    let (parent, _cancel) = Context::background().with_cancel();
    let round = || {
        for _ in 0..500 {
            let (_, cancel) = parent.with_timeout(HOUR);
            cancel.cancel();
            let (context, _cancel) = parent.with_timeout(us(20));
            assert!(context.done().recv().is_err());
        }
        sleep(ms(1));
        runtime::mem_stats().heap_in_use
    };
    assert_eq!(round(), round());
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn a_cancelled_deadline_hides_no_deadlock() {
    let (parent, cancel) = Context::background().with_cancel();
    let _child = parent.with_timeout(HOUR);
    cancel.cancel();
    let _ = Context::background().done().recv();
}

#[gobare::test(cores = 1, icount)]
fn a_child_of_a_cancelled_context_ends_as_that_did_whatever_its_deadline() {
    let (parent, cancel) = Context::background().with_timeout(ms(1));
    cancel.cancel_with("link down");
    sleep(ms(2));
    for (child, _cancel) in [parent.with_cancel(), parent.with_timeout(ms(0))] {
        assert_eq!(child.err(), Some(Canceled));
        assert_eq!(child.cause().unwrap().to_string(), "link down");
    }
}
