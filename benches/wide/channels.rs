//! Each kind of channel, with each size of message.

use crate::harness::measure;
use crate::{OPS, each, in_rounds};
use alloc::{boxed::Box, format};
use core::hint::black_box;
use gobare::chan::{Receiver, Sender, bounded, unbounded};
use gobare::scope;
use gobare::time::{Duration, Instant};

/// A time-out that is armed but never reached.
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn all() {
    messages("0", || ());
    messages("8", || 1u64);
    messages("256", || [1u8; 256]);
    messages("4096", || [1u8; 4096]);
    messages("boxed", || Box::new([1u8; 256]));
    for backlog in [1, 100, 100_000] {
        in_rounds(&format!("chan/backlog/{backlog}"), backlog, || {
            let (tx, rx) = unbounded();
            (0..backlog).for_each(|value| tx.send(value).unwrap());
            drop(tx);
            assert!(rx.iter().eq(0..backlog));
        });
    }
    for capacity in [0, 1, 128, 100_000] {
        each(&format!("chan/new/{capacity}"), || bounded::<u64>(capacity));
    }
    each("chan/new/unbounded", unbounded::<u64>);
    without_waiting();
    with_time_outs();
}

fn messages<T: Send>(size: &str, message: impl Fn() -> T + Sync) {
    let stream = |kind: &str, (tx, rx): (Sender<T>, Receiver<T>)| {
        between(
            &format!("chan/{kind}/{size}"),
            || tx.send(black_box(message())).is_ok(),
            || black_box(rx.recv()).is_ok(),
        );
    };
    stream("rendezvous", bounded(0));
    stream("bounded_1", bounded(1));
    stream("bounded_100", bounded(100));
    stream("unbounded", unbounded());
}

/// Reports the time of one message from a new goroutine to this one. Both sides must succeed.
fn between(name: &str, send: impl Fn() -> bool + Sync, receive: impl Fn() -> bool) {
    measure(name, OPS, |ops| {
        scope(|scope| {
            scope.go(|| assert!((0..ops).all(|_| send())));
            assert!((0..ops).all(|_| receive()));
        });
    });
}

fn without_waiting() {
    let (tx, rx) = bounded(1);
    each("chan/clone", || (tx.clone(), rx.clone()));
    each("chan/len", || rx.len());
    each("chan/try_recv_empty", || assert!(rx.try_recv().is_err()));
    each("chan/try_send_and_recv", || {
        tx.try_send(1).unwrap();
        assert_eq!(rx.try_recv().unwrap(), 1);
    });
    tx.send(1).unwrap();
    each("chan/try_send_full", || assert!(tx.try_send(1).is_err()));
}

fn with_time_outs() {
    let (tx, rx) = bounded(0);
    between(
        "chan/timeout/unreached",
        || tx.send_timeout(1, PATIENCE).is_ok(),
        || rx.recv_timeout(PATIENCE).is_ok(),
    );
    let deadline = Instant::now() + PATIENCE;
    between(
        "chan/deadline/unreached",
        || tx.send_deadline(1, deadline).is_ok(),
        || rx.recv_deadline(deadline).is_ok(),
    );
    each("chan/timeout/1us", || {
        assert!(rx.recv_timeout(Duration::from_micros(1)).is_err());
    });
}
