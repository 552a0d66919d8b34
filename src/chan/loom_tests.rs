//! Model checks of channels and selects.

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::time::Duration;
use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};

use super::select::{Case, select, stepwise};
use super::state::Timeout;
use super::timer::ChanTimer;
use super::*;
use crate::cpu::Guard;
use crate::cpu::atomic::model;
use crate::timer::{has_foreground, pass_time};
use crate::wait::Waiter;

const SECOND: Duration = Duration::from_secs(1);

type Pair = Arc<(Sender<u8>, Receiver<u8>)>;

/// Two rendezvous, in the order of their addresses, so that a select takes the same steps every run.
fn two_channels() -> [Pair; 2] {
    let mut pairs = [(); 2].map(|()| Arc::new(bounded(0)));
    pairs.sort_by_key(|pair| Arc::as_ptr(&pair.0.channel));
    pairs
}

fn go<T: 'static>(
    pair: &Pair,
    work: impl FnOnce(&Sender<u8>, &Receiver<u8>) -> T + 'static,
) -> JoinHandle<T> {
    let pair = pair.clone();
    spawn(move || work(&pair.0, &pair.1))
}

fn receive_either(
    a: &Receiver<u8>,
    b: &Receiver<u8>,
    timeout: Option<Duration>,
) -> [Option<u8>; 2] {
    let (mut first, mut second) = (None, None);
    let chosen = select(
        [Case::recv(0, a, &mut first), Case::recv(1, b, &mut second)],
        timeout,
    );
    let got = [first, second];
    assert_eq!(
        got.map(|got| got.is_some()),
        [0, 1].map(|index| chosen == Some(index))
    );
    got
}

fn choose_send(sender: &Sender<u8>) -> SelectedOperation<'_> {
    let mut select = Select::new();
    select.send(sender);
    select.select()
}

#[test]
fn each_message_reaches_one_receiver_and_closing_ends_both() {
    for capacity in [0, 1] {
        model(3, move || {
            let pair = Arc::new(bounded(capacity));
            let receivers = [(); 2].map(|()| go(&pair, |_, rx| Vec::from_iter(rx)));
            (1..=2).for_each(|message| pair.0.send(message).unwrap());
            pair.0.close();
            let got = receivers.map(|receiver| receiver.join().unwrap());
            assert!(got.iter().all(|got| got.is_sorted()));
            assert!(matches!(got.concat()[..], [1, 2] | [2, 1]));
        });
    }
}

#[test]
fn a_message_that_races_two_time_outs_is_delivered_or_returned() {
    model(3, || {
        let pair = Arc::new(bounded(0));
        let sender = go(&pair, |tx, _| tx.send_deadline(7, Instant::at_tick(1)));
        let receiver = go(&pair, |_, rx| rx.recv_deadline(Instant::at_tick(1)));
        spawn(pass_time).join().unwrap();
        let outcome = (sender.join().unwrap(), receiver.join().unwrap());
        assert!(matches!(
            outcome,
            (Ok(()), Ok(7)) | (Err(SendTimeoutError::Timeout(7)), Err(_))
        ));
        assert!(pair.0.try_send(0).is_err() && pair.1.try_recv().is_err());
    });
}

#[test]
fn a_select_takes_one_of_two_messages_and_leaves_the_other() {
    model(3, || {
        let [a, b] = two_channels();
        let senders = [go(&a, |tx, _| tx.send(1)), go(&b, |tx, _| tx.send(2))];
        let got = [(); 2].map(|()| receive_either(&a.1, &b.1, None));
        assert!(got.contains(&[Some(1), None]) && got.contains(&[None, Some(2)]));
        assert!(
            senders
                .into_iter()
                .all(|sender| sender.join().unwrap().is_ok())
        );
    });
}

#[test]
fn selects_that_list_their_channels_in_opposite_orders_agree_on_one() {
    model(4, || {
        let [a, b] = two_channels();
        let other = b.clone();
        let sender = go(&a, move |a, _| {
            let (mut first, mut second) = (Some(1), Some(2));
            select(
                [
                    Case::send(0, &other.0, &mut second),
                    Case::send(1, a, &mut first),
                ],
                None,
            );
            [first, second]
        });
        let outcome = (receive_either(&a.1, &b.1, None), sender.join().unwrap());
        assert!(matches!(
            outcome,
            ([Some(1), None], [None, Some(2)]) | ([None, Some(2)], [Some(1), None])
        ));
    });
}

#[test]
fn a_send_that_backs_out_strands_no_receiver() {
    type Receive = fn(&Receiver<u8>) -> Option<u8>;
    let receives: [Receive; 2] = [
        |rx| rx.recv().ok(),
        |rx| receive_either(rx, rx, None).into_iter().flatten().next(),
    ];
    for (capacity, receive) in [0, 1]
        .into_iter()
        .flat_map(|n| receives.map(|receive| (n, receive)))
    {
        model(2, move || {
            let pair = Arc::new(bounded(capacity));
            let fickle = go(&pair, |tx, _| drop(choose_send(tx)));
            let sender = go(&pair, |tx, _| choose_send(tx).send(tx, 7));
            assert_eq!(receive(&pair.1), Some(7));
            pair.0.close();
            fickle.join().unwrap();
            sender.join().unwrap().unwrap();
        });
    }
}

#[test]
fn a_chosen_send_reaches_its_receiver_although_the_time_runs_out() {
    model(3, || {
        let pair = Arc::new(bounded(0));
        let sender = go(&pair, |tx, _| choose_send(tx).send(tx, 7));
        let receiver = go(&pair, |tx, rx| {
            (rx.recv_deadline(Instant::at_tick(1)), tx.close()).0
        });
        spawn(pass_time).join().unwrap();
        let outcome = (sender.join().unwrap(), receiver.join().unwrap());
        assert!(matches!(outcome, (Ok(()), Ok(7)) | (Err(_), Err(_))));
    });
}

#[test]
fn a_tick_is_received_or_stopped_and_never_both() {
    model(4, || {
        let timer = Arc::new(after(SECOND));
        let other = timer.clone();
        let (clock, receiver) = (spawn(pass_time), spawn(move || other.try_recv().is_ok()));
        let stopped = ChanTimer::of(&timer).stop();
        clock.join().unwrap();
        assert_ne!(stopped, receiver.join().unwrap());
        assert!(timer.try_recv().is_err());
    });
}

/// Selects in steps, as it would among many more cases.
fn select_in_steps<const N: usize>(cases: [Case; N], timeout: Timeout) -> Option<usize> {
    let mut waiters = MaybeUninit::<[Waiter; N]>::uninit();
    // SAFETY: the cases are new, and there is space for their waiters.
    unsafe { stepwise::select(&cases, timeout, NonNull::from_mut(&mut waiters).cast()) }
}

#[test]
fn a_select_in_steps_takes_one_of_two_messages_and_leaves_the_other() {
    model(2, || {
        let [a, b] = two_channels();
        let senders = [go(&a, |tx, _| tx.send(1)), go(&b, |tx, _| tx.send(2))];
        let (mut first, mut second) = (None, None);
        let cases = [
            Case::recv(0, &a.1, &mut first),
            Case::recv(1, &b.1, &mut second),
        ];
        match (select_in_steps(cases, Timeout::Never), first, second) {
            (Some(0), Some(1), None) => assert_eq!(b.1.recv(), Ok(2)),
            (Some(1), None, Some(2)) => assert_eq!(a.1.recv(), Ok(1)),
            other => panic!("{other:?}"),
        }
        senders
            .into_iter()
            .for_each(|sender| sender.join().unwrap().unwrap());
    });
}

#[test]
fn two_selects_in_steps_meet_each_other_and_never_themselves() {
    model(3, || {
        let pair = Arc::new(bounded(0));
        let exchange = |tx: &Sender<u8>, rx: &Receiver<u8>| {
            let (mut sent, mut received) = (Some(7), None);
            select_in_steps(
                [
                    Case::send(0, tx, &mut sent),
                    Case::recv(1, rx, &mut received),
                ],
                Timeout::Never,
            );
            (sent, received)
        };
        let other = go(&pair, exchange);
        let mut outcomes = [exchange(&pair.0, &pair.1), other.join().unwrap()];
        outcomes.sort_unstable();
        assert_eq!(outcomes, [(None, None), (Some(7), Some(7))]);
    });
}

#[test]
fn a_select_in_steps_takes_default_only_if_nothing_was_ready_at_one_instant() {
    model(3, || {
        let [a, b] = [(); 2].map(|()| Arc::new(unbounded()));
        b.0.send(2).unwrap();
        let other = b.clone();
        // One of the two has a message throughout.
        let mover = go(&a, move |a, _| (a.send(1), other.1.try_recv()));
        let (mut first, mut second) = (None, None);
        let cases = [
            Case::recv(0, &a.1, &mut first),
            Case::recv(1, &b.1, &mut second),
        ];
        assert!(select_in_steps(cases, Timeout::Immediate).is_some());
        mover.join().unwrap().0.unwrap();
    });
}

#[test]
fn a_timer_is_queued_for_as_long_as_anyone_waits_on_it() {
    model(3, || {
        let timer = Arc::new(at(Instant::at_tick(2)));
        let (hasty, patient) = (timer.clone(), timer.clone());
        let hasty = spawn(move || hasty.recv_deadline(Instant::at_tick(1)).is_ok());
        let patient = spawn(move || patient.recv().is_ok());
        pass_time();
        if hasty.join().unwrap() {
            ChanTimer::of(&timer).reset(Some(Instant::at_tick(2)), None);
            pass_time();
        }
        assert!(patient.join().unwrap());
        assert!(!has_foreground(&Guard::enter()));
    });
}
