#![no_std]
#![no_main]

use gobare::chan::{Receiver, Sender};
use gobare::select;

fn two_defaults(rx: Receiver<u8>) {
    // error: only one `default` arm
    select! { recv(rx) -> _ => {}, default => {}, default => {} }
}

fn an_unknown_operation(rx: Receiver<u8>) {
    // error: an arm of `select!` is
    select! { receive(rx) -> _ => {} }
}

fn no_result(rx: Receiver<u8>) {
    // error: an arm of `select!` is
    select! { recv(rx) => {} }
}

fn no_message(tx: Sender<u8>) {
    // error: an arm of `select!` is
    select! { send(tx) -> _ => {} }
}

fn the_wrong_end(tx: Sender<u8>) {
    // error: expected `&Receiver<_>`, found `&Sender<u8>`
    select! { recv(tx) -> _ => {} }
}

fn the_wrong_message(tx: Sender<u8>) {
    // error: mismatched types
    select! { send(tx, "text") -> _ => {} }
}

fn a_time_out_without_a_unit(rx: Receiver<u8>) {
    // error: expected `Duration`, found integer
    select! { recv(rx) -> _ => {}, default(100) => {} }
}
