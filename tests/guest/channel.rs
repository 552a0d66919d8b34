//! Channels, one operation at a time. `select` has its own module.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use gobare::{
    chan::{
        self, Receiver, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender,
        TryRecvError, TrySendError,
    },
    go,
    time::{Duration, Instant, sleep},
};

use crate::support::{Drops, HOUR, Rng, compute, go_parked, in_parallel, ms, us};

/// A rendezvous, a small buffer and an unbounded one.
fn each_kind<T>() -> [(Sender<T>, Receiver<T>); 3] {
    [chan::bounded(0), chan::bounded(3), chan::unbounded()]
}

#[gobare::test(cores = [1, 4])]
fn every_capacity_blocks_at_its_ends_and_keeps_order() {
    for capacity in 0..200 {
        let (sender, receiver) = chan::bounded(capacity);
        assert_eq!(sender.capacity(), Some(capacity));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));

        let early = receiver.clone();
        let early = go_parked(move || early.recv());
        sender.send(usize::MAX).unwrap();
        assert_eq!(early.join(), Ok(usize::MAX));

        for number in 0..capacity {
            assert_eq!(sender.len(), number);
            sender.try_send(number).unwrap();
        }
        assert_eq!(sender.try_send(7), Err(TrySendError::Full(7)));
        let late = go_parked(move || sender.send(capacity));
        assert_eq!(receiver.len(), capacity);
        assert!(receiver.iter().eq(0..=capacity));
        assert_eq!(late.join(), Ok(()));
    }
}

#[gobare::test(cores = 1)]
fn an_unbounded_channel_keeps_order_as_it_grows() {
    let (sender, receiver) = chan::unbounded();
    assert_eq!(receiver.capacity(), None);
    let (mut sent, mut received) = (0..100_000, 0..);
    let mut rng = Rng::new(1);
    while !sent.is_empty() {
        for number in sent.by_ref().take(rng.below(300)) {
            sender.try_send(number).unwrap();
        }
        for number in receiver.try_iter().take(rng.below(200)) {
            assert_eq!(Some(number), received.next());
        }
        assert_eq!(receiver.len(), sent.start - received.start);
    }
    drop(sender);
    assert!(receiver.into_iter().eq(received.start..100_000));
}

#[gobare::test(cores = [1, 4])]
fn waiters_are_served_in_the_order_they_came() {
    let (sender, receiver) = chan::bounded(0);
    let receivers: Vec<_> = (0..10)
        .map(|_| receiver.clone())
        .map(|receiver| go_parked(move || receiver.recv().unwrap()))
        .collect();
    (0..10).for_each(|number| sender.send(number).unwrap());
    assert!(receivers.into_iter().map(|g| g.join()).eq(0..10));

    for number in 0..10 {
        let sender = sender.clone();
        go_parked(move || sender.send(number).unwrap());
    }
    assert!(receiver.iter().take(10).eq(0..10));
}

#[gobare::test(cores = 1)]
fn a_closed_channel_drains_and_refuses_more() {
    let (sender, receiver) = chan::bounded(4);
    let other = sender.clone();
    (0..3).for_each(|number| sender.send(number).unwrap());
    sender.close();
    assert_eq!(other.send(8), Err(SendError(8)));
    assert_eq!(other.try_send(9), Err(TrySendError::Disconnected(9)));
    assert!(receiver.iter().eq(0..3));
    assert_eq!(receiver.recv(), Err(RecvError));
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    assert_eq!(
        receiver.recv_timeout(HOUR),
        Err(RecvTimeoutError::Disconnected)
    );
}

#[gobare::test(cores = [1, 4])]
fn dropping_the_last_sender_wakes_every_receiver() {
    for (sender, receiver) in each_kind::<()>() {
        let spare = sender.clone();
        drop(sender);
        // More than the runtime wakes in one batch.
        let waiters: Vec<_> = (0..150)
            .map(|_| receiver.clone())
            .map(|receiver| go_parked(move || receiver.recv()))
            .collect();
        drop(spare);
        assert!(waiters.into_iter().all(|g| g.join() == Err(RecvError)));
    }
}

#[gobare::test(cores = [1, 4])]
fn disconnecting_hands_each_waiting_sender_its_value_back() {
    for by_closing in [false, true] {
        let (sender, receiver) = chan::bounded(0);
        let waiters: Vec<_> = (0..20)
            .map(|number| (sender.clone(), Box::new(number)))
            .map(|(sender, value)| go_parked(move || sender.send(value)))
            .collect();
        if by_closing {
            sender.close();
        } else {
            drop(receiver);
        }
        let returned = waiters.into_iter().map(|g| *g.join().unwrap_err().0);
        assert!(returned.eq(0..20));
    }
}

#[gobare::test(cores = 1)]
fn unreceived_values_are_dropped_once() {
    for (sender, receiver) in [chan::bounded(5), chan::unbounded()] {
        let drops = Drops::default();
        // Leaves the contents wrapped round the end of a ring.
        (0..4).for_each(|_| sender.send(drops.token()).unwrap());
        receiver.iter().take(3).for_each(drop);
        (0..4).for_each(|_| sender.send(drops.token()).unwrap());
        assert_eq!(drops.count(), 3);
        drop((sender, receiver));
        assert_eq!(drops.count(), 8);
    }
}

#[gobare::test(cores = 1)]
fn a_request_that_nobody_will_read_releases_its_caller() {
    let (requests, inbox) = chan::bounded(1);
    let (reply, replied) = chan::bounded::<()>(0);
    requests.send(reply).unwrap();
    drop(inbox);
    assert_eq!(replied.recv(), Err(RecvError));
}

#[gobare::test(cores = 1)]
fn an_unreceived_value_may_park_as_it_is_dropped() {
    struct Sleepy(Sender<()>);
    impl Drop for Sleepy {
        fn drop(&mut self) {
            sleep(ms(1));
            self.0.send(()).unwrap();
        }
    }
    let (report, reports) = chan::unbounded();
    let (sender, receiver) = chan::bounded(2);
    assert!(sender.send(Sleepy(report.clone())).is_ok());
    assert!(sender.send(Sleepy(report)).is_ok());
    drop((receiver, sender));
    assert_eq!(reports.iter().count(), 2);
}

#[gobare::test(cores = 2)]
fn values_of_any_size_and_alignment_arrive_whole() {
    fn carry<T: PartialEq + Send + 'static>(make: fn(u8) -> T) {
        for (sender, receiver) in each_kind() {
            go(move || assert!((0..50).all(|seed| sender.send(make(seed)).is_ok())));
            assert!(receiver.iter().eq((0..50).map(make)));
        }
    }
    #[derive(PartialEq)]
    #[repr(align(128))]
    struct Aligned(u8);

    carry(|_| ());
    carry(|seed| [seed; 3]);
    carry(|seed| [seed; 10_000]);
    carry(Aligned);
}

#[gobare::test(cores = 1)]
fn zero_sized_values_still_count_against_the_capacity() {
    let (sender, receiver) = chan::bounded(2);
    let sent = (0..5).filter(|_| sender.try_send(()).is_ok()).count();
    assert_eq!((sent, receiver.try_iter().count()), (2, 2));
}

#[gobare::test(cores = [1, 2, 4])]
fn many_senders_and_receivers_lose_and_reorder_nothing() {
    const EACH: usize = 5_000;
    for (sender, receiver) in each_kind() {
        for producer in 0..4 {
            let sender = sender.clone();
            go(move || (0..EACH).for_each(|number| sender.send((producer, number)).unwrap()));
        }
        drop(sender);
        let seen: Vec<_> = (0..4 * EACH).map(|_| AtomicU8::new(0)).collect();
        in_parallel(4, |_| {
            let mut latest = [None; 4];
            for (producer, number) in &receiver {
                assert!(latest[producer].replace(number) < Some(number));
                seen[producer * EACH + number].fetch_add(1, Relaxed);
            }
        });
        assert!(seen.iter().all(|times| times.load(Relaxed) == 1));
    }
}

#[gobare::test(cores = [1, 4])]
fn a_pool_of_workers_passes_on_every_item() {
    const ITEMS: u64 = 271_828;
    let (submit, jobs) = chan::bounded(69);
    let (finish, finished) = chan::bounded(69);
    for _ in 0..23 {
        let (jobs, finish) = (jobs.clone(), finish.clone());
        go(move || jobs.iter().for_each(|item| finish.send(item).unwrap()));
    }
    drop(finish);
    go(move || (0..ITEMS).for_each(|item| submit.send(item).unwrap()));
    let totals = finished.iter().fold((0, 0), |(n, sum), x| (n + 1, sum + x));
    assert_eq!(totals, (ITEMS, (0..ITEMS).sum()));
}

#[gobare::test(cores = [1, 4])]
fn a_value_crosses_a_chain_of_ten_thousand_goroutines() {
    let (first, mut last) = chan::bounded(0);
    for _ in 0..10_000 {
        let (output, next) = chan::bounded(0);
        let input = core::mem::replace(&mut last, next);
        go(move || output.send(input.recv().unwrap() + 1).unwrap());
    }
    first.send(0).unwrap();
    assert_eq!(last.recv(), Ok(10_000));
}

#[gobare::test(cores = [2, 4])]
fn a_channel_going_from_full_to_closed_never_looks_empty() {
    let mut rng = Rng::new(2);
    for _ in 0..5_000 {
        let (sender, receiver) = chan::bounded(1);
        sender.send(()).unwrap();
        let racer = receiver.clone();
        let racer = go(move || racer.try_recv());
        compute(rng.below(5_000));
        sender.close();
        let mut outcomes = [receiver.try_recv(), racer.join()];
        outcomes.sort_by_key(Result::is_err);
        assert_eq!(outcomes, [Ok(()), Err(TryRecvError::Disconnected)]);
    }
}

#[gobare::test(cores = 1, icount)]
fn time_outs_end_on_time_and_leave_no_trace() {
    let (sender, receiver) = chan::bounded(0);
    let timed_out = Err(SendTimeoutError::Timeout(1));
    let start = Instant::now();
    assert_eq!(sender.send_timeout(1, ms(5)), timed_out);
    assert_eq!(sender.send_deadline(1, start + ms(10)), timed_out);
    assert_eq!(sender.send_timeout(1, Duration::ZERO), timed_out);
    let timed_out = Err(RecvTimeoutError::Timeout);
    assert_eq!(receiver.recv_timeout(ms(5)), timed_out);
    assert_eq!(receiver.recv_deadline(start + ms(20)), timed_out);
    assert_eq!(receiver.recv_deadline(start), timed_out);
    assert_eq!(chan::never().recv_timeout(ms(5)), timed_out);
    assert!((ms(25)..ms(25) + us(100)).contains(&start.elapsed()));
    assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));

    // A time-out that was not needed must not cut a later wait short.
    go(move || sender.send(3));
    assert_eq!(receiver.recv_timeout(ms(1)), Ok(3));
    let start = Instant::now();
    sleep(ms(5));
    assert!(start.elapsed() >= ms(5));
}

#[gobare::test(cores = 1)]
fn the_longest_time_out_waits_for_the_value() {
    let (sender, receiver) = chan::bounded(0);
    let waiter = go_parked(move || receiver.recv_timeout(Duration::MAX));
    sender.send(1).unwrap();
    assert_eq!(waiter.join(), Ok(1));
}

#[gobare::test(cores = [1, 2, 4])]
fn a_value_racing_two_time_outs_is_delivered_or_returned_never_both() {
    let (sender, receiver) = chan::bounded(0);
    let sent = go(move || {
        let mut rng = Rng::new(7);
        let (mut number, mut delivered) = (0, Vec::new());
        // On a slow host nearly every attempt times out.
        while number < 3_000 || delivered.is_empty() {
            sleep(rng.duration_below(us(60)));
            let timeout = rng.duration_below(us(60));
            delivered.extend(sender.send_timeout(number, timeout).ok().map(|()| number));
            number += 1;
        }
        delivered
    });
    let (mut rng, mut received) = (Rng::new(8), Vec::new());
    loop {
        match receiver.recv_timeout(rng.duration_below(us(60))) {
            Ok(number) => received.push(number),
            Err(RecvTimeoutError::Timeout) => sleep(rng.duration_below(us(60))),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }

    assert_eq!(received, sent.join());
}
