//! `Select`: lists built at run time, and sends whose message is supplied after they are chosen.

use alloc::{string::String, vec::Vec};
use core::mem;

use gobare::{
    chan::{
        self, Receiver, RecvError, RecvTimeoutError, Select, SelectedOperation, SendError, Sender,
        TryRecvError,
    },
    go, runtime, select,
    time::{Duration, Instant},
    yield_now,
};

use crate::support::{Drops, HOUR, Rng, go_parked, in_parallel, ms, us};

fn choose_send<T>(sender: &Sender<T>) -> SelectedOperation<'_> {
    let mut select = Select::new();
    select.send(sender);
    select.select()
}

fn choose_recv<T>(receiver: &Receiver<T>) -> SelectedOperation<'_> {
    let mut select = Select::new();
    select.recv(receiver);
    select.select()
}

type Receive = fn(&Receiver<usize>) -> Option<usize>;

/// Every way to wait for a message.
const RECEIVES: [Receive; 4] = [
    |rx| rx.recv().ok(),
    |rx| rx.recv_timeout(HOUR).ok(),
    |rx| select! { recv(rx) -> got => got.ok(), recv(chan::never::<u8>()) -> _ => unreachable!() },
    |rx| choose_recv(rx).recv(rx).ok(),
];

#[gobare::test(cores = [1, 2, 4])]
fn a_list_merges_many_channels_and_drops_each_as_it_closes() {
    let receivers = Vec::from_iter((0..64).map(|id| {
        let (tx, rx) = chan::bounded(id % 3);
        go(move || (0..50).for_each(|n| tx.send((id, n)).unwrap()));
        rx
    }));
    let mut select = Select::new();
    for (id, rx) in receivers.iter().enumerate() {
        assert_eq!(select.recv(rx), id);
    }
    let (mut next, mut open) = ([0; 64], 64);
    while open > 0 {
        let operation = select.select();
        let id = operation.index();
        if let Ok(message) = operation.recv(&receivers[id]) {
            assert_eq!(message, (id, next[id]));
            next[id] += 1;
        } else {
            select.remove(id);
            open -= 1;
        }
    }
    assert_eq!(next, [50; 64]);
    assert!(select.try_select().is_err());
}

#[gobare::test(cores = 1)]
fn messages_of_different_types_and_several_open_operations_stay_apart() {
    #[repr(align(256))]
    struct Wide([u8; 5000]);
    let (text, wide, unit) = (chan::unbounded(), chan::unbounded(), chan::unbounded());
    let mut select = Select::new();
    select.recv(&text.1);
    text.0.send(String::from("one")).unwrap();
    let first = select.select();
    select.recv(&wide.1);
    select.recv(&unit.1);
    wide.0.send(Wide([7; 5000])).unwrap();
    let second = select.clone().select();
    unit.0.send(()).unwrap();
    let third = select.select();
    drop(select);
    assert_eq!([first.index(), second.index(), third.index()], [0, 1, 2]);
    assert_eq!(third.recv(&unit.1), Ok(()));
    assert_eq!(second.recv(&wide.1).unwrap().0, [7; 5000]);
    assert_eq!(first.recv(&text.1).unwrap(), "one");
}

#[gobare::test(cores = 1)]
fn ready_operations_win_equally() {
    let (idle, full, roomy) = (
        chan::bounded::<u8>(0),
        chan::bounded(1),
        chan::bounded::<u8>(1),
    );
    full.0.send(0).unwrap();
    let mut select = Select::new();
    select.recv(&idle.1);
    select.send(&idle.0);
    select.recv(&full.1);
    select.send(&roomy.0);
    let mut wins = [0; 4];
    (0..10_000).for_each(|_| wins[select.select().index()] += 1);
    assert!(matches!(wins, [0, 0, 4_500..=5_500, _]), "{wins:?}");
}

#[gobare::test(cores = 1, icount)]
fn time_limits_end_on_time_and_a_list_does_not_pair_with_itself() {
    let (tx, rx) = chan::bounded::<u8>(0);
    let mut select = Select::new();
    select.send(&tx);
    select.recv(&rx);
    let start = Instant::now();
    assert!(select.try_select().is_err());
    assert!(select.select_timeout(Duration::ZERO).is_err());
    assert!(select.select_timeout(ms(2)).is_err());
    assert!(select.select_deadline(start + ms(5)).is_err());
    assert!(Select::new().select_timeout(ms(1)).is_err());
    assert!((ms(6)..ms(6) + us(100)).contains(&start.elapsed()));
}

#[gobare::test(cores = [1, 2, 4])]
fn a_chosen_send_keeps_its_room_and_a_dropped_one_passes_it_on() {
    let (tx, rx) = chan::bounded(1);
    let operation = choose_send(&tx);
    assert!(tx.try_send(0).is_err());
    operation.send(&tx, 1).unwrap();
    assert_eq!(rx.try_recv(), Ok(1));

    let operation = choose_send(&tx);
    let (a, b) = (tx.clone(), tx.clone());
    let senders = [
        go_parked(move || choose_send(&a).send(&a, 2)),
        go_parked(move || b.send(3)),
    ];
    drop(operation);
    let [first, second] = senders;
    first.join().unwrap();
    assert_eq!(
        (rx.recv(), rx.recv(), second.join()),
        (Ok(2), Ok(3), Ok(()))
    );
    assert!(tx.try_send(4).is_ok() && tx.try_send(5).is_err());
}

#[gobare::test(cores = [1, 2, 4])]
fn a_receiver_whose_sender_backs_out_goes_on_waiting() {
    for receive in RECEIVES {
        let (tx, rx) = chan::bounded(0);
        let receiver = go_parked(move || receive(&rx));
        drop(choose_send(&tx));
        choose_send(&tx).send(&tx, 1).unwrap();
        assert_eq!(receiver.join(), Some(1));

        let (tx, rx) = chan::bounded(0);
        let sender = go_parked(move || {
            drop(choose_send(&tx));
            choose_send(&tx).send(&tx, 2)
        });
        assert_eq!((receive(&rx), sender.join()), (Some(2), Ok(())));
    }
}

#[gobare::test(cores = [1, 2], icount)]
fn a_chosen_receiver_waits_past_its_time_limit_only_until_the_outcome() {
    let (tx, rx) = chan::bounded(0);
    for complete in [true, false] {
        let rx = rx.clone();
        let receiver = go_parked(move || rx.recv_timeout(ms(300)));
        let operation = choose_send(&tx);
        gobare::time::sleep(ms(310));
        if complete {
            operation.send(&tx, 1).unwrap();
            assert_eq!(receiver.join(), Ok(1));
        } else {
            drop(operation);
            assert_eq!(receiver.join(), Err(RecvTimeoutError::Timeout));
        }
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn a_parked_send_is_ready_for_a_poll_except_where_nothing_may_wait() {
    let (tx, rx) = chan::bounded(0);
    let sender = go_parked(move || (0..2).try_for_each(|n| choose_send(&tx).send(&tx, n)));
    assert_eq!(rx.try_recv(), Ok(0));
    yield_now();
    assert_eq!(
        runtime::without_interrupts(|| rx.try_recv()),
        Err(TryRecvError::Empty)
    );
    assert_eq!((rx.recv(), sender.join()), (Ok(1), Ok(())));
}

#[gobare::test(cores = [1, 4])]
fn a_dropped_receive_leaves_its_message_first_in_line() {
    for capacity in [0, 1, 3] {
        let (tx, rx) = chan::bounded(capacity);
        go_parked(move || {
            (0..10).try_for_each(|n| {
                if n % 2 == 0 {
                    tx.send(n)
                } else {
                    choose_send(&tx).send(&tx, n)
                }
            })
        });
        for n in 0..10 {
            drop(choose_recv(&rx));
            assert!(rx.len() <= capacity);
            assert_eq!(rx.recv(), Ok(n));
        }
        assert_eq!(choose_recv(&rx).recv(&rx), Err(RecvError));
    }
}

#[gobare::test(cores = [1, 4])]
fn taking_a_message_that_was_put_back_makes_no_room_for_a_sender() {
    for (capacity, receive) in [0, 1]
        .into_iter()
        .flat_map(|n| RECEIVES.map(|way| (n, way)))
    {
        let (tx, rx) = chan::bounded(capacity);
        (0..capacity).for_each(|n| tx.send(n).unwrap());
        let senders = [capacity, capacity + 1].map(|n| {
            let tx = tx.clone();
            go_parked(move || tx.send(n))
        });
        drop(choose_recv(&rx));
        assert_eq!(receive(&rx), Some(0));
        // One message has been received, so the last sender is still waiting.
        tx.close();
        let outcomes = senders.map(|sender| sender.join());
        assert_eq!(outcomes, [Ok(()), Err(SendError(capacity + 1))]);
        assert!(rx.iter().eq(1..=capacity));
    }
}

#[gobare::test(cores = [1, 4])]
fn closing_fails_a_parked_or_chosen_send_and_returns_its_message() {
    let (tx, rx) = chan::bounded(1);
    let chosen = choose_send(&tx);
    let other = tx.clone();
    let parked = go_parked(move || choose_send(&other).send(&other, 1));
    drop(rx);
    assert_eq!(parked.join(), Err(SendError(1)));
    assert_eq!(chosen.send(&tx, 2), Err(SendError(2)));
    assert_eq!(choose_send(&tx).send(&tx, 3), Err(SendError(3)));
}

#[gobare::test(cores = 1)]
fn a_forgotten_operation_holds_only_its_own_message_or_room() {
    let (drops, (tx, rx)) = (Drops::default(), chan::bounded(2));
    tx.send(drops.token()).unwrap();
    mem::forget(choose_recv(&rx));
    mem::forget(choose_send(&tx));
    choose_send(&tx).send(&tx, drops.token()).unwrap();
    assert!(tx.try_send(drops.token()).is_err());
    drop((tx, rx));
    assert_eq!(drops.count(), 2);
}

#[gobare::test(cores = [1, 2, 4])]
fn every_mixture_of_operations_and_second_thoughts_delivers_each_message_once() {
    const EACH: usize = 1_000;
    for capacity in [0, 1, 4] {
        let (tx, rx) = chan::bounded(capacity);
        let got = in_parallel(6, |id| {
            let mut rng = Rng::new(id as u64);
            let mut got = Vec::new();
            for message in id * EACH..(id + 1) * EACH {
                while !match (id < 3, rng.below(5)) {
                    (true, 0) => tx.send(message).is_ok(),
                    (true, 1) => tx.send_timeout(message, us(20)).is_ok(),
                    (true, 2) => choose_send(&tx).index() != 0,
                    (true, _) => choose_send(&tx).send(&tx, message).is_ok(),
                    (false, 0) => rx
                        .recv_timeout(us(20))
                        .map(|message| got.push(message))
                        .is_ok(),
                    (false, 1) => choose_recv(&rx).index() != 0,
                    (false, _) => RECEIVES[rng.below(4)](&rx)
                        .map(|message| got.push(message))
                        .is_some(),
                } {}
            }
            got
        });
        let mut got = got.concat();
        got.sort_unstable();
        assert!(got.into_iter().eq(0..3 * EACH));
        assert!((0..capacity).all(|n| tx.try_send(n).is_ok()) && tx.try_send(0).is_err());
    }
}

#[gobare::test(cores = 1)]
fn a_new_list_for_every_turn_allocates_nothing() {
    let channels = Vec::from_iter((0..40).map(|_| chan::bounded::<[u64; 32]>(1)));
    let turn = || {
        let mut select = Select::new();
        for (tx, rx) in &channels {
            select.send(tx);
            select.recv(rx);
        }
        let operation = select.select();
        let in_use = runtime::mem_stats().heap_in_use;
        let (tx, rx) = &channels[operation.index() / 2];
        match operation.index() % 2 {
            0 => operation.send(tx, [0; 32]).unwrap(),
            _ => _ = operation.recv(rx).unwrap(),
        }
        in_use
    };
    turn();
    let between_turns = runtime::mem_stats().heap_in_use;
    assert!((0..200).all(|_| turn() == between_turns));
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "not the operation that the `Select` chose")]
fn completing_on_another_channel_panics() {
    let (numbers, texts) = (chan::bounded(1), chan::bounded::<String>(1));
    numbers.0.send(1u64).unwrap();
    let _ = choose_recv(&numbers.1).recv(&texts.1);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "all goroutines are asleep")]
fn an_empty_macro_waits_for_ever() {
    select! {}
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "has no operation to wait for")]
fn waiting_on_an_empty_list_panics() {
    let _ = Select::new().select();
}

#[gobare::test(cores = [1, 2, 4], boot_args = "gobare.slice_us=200")]
fn large_selects_on_both_sides_of_the_same_channels_pass_each_message_once() {
    const MESSAGES: usize = 100;
    let channels = Vec::from_iter((0..200).map(|_| chan::bounded::<usize>(0)));
    let sums = in_parallel(6, |id| {
        let mut select = Select::new();
        for (tx, rx) in &channels {
            if id % 2 == 0 {
                select.send(tx)
            } else {
                select.recv(rx)
            };
        }
        let exchange = |message| {
            let hasty = (message % 2 == 0).then(|| select.select_timeout(us(100)).ok());
            let operation = hasty.flatten().unwrap_or_else(|| select.select());
            let (tx, rx) = &channels[operation.index()];
            match id % 2 {
                0 => operation.send(tx, message).map(|()| 0).unwrap(),
                _ => operation.recv(rx).unwrap(),
            }
        };
        (0..MESSAGES).map(exchange).sum::<usize>()
    });
    assert_eq!(sums.iter().sum::<usize>(), 3 * (0..MESSAGES).sum::<usize>());
}

#[gobare::test(cores = 1)]
fn a_large_select_chooses_evenly_and_never_meets_itself() {
    let (ready, (tx, rx)) = (
        Vec::from_iter((0..20).map(|_| chan::bounded::<()>(0).1)),
        chan::bounded::<()>(0),
    );
    let mut select = Select::new();
    for _ in 0..1_000 {
        select.send(&tx);
        select.recv(&rx);
    }
    assert!(select.try_select().is_err() && select.select_timeout(us(100)).is_err());
    let mut select = Select::new();
    ready.iter().for_each(|closed| _ = select.recv(closed));
    let mut counts = [0; 20];
    (0..4_000).for_each(|_| counts[select.select().index()] += 1);
    assert!(
        counts.iter().all(|count| (130..270).contains(count)),
        "{counts:?}"
    );
}
