//! Futures' timers: with other wakers than `block_on`'s, at priorities, and without memory.

use alloc::{boxed::Box, sync::Arc, task::Wake, vec::Vec};
use core::future::poll_fn;
use core::mem::ManuallyDrop;
use core::pin::{Pin, pin};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use embedded_hal_async::delay::DelayNs as _;
use gobare::future::block_on;
use gobare::time::{Delay, Duration, Instant, sleep};
use gobare::{Builder, Priority, chan, runtime};

use crate::ecosystem::{race, timed};
use crate::support::*;

/// A combinator's waker: it notes that it has been woken, and wakes its parent's.
struct Child {
    woken: Arc<AtomicBool>,
    parent: Waker,
}

impl Wake for Child {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.parent.wake_by_ref();
    }
}

/// Polls `future` with a waker that lives on the stack, and becomes an owned one when cloned.
#[inline(never)]
fn poll_with_lent_waker(future: Pin<&mut dyn Future<Output = ()>>, lent: Child) -> Poll<()> {
    fn owned(lent: *const ()) -> Arc<Child> {
        // SAFETY: only the waker below has this table, and it is gone before its `Child` is.
        let Child { woken, parent } = unsafe { &*lent.cast() };
        let (woken, parent) = (woken.clone(), parent.clone());
        Arc::new(Child { woken, parent })
    }
    static LENT: RawWakerVTable = RawWakerVTable::new(
        |lent| RawWaker::from(owned(lent)),
        |lent| owned(lent).wake(),
        |lent| owned(lent).wake(),
        |_| {},
    );
    // SAFETY: the table's functions only read `lent`, which outlives the waker.
    let waker = ManuallyDrop::new(unsafe { Waker::new((&raw const lent).cast(), &LENT) });
    future.poll(&mut Context::from_waker(&waker))
}

/// Runs all the futures, and polls each only when its own waker has been woken.
async fn join_all(futures: impl IntoIterator<Item = impl Future<Output = ()>>) {
    let child = |future| (Box::pin(future), Arc::new(AtomicBool::new(true)));
    let mut children = Vec::from_iter(futures.into_iter().map(child));
    poll_fn(|context| {
        children.retain_mut(|(future, woken)| {
            !woken.swap(false, SeqCst) || {
                let (woken, parent) = (woken.clone(), context.waker().clone());
                poll_with_lent_waker(future.as_mut(), Child { woken, parent }).is_pending()
            }
        });
        match children.is_empty() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    })
    .await;
}

async fn delay(duration: Duration) {
    Delay.delay_us(duration.as_micros() as u32).await;
}

#[gobare::test(cores = 1, icount)]
fn delays_whose_wakers_share_an_address_all_end() {
    let took = timed(|| block_on(join_all([ms(10), ms(20)].map(delay))));
    assert!((ms(20)..ms(21)).contains(&took), "{took:?}");
}

#[cfg(feature = "embassy-time")]
#[gobare::test(cores = 1, icount)]
fn embassy_timers_whose_wakers_share_an_address_all_end() {
    let took = timed(|| block_on(join_all([10, 20].map(embassy_time::Timer::after_millis))));
    assert!((ms(19)..ms(21)).contains(&took), "{took:?}");
}

#[gobare::test(cores = 1)]
fn block_on_needs_no_goroutine_for_its_own_delays() {
    block_on(delay(ms(1)));
    assert_eq!(runtime::num_goroutine(), 1);
}

#[gobare::test(cores = [1, 2])]
fn a_delay_that_another_goroutine_polls_wakes_a_parked_block_on() {
    let (give, take) = chan::bounded::<Waker>(1);
    let mut give = Some(give);
    let waiter = go_parked(move || {
        block_on(poll_fn(|context| match give.take() {
            Some(give) => {
                give.send(context.waker().clone()).unwrap();
                Poll::Pending
            }
            None => Poll::Ready(()),
        }));
    });
    let (waker, mut delay) = (take.recv().unwrap(), pin!(delay(ms(500))));
    if delay
        .as_mut()
        .poll(&mut Context::from_waker(&waker))
        .is_ready()
    {
        waker.wake();
    }
    waiter.join();
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "all goroutines are asleep")]
fn a_dropped_delay_of_a_combinator_hides_no_deadlock() {
    block_on(race(join_all([delay(HOUR)]), delay(ms(1))));
    block_on(core::future::pending::<()>());
}

#[gobare::test(cores = 1, icount)]
fn a_crowd_of_slow_wakers_delays_neither_an_urgent_goroutine_nor_its_futures() {
    struct Slow;
    impl Wake for Slow {
        fn wake(self: Arc<Self>) {
            busy_for(us(10));
        }
    }
    let (waker, due) = (Waker::from(Arc::new(Slow)), Instant::now() + ms(20));
    let mut crowd =
        Vec::from_iter((0..500).map(|_| Box::pin(async { delay(due - Instant::now()).await })));
    for future in &mut crowd {
        assert!(
            future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
    }
    let waits: [fn(Duration); 3] = [
        sleep,
        |duration| block_on(delay(duration)),
        |duration| block_on(join_all([delay(duration)])),
    ];
    let urgent = waits.map(|wait| {
        let late = move || {
            let own_due = due + us(100);
            wait(own_due - Instant::now());
            Instant::now().saturating_duration_since(own_due)
        };
        Builder::new().priority(Priority::High).go(late).unwrap()
    });
    let late = urgent.map(|urgent| urgent.join());
    assert!(late.iter().all(|&late| late < us(50)), "{late:?}");
}

#[gobare::test(cores = [1, 2, 4])]
fn delays_are_set_and_cancelled_at_every_priority_at_once() {
    let priorities = [Priority::Normal, Priority::High, Priority::Highest];
    let workers = Vec::from_iter((0..9).map(|id| {
        let work = move || {
            let mut rng = Rng::new(id as u64);
            for _ in rounds(200) {
                let times = [(); 4].map(|()| us(10) + rng.duration_below(us(300)));
                let racing = |time| race(delay(time), delay(HOUR));
                let took = timed(|| block_on(join_all(times.map(racing))));
                assert!(times.iter().all(|&time| took + us(1) >= time));
            }
        };
        Builder::new()
            .priority(priorities[id % 3])
            .go(work)
            .unwrap()
    }));
    workers.into_iter().for_each(|worker| worker.join());
}

#[gobare::test(cores = 1, icount, memory = "16M")]
fn a_first_block_on_sleeps_through_its_delay_after_a_refusal() {
    let _all = exhaust_memory();
    let mut polls = 0;
    let mut future = pin!(delay(ms(5)));
    let took = timed(|| {
        block_on(poll_fn(|context| {
            polls += 1;
            future.as_mut().poll(context)
        }));
    });
    assert!((ms(5)..ms(6)).contains(&took) && polls == 2, "{took:?}");
}

#[gobare::test(cores = [1, 2], memory = "16M")]
fn another_executors_delay_ends_after_a_refusal() {
    struct Signal(chan::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            let _ = self.0.try_send(());
        }
    }
    let (signal, signals) = chan::bounded(1);
    let waker = Waker::from(Arc::new(Signal(signal)));
    let run = || {
        let mut future = pin!(delay(ms(5)));
        while future
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
        {
            signals.recv().unwrap();
        }
    };
    // First without the goroutine that calls such wakers, and then with it.
    for _ in 0..2 {
        let all = exhaust_memory();
        assert!(timed(run) >= ms(5));
        drop(all);
        run();
    }
}
