//! Reports the machine that it finds, after using each core's timer and inter-processor interrupts.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;

use gobare::time::{Duration, sleep};
use gobare::{Builder, platform, println, runtime};

#[gobare::main]
fn main() {
    println!("arguments: {}", runtime::boot_args());
    let visit = |core| {
        let on_core = Builder::new().core(core).go(|| {
            sleep(Duration::from_millis(1));
            runtime::core_id()
        });
        on_core.unwrap().join()
    };
    println!(
        "cores: {:?}",
        Vec::from_iter((0..runtime::num_cpu()).map(visit))
    );
    println!("memory: {} MiB", runtime::mem_stats().total >> 20);

    let is_asked = |word| {
        runtime::boot_args()
            .split_whitespace()
            .any(|given| given == word)
    };
    if is_asked("fill") {
        println!("filled: {} MiB", fill_memory() >> 20);
    }
    if is_asked("listen") {
        println!("listening");
        while let Some(line) = platform::console().read_line() {
            println!("heard {line}.");
        }
    }
    if is_asked("reboot") {
        runtime::set_fatal_action(runtime::FatalAction::Reboot);
        panic!("rebooting");
    }
}

/// Writes to all the memory that the heap will give, reads it back, and returns how much it was.
fn fill_memory() -> usize {
    const BLOCK: usize = 256 << 10;
    const WORDS: usize = BLOCK / size_of::<usize>();
    let mut blocks = Vec::with_capacity(runtime::mem_stats().free / BLOCK + 1);
    loop {
        let mut block = Vec::new();
        if block.try_reserve_exact(WORDS).is_err() {
            break;
        }
        block.resize(WORDS, blocks.len());
        blocks.push(block);
    }
    for (number, block) in blocks.iter().enumerate() {
        assert!(block.iter().all(|&word| word == number));
    }
    blocks.len() * BLOCK
}
