//! The concurrent prime sieve: a chain of goroutines, one for each prime found.
#![no_std]
#![no_main]

use gobare::{
    chan::{self, Receiver},
    go, println, runtime,
};

const PRIMES: usize = 1_000;

/// Sends `numbers` from a goroutine of their own, until nobody listens.
fn stream(numbers: impl Iterator<Item = u32> + Send + 'static) -> Receiver<u32> {
    let (sender, receiver) = chan::bounded(0);
    go(move || {
        for number in numbers {
            if sender.send(number).is_err() {
                break;
            }
        }
    });
    receiver
}

#[gobare::main]
fn main() {
    let mut candidates = stream(2..);
    for count in 1..=PRIMES {
        // Whatever gets through every filter so far is the next prime.
        let prime = candidates.recv().unwrap();
        if count <= 10 || count % 100 == 0 {
            println!("prime {count} is {prime}");
        }
        candidates = stream(candidates.into_iter().filter(move |n| n % prime != 0));
    }
    println!("{} goroutines", runtime::num_goroutine());
}
