//! `select!`, and `Select` over 2 to 64 cases.

use crate::harness::measure;
use crate::{OPS, each};
use alloc::{format, vec::Vec};
use gobare::chan::{Receiver, Select, Sender, bounded};
use gobare::time::Duration;
use gobare::{scope, select};

const CASES: [usize; 4] = [2, 8, 24, 64];

pub fn all() {
    fixed();
    for cases in CASES {
        let (senders, receivers) = channels(cases, 1);
        each(&format!("select/one_ready/{cases}"), || {
            senders[cases / 2].send(1).unwrap();
            assert_eq!(receive_any(&receivers), (cases / 2, 1));
        });
    }
    for cases in CASES {
        let (senders, receivers) = channels(cases, 1);
        senders.iter().for_each(|tx| tx.send(1).unwrap());
        each(&format!("select/all_ready/{cases}"), || {
            let (index, value) = receive_any(&receivers);
            senders[index].send(value).unwrap();
        });
    }
    for cases in CASES {
        let (senders, receivers) = channels(cases, 0);
        measure(&format!("select/waiting/{cases}"), OPS, |ops| {
            scope(|scope| {
                scope.go(|| (0..ops).for_each(|turn| senders[turn % cases].send(turn).unwrap()));
                for turn in 0..ops {
                    assert_eq!(receive_any(&receivers), (turn % cases, turn));
                }
            });
        });
    }
}

fn channels(count: usize, capacity: usize) -> (Vec<Sender<usize>>, Vec<Receiver<usize>>) {
    (0..count).map(|_| bounded(capacity)).unzip()
}

/// The index of a receiver that has a message, and the message.
fn receive_any(receivers: &[Receiver<usize>]) -> (usize, usize) {
    let mut select = Select::new();
    for receiver in receivers {
        select.recv(receiver);
    }
    let chosen = select.select();
    let index = chosen.index();
    (index, chosen.recv(&receivers[index]).unwrap())
}

fn fixed() {
    let (_open, silent) = bounded::<usize>(0);
    let (tx, rx) = bounded::<usize>(1);
    each("select/macro/default", || {
        select! {
            recv(silent) -> _ => unreachable!(),
            recv(rx) -> _ => unreachable!(),
            default => {}
        }
    });
    each("select/macro/send_or_recv", || {
        select! {
            send(tx, 1) -> sent => sent.unwrap(),
            recv(rx) -> value => assert_eq!(value.unwrap(), 1),
        }
    });
    let (tx, rx) = bounded::<usize>(0);
    measure("select/macro/timeout_unreached", OPS, |ops| {
        scope(|scope| {
            scope.go(|| (0..ops).for_each(|turn| tx.send(turn).unwrap()));
            for turn in 0..ops {
                select! {
                    recv(silent) -> _ => unreachable!(),
                    recv(rx) -> value => assert_eq!(value.unwrap(), turn),
                    default(Duration::from_secs(3600)) => unreachable!(),
                }
            }
        });
    });
}
