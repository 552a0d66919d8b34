//! Every feature at once, in seeded random mixtures, with invariants checked after each round.
//!
//! In a round, workers perform random operations on `Shared`. None can wait for ever unless the
//! runtime loses a wake-up. When the round is over, every message, increment, goroutine and heap
//! byte must be accounted for. Every sixteenth round then allocates all of memory, to detect pages
//! that stacks and page tables have leaked.
//!
//! The seed fixes what each worker does. How they interleave repeats only under `--icount`.

mod channels;
mod device;
mod locks;
mod pressure;
mod priorities;
mod shared;
mod timers;
mod worker;

use alloc::sync::Arc;

use gobare::{
    Builder, go, println, runtime, scope, testing,
    time::{Duration, Instant, sleep},
};

use crate::support::{Rng, ms, own_priority, rounds_within};
use shared::Shared;
use worker::Worker;

/// How much of memory may be in the stacks of goroutines that are awake when it runs out.
const SLACK_BYTES: usize = 2 << 20;

#[gobare::test(cores = [1, 2, 4], memory = "64M")]
fn with_default_settings() {
    run(suite_rounds());
}

#[gobare::test(
    cores = [1, 2, 4],
    memory = "64M",
    boot_args = "gobare.slice_us=50 gobare.pack=always gobare.poison=1",
    timeout = 240
)]
fn with_every_test_switch() {
    run(suite_rounds());
}

#[gobare::test(cores = 1, icount, memory = "64M", timeout = 240)]
fn with_probes_of_every_urgent_priority() {
    let _probes = priorities::Probes::start(boot_number("chaos.seed").unwrap_or(1));
    run(0..8);
}

#[gobare::test]
#[ignore = "`cargo xtask stress` runs it, and chooses the machine and the switches"]
fn soak() {
    let end = Instant::now() + ms(boot_number("chaos.ms").unwrap_or(700));
    run((0..).take_while(|&done| done < 2 || Instant::now() < end));
}

fn suite_rounds() -> impl Iterator<Item = usize> {
    rounds_within(16, Duration::from_secs(10))
}

fn boot_number(name: &str) -> Option<u64> {
    let mut words = runtime::boot_args().split_whitespace();
    let value = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name}={value} is not a number")))
}

fn run(rounds: impl Iterator<Item = usize>) {
    let seed = boot_number("chaos.seed").unwrap_or(1);
    // Printed first, so that a hang shows it too.
    println!("chaos.seed={seed}");

    let mut rng = Rng::new(seed);
    let (mut done, mut operations, mut most_taken) = (0, 0, 0);
    // Filling a board's gigabytes would leave no time for anything else.
    let fills_memory = runtime::mem_stats().total <= 256 << 20;
    // The heap's baseline is taken after the first round, which makes the one-time allocations.
    let (goroutines, mut heap) = (runtime::num_goroutine(), usize::MAX);
    for number in rounds {
        let seed = rng.word();
        operations += go(move || round(seed)).join();
        if fills_memory && number % 16 == 0 {
            check_pages(seed, &mut most_taken);
        }
        done += 1;
        settle("goroutines", goroutines, runtime::num_goroutine);
        heap = settle("heap bytes", heap, || runtime::mem_stats().heap_in_use);
    }
    if fills_memory {
        check_pages(rng.word(), &mut most_taken);
        println!("chaos: {done} rounds, {operations} operations");
    } else {
        testing::cut_short("no check for leaked pages on a machine with over 256 MiB");
        println!("chaos: {done} rounds, {operations} operations, no check for leaked pages");
    }
}

/// Allocates all of memory, which must come within `SLACK_BYTES` of the most so far.
fn check_pages(seed: u64, most_taken: &mut usize) {
    let taken = go(move || pressure::exhaust_memory(seed)).join();
    *most_taken = taken.max(*most_taken);
    assert!(
        taken + SLACK_BYTES >= *most_taken,
        "leak: {taken} bytes can be had, down from {most_taken}"
    );
}

/// Waits for the goroutines that are still ending to bring `level` down to `limit`.
fn settle(what: &str, limit: usize, level: fn() -> usize) -> usize {
    let hung = Instant::now() + Duration::from_secs(30);
    while Instant::now() < hung {
        sleep(ms(1));
        let level = level();
        if level <= limit {
            return level;
        }
    }
    panic!("leak: {} {what}, up from {limit}", level());
}

/// Returns the number of operations performed.
fn round(seed: u64) -> u64 {
    let mut rng = Rng::new(seed);
    let (channels, receivers) = channels::open(&mut rng);
    let shared = Arc::new(Shared::new(channels));
    let device = device::Device::attach(&shared, rng.word());

    let workers = 2 + rng.below(30);
    let work = |id: usize, priority| {
        let mut worker = Worker::new(&shared, seed ^ id as u64);
        for step in 0..600 / workers {
            worker.step();
            if step % 4 == id % 4 {
                device.interrupt(step);
                assert!(own_priority() <= priority, "a boost outlasted its lock");
            }
        }
    };
    scope(|scope| {
        for id in 0..workers {
            let priority = priorities::any(&mut rng);
            let worker = Builder::new().priority(priority);
            worker.go_scoped(scope, move || work(id, priority)).unwrap();
        }
    });
    shared.detached.wait();
    drop(device);

    shared.channels.close();
    receivers.into_iter().for_each(|receiver| receiver.join());
    shared.check()
}
