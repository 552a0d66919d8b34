//! `select!`.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use gobare::{
    chan::{self, Receiver, RecvError, SendError, Sender, TryRecvError, TrySendError},
    go, runtime, select,
    time::{Instant, sleep},
};

use crate::support::{Drops, HOUR, Rng, compute, go_parked, in_parallel, ms, us};

fn channels<T, const N: usize>(capacity: usize) -> ([Sender<T>; N], [Receiver<T>; N]) {
    let pairs = [(); N].map(|()| chan::bounded(capacity));
    let senders = pairs.each_ref().map(|(sender, _)| sender.clone());
    (senders, pairs.map(|(_, receiver)| receiver))
}

#[gobare::test(cores = 1)]
fn default_is_taken_exactly_when_no_case_is_ready() {
    let (sender, receiver) = chan::bounded(1);
    let receive = || select! { recv(receiver) -> got => Some(got), default => None };
    let send = |value| select! { send(sender, value) -> sent => Some(sent), default => None };
    assert_eq!(receive(), None);
    assert_eq!((send(1), send(2)), (Some(Ok(())), None));
    assert_eq!((receive(), receive()), (Some(Ok(1)), None));
    sender.close();
    assert_eq!(receive(), Some(Err(RecvError)));
    assert_eq!(send(3), Some(Err(SendError(3))));
}

#[gobare::test(cores = [1, 4])]
fn a_parked_select_wakes_for_a_value_room_or_a_disconnection() {
    for expected in ["value", "room", "no senders", "no receivers"] {
        let ((feed, input), (output, drain)) = (chan::bounded(0), chan::bounded(0));
        let selector = go_parked(move || {
            select! {
                recv(chan::never::<()>()) -> _ => "never",
                recv(input) -> got => got.map_or("no senders", |()| "value"),
                send(output, ()) -> sent => sent.map_or("no receivers", |()| "room"),
            }
        });
        match expected {
            "value" => feed.try_send(()).unwrap(),
            "room" => drain.try_recv().unwrap(),
            "no senders" => drop(feed),
            _ => drop(drain),
        }
        assert_eq!(selector.join(), expected);
    }
}

#[gobare::test(cores = 1, icount)]
fn a_time_out_is_taken_on_time_and_only_if_nothing_comes() {
    let (sender, receiver) = chan::bounded(0);
    let receive = |timeout| select! { recv(receiver) -> got => got.ok(), default(timeout) => None };
    let start = Instant::now();
    assert_eq!(receive(ms(5)), None);
    assert_eq!(sender.try_send(1), Err(TrySendError::Full(1)));
    go(move || {
        sleep(ms(5));
        sender.send(2)
    });
    assert_eq!(receive(HOUR), Some(2));
    assert!((ms(10)..ms(10) + us(100)).contains(&start.elapsed()));
}

#[gobare::test(cores = 1)]
fn a_select_does_not_pair_with_itself() {
    let (sender, receiver) = chan::bounded(0);
    select! {
        send(sender, ()) -> _ => panic!("sent to itself"),
        recv(receiver) -> _ => panic!("received from itself"),
        default(ms(5)) => {}
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn two_selects_on_both_ends_of_one_channel_pair_with_each_other() {
    let (sender, receiver) = chan::bounded(0);
    let sends = in_parallel(2, |id| {
        let sent = (0..5_000).filter(|_| {
            select! {
                send(sender, id) -> sent => sent.is_ok(),
                recv(receiver) -> from => {
                    assert_eq!(from, Ok(1 - id));
                    false
                }
            }
        });
        sent.count()
    });
    assert_eq!(sends[0] + sends[1], 5_000);
}

#[gobare::test(cores = 1)]
fn ready_cases_win_equally_wherever_the_idle_ones_stand() {
    for (first, second) in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)] {
        let (senders, [a, b, c, d]) = channels::<(), 4>(0);
        senders[first].close();
        senders[second].close();
        let mut wins = [0; 4];
        for _ in 0..10_000 {
            let winner = select! {
                recv(a) -> _ => 0,
                recv(b) -> _ => 1,
                recv(c) -> _ => 2,
                recv(d) -> _ => 3,
            };
            wins[winner] += 1;
        }
        assert_eq!(wins[first] + wins[second], 10_000);
        assert!((4_500..=5_500).contains(&wins[first]), "{wins:?}");
    }
}

#[gobare::test(cores = 1)]
fn two_sends_on_one_channel_win_equally() {
    let (sender, receiver) = chan::bounded(1_000);
    for _ in 0..1_000 {
        select! {
            send(sender, 0) -> sent => sent.unwrap(),
            send(sender, 1) -> sent => sent.unwrap(),
        }
    }
    assert!((350..=650).contains(&receiver.try_iter().sum::<i32>()));
}

#[gobare::test(cores = [1, 2, 4])]
fn one_send_of_four_commits() {
    const VALUES: usize = 100_000;
    let ([a, b, c, d], receivers) = channels::<usize, 4>(0);
    go(move || {
        for value in 0..VALUES {
            select! {
                send(a, value) -> sent => sent.unwrap(),
                send(b, value) -> sent => sent.unwrap(),
                send(c, value) -> sent => sent.unwrap(),
                send(d, value) -> sent => sent.unwrap(),
            }
        }
    });
    let seen: Vec<_> = (0..VALUES).map(|_| AtomicU8::new(0)).collect();
    in_parallel(4, |id| {
        for value in &receivers[id] {
            seen[value].fetch_add(1, Relaxed);
        }
    });
    assert!(seen.iter().all(|times| times.load(Relaxed) == 1));
}

#[gobare::test(cores = 1)]
fn every_send_value_is_made_once_and_the_losers_are_dropped() {
    let ([open, full], [opened, _full]) = channels(1);
    let drops = Drops::default();
    full.send(drops.token()).unwrap();
    select! {
        send(full, drops.token()) -> _ => panic!("the channel is full"),
        send(open, drops.token()) -> sent => assert!(sent.is_ok() && drops.count() == 2),
        send(full, drops.token()) -> _ => panic!("the channel is full"),
    }
    assert_eq!((drops.count(), opened.len()), (2, 1));
}

#[gobare::test(cores = 1)]
fn an_ignored_message_lives_to_the_end_of_its_arm() {
    let drops = Drops::default();
    let (sender, receiver) = chan::bounded(1);
    sender.send(drops.token()).unwrap();
    select! { recv(receiver) -> _ => assert_eq!(drops.count(), 0) }
    assert_eq!(drops.count(), 1);
}

#[gobare::test(cores = [1, 4])]
fn a_losing_case_leaves_the_waiters_around_it_wakeable() {
    // The select has two entries in the wait queue: at its head, in its middle or at its tail.
    for place in 0..3 {
        let ([shared, private], [queue, exit]) = channels::<u32, 2>(0);
        let waiter = || {
            let queue = queue.clone();
            go_parked(move || queue.recv().unwrap())
        };
        let mut waiters: Vec<_> = (0..place).map(|_| waiter()).collect();
        let twice = queue.clone();
        let selector = go_parked(move || {
            select! {
                recv(twice) -> _ => false,
                recv(twice) -> _ => false,
                recv(exit) -> _ => true,
            }
        });
        waiters.extend((place..2).map(|_| waiter()));
        private.send(0).unwrap();
        assert!(selector.join());
        waiters.push(waiter());
        (0..3).for_each(|value| shared.try_send(value).unwrap());
        assert!(waiters.into_iter().map(|waiter| waiter.join()).eq(0..3));
        assert_eq!(shared.try_send(3), Err(TrySendError::Full(3)));
    }
}

#[gobare::test(cores = [2, 4])]
fn default_is_not_taken_as_readiness_moves_between_channels() {
    let mut rng = Rng::new(1);
    for round in 0..10_000 {
        let ([first, second], [a, b]) = channels::<(), 2>(1);
        first.send(()).unwrap();
        let taker = a.clone();
        let selector = go(move || {
            select! {
                recv(a) -> _ => true,
                recv(b) -> _ => true,
                default => false,
            }
        });
        // Pushes the selector out of run-next, so that another core is woken for it at once.
        go(|| ());
        compute(rng.below(10_000));
        match round % 2 {
            0 => drop(second.send(())),
            _ => second.close(),
        }
        assert_ne!(taker.try_recv(), Err(TryRecvError::Disconnected));
        assert!(selector.join(), "round {round}");
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn selects_in_opposite_orders_and_plain_operations_all_finish() {
    const EACH: u64 = 5_000;
    let pairs = [0, 0, 2, 3].map(chan::bounded::<u64>);
    let [(a, _), (b, _), (c, _), (d, _)] = &pairs;
    let [(_, w), (_, x), (_, y), (_, z)] = &pairs;
    let sums = in_parallel(6, |id| match id {
        // A plain sender and two selecting ones feed selecting receivers.
        0 => {
            (0..EACH).for_each(|value| pairs[value as usize % 4].0.send(value).unwrap());
            0
        }
        1 | 2 => {
            let [a, b, c, d] = if id == 1 { [a, b, c, d] } else { [d, c, b, a] };
            for value in 0..EACH {
                select! {
                    send(a, value) -> sent => sent.unwrap(),
                    send(b, value) -> sent => sent.unwrap(),
                    send(c, value) -> sent => sent.unwrap(),
                    send(d, value) -> sent => sent.unwrap(),
                }
            }
            0
        }
        _ => {
            let [w, x, y, z] = if id == 3 { [w, x, y, z] } else { [y, z, x, w] };
            let receive = |_| {
                select! {
                    recv(w) -> got => got.unwrap(),
                    recv(x) -> got => got.unwrap(),
                    recv(y) -> got => got.unwrap(),
                    recv(z) -> got => got.unwrap(),
                }
            };
            (0..EACH).map(receive).sum()
        }
    });
    assert_eq!(sums.iter().sum::<u64>(), 3 * (0..EACH).sum::<u64>());
}

#[gobare::test(cores = 1, icount)]
fn selects_that_park_keep_no_memory() {
    let ([busy, _idle], [values, silence]) = channels::<usize, 2>(0);
    go(move || while busy.send(1).is_ok() {});
    let receive = |count| {
        let one = |_| {
            select! {
                recv(values) -> got => got.unwrap(),
                recv(silence) -> _ => 0,
                default(HOUR) => 0,
            }
        };
        assert_eq!((0..count).map(one).sum::<usize>(), count);
        runtime::mem_stats().heap_in_use
    };
    assert_eq!(receive(100), receive(100_000));
}
