//! Firmware on gobare: `cargo run` boots it in QEMU, and `cargo test` runs its tests there.
#![no_std]
#![no_main]

use gobare::{chan, go, println, runtime};

#[gobare::main]
fn main() {
    println!("Hello from {} cores!", runtime::num_cpu());
    println!("1 + 4 + ... + 100 = {}", sum_of_squares(10));
}

/// Squares each number in a goroutine of its own.
fn sum_of_squares(last: u64) -> u64 {
    let (squares, results) = chan::bounded(0);
    for number in 1..=last {
        let squares = squares.clone();
        go(move || squares.send(number * number).unwrap());
    }
    // The results end when the last sender is gone.
    drop(squares);
    results.iter().sum()
}

#[gobare::test]
fn every_square_arrives() {
    assert_eq!(sum_of_squares(3), 14);
}
