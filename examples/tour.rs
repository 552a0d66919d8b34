//! A tour of the runtime. Every figure that it prints is measured as it runs.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use gobare::{
    Builder, chan, current, go, print, println, runtime,
    time::{Duration, Instant, sleep},
};

#[gobare::main]
fn main() {
    cores();
    stealing();
    channels();
    stacks();
    preemption();
    let others = runtime::num_goroutine() - 1;
    println!("\nmain returns, which ends the {others} goroutines that are still looping");
}

fn cores() {
    println!("Cores: {} came up", runtime::num_cpu());
    for core in 0..runtime::num_cpu() {
        let greet = || {
            println!(
                "  goroutine {} on core {}",
                current().id(),
                runtime::core_id()
            )
        };
        Builder::new().core(core).go(greet).unwrap().join();
    }
}

fn stealing() {
    const JOBS: usize = 1_000;
    println!("\nStealing: one core spawns {JOBS} goroutines");
    let steals = runtime::sched_stats().steals;
    let job = || {
        black_box((0..200_000_u64).map(black_box).sum::<u64>());
        runtime::core_id()
    };
    let jobs: Vec<_> = (0..JOBS).map(|_| go(job)).collect();
    let ran_on: Vec<_> = jobs.into_iter().map(|job| job.join()).collect();
    for core in 0..runtime::num_cpu() {
        let count = ran_on.iter().filter(|&&ran_on| ran_on == core).count();
        println!("  core {core} ran {count:4} {:#<1$}", "", count / 20);
    }
    println!("  {} steals", runtime::sched_stats().steals - steals);
}

fn channels() {
    const TRIPS: u32 = 100_000;
    println!("\nChannels: two goroutines pass a number to and fro");
    let (serve, served) = chan::bounded(0);
    let (reply, replied) = chan::bounded(0);
    go(move || served.iter().try_for_each(|number| reply.send(number + 1)));
    let (start, mut number) = (Instant::now(), 0);
    while number < TRIPS {
        serve.send(number).unwrap();
        number = replied.recv().unwrap();
    }
    println!("  {number} round trips, {:?} each", start.elapsed() / TRIPS);
}

fn stacks() {
    const FRAMES: usize = 100_000;
    /// Recurses, noting each size that the stack takes.
    fn descend(frames: usize, sizes: &mut Vec<usize>) {
        let size = current().stack_size();
        if sizes.last() != Some(&size) {
            sizes.push(size);
        }
        if frames > 0 {
            descend(frames - 1, sizes);
        }
        // Keeps the call above from becoming a jump.
        black_box(frames);
    }

    println!("\nStacks: a goroutine recurses {FRAMES} frames deep, and its stack doubles in place");
    let sizes = go(|| {
        let mut sizes = Vec::new();
        descend(FRAMES, &mut sizes);
        sizes
    });
    print!(" ");
    for size in sizes.join() {
        print!(" {}", size / 1024);
    }
    println!(" KiB");
}

fn preemption() {
    let loops = 2 * runtime::num_cpu();
    println!("\nPreemption: {loops} loops without a call, two for each core");
    let preemptions = runtime::sched_stats().preemptions;
    let counters: &[_] = Vec::leak((0..loops).map(|_| AtomicU64::new(0)).collect());
    for counter in counters {
        go(move || {
            for count in 1.. {
                counter.store(count, Relaxed);
            }
        });
    }
    while counters
        .iter()
        .any(|counter| counter.load(Relaxed) < 1_000_000)
    {
        sleep(Duration::from_millis(100));
    }
    for (index, counter) in counters.iter().enumerate() {
        println!("  loop {index} counted to {}", counter.load(Relaxed));
    }
    let preemptions = runtime::sched_stats().preemptions - preemptions;
    println!("  {preemptions} preemptions, and main still woke from its sleep");
}
