//! After a refused allocation, all that exists goes on working.

use alloc::vec::Vec;

use gobare::chan::{self, Select};
use gobare::context::{Context, ContextError};
use gobare::sync::{Mutex, RwLock, WaitGroup};
use gobare::time::{Instant, Ticker, after_func, sleep};
use gobare::{Builder, Priority, scope, select};

use crate::support::{HOUR, exhaust_memory, go_parked, ms};

#[gobare::test(cores = [1, 2], memory = "32M")]
fn a_first_select_waits_and_wakes() {
    let ((tx, rx), never, ticker) = (chan::bounded(0), chan::never::<()>(), Ticker::new(ms(1)));
    let (start, started) = chan::bounded::<()>(0);
    let others = Vec::from_iter((0..100).map(|_| {
        let (rx, never, started) = (rx.clone(), never.clone(), started.clone());
        go_parked(move || {
            let _ = started.recv();
            select! { recv(rx) -> got => got.unwrap(), recv(never) -> _ => unreachable!() }
        })
    }));
    let _memory = exhaust_memory();
    select! { recv(never) -> _ => unreachable!(), default(ms(1)) => {} }
    select! { recv(never) -> _ => unreachable!(), recv(ticker.receiver()) -> _ => {} }
    drop(start);
    sleep(ms(5));
    (0..100).for_each(|message| tx.send(message).unwrap());
    assert_eq!(
        others.into_iter().map(|other| other.join()).sum::<u32>(),
        4_950
    );
}

#[gobare::test(cores = 1, memory = "32M")]
fn a_select_that_was_built_before_is_used_for_the_first_time() {
    let (never, ticks) = (chan::never::<[u8; 100]>(), chan::tick(ms(1)));
    let mut selects = [3, 300].map(|cases| {
        let mut select = Select::new();
        (0..cases).for_each(|_| _ = select.recv(&never));
        select.recv(&ticks);
        select
    });
    let _memory = exhaust_memory();
    for select in selects.iter_mut() {
        (0..3).for_each(|_| _ = select.select().recv(&ticks).unwrap());
    }
}

#[gobare::test(cores = [1, 2], memory = "32M")]
fn contexts_expire_and_are_cancelled() {
    let (root, cancel) = Context::background().with_cancel();
    let mut chain = Vec::from([root.with_timeout(HOUR)]);
    (0..1_000).for_each(|parent| chain.push(chain[parent].0.with_cancel()));
    let due = Instant::now() + ms(300);
    let expiring = Vec::from_iter((0..1_000).map(|_| Context::background().with_deadline(due)));
    let _memory = exhaust_memory();
    for (context, _) in &expiring {
        assert!(context.done().recv().is_err());
        assert_eq!(context.err(), Some(ContextError::DeadlineExceeded));
    }
    cancel.cancel();
    assert_eq!(chain[1_000].0.err(), Some(ContextError::Canceled));
}

#[gobare::test(cores = 1, icount, memory = "32M")]
fn a_thousand_calls_that_fall_due_together_are_all_made() {
    static CALLS: WaitGroup = WaitGroup::new();
    CALLS.add(1_000);
    let calls = Vec::from_iter((0..1_000).map(|_| after_func(HOUR, || CALLS.done())));
    let _memory = exhaust_memory();
    let due = Instant::now() + ms(5);
    calls
        .iter()
        .for_each(|call| _ = call.reset(due - Instant::now()));
    CALLS.wait();
}

#[gobare::test(cores = [1, 2], memory = "32M")]
fn locks_lend_and_a_wait_group_that_was_never_used_counts() {
    let (mutex, lock, group) = (Mutex::new(()), RwLock::new(()), WaitGroup::new());
    let (start, started) = chan::bounded::<()>(0);
    scope(|scope| {
        let held = (mutex.lock(), lock.read());
        let lend = || {
            let _ = started.recv();
            assert!(mutex.try_lock_for(ms(1)).is_none());
            drop(lock.write());
            group.done();
        };
        Builder::new()
            .priority(Priority::High)
            .go_scoped(scope, lend)
            .unwrap();
        let _memory = exhaust_memory();
        group.add(1);
        drop(start);
        sleep(ms(100));
        drop(held);
        group.wait();
    });
}
