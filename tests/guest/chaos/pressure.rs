//! Memory pressure.

use alloc::vec::Vec;
use core::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use gobare::{chan, runtime, scope};

use crate::support::Rng;

const SLEEPERS: usize = 300;

/// Makes a request that must fail, which drains every core's cache and takes no memory from others.
pub fn ask_for_too_much() {
    // The program itself takes over 1 MiB, so this cannot fit.
    let size = runtime::mem_stats().total - (1 << 20);
    assert!(Vec::<u8>::new().try_reserve_exact(size).is_err());
}

/// Takes memory until the heap refuses, while goroutines keep waking on stacks being packed.
/// Returns how many bytes it got.
///
/// This runs between rounds, because a worker that needed memory now would end the program.
pub fn exhaust_memory(seed: u64) -> usize {
    let mut rng = Rng::new(seed);
    let (wake, woken) = chan::bounded(0);
    let wakes = AtomicUsize::new(0);
    let mut blocks: Vec<Vec<u8>> = Vec::with_capacity(4_096);
    let (mut sent, mut taken) = (0, 0);

    scope(|scope| {
        for _ in 0..SLEEPERS {
            let (mark, woken, wakes) = (rng.word(), &woken, &wakes);
            scope.go(move || {
                let local = [mark; 32];
                black_box(&local);
                for () in woken {
                    assert_eq!(black_box(&local), &[mark; 32]);
                    wakes.fetch_add(1, Relaxed);
                }
            });
        }
        let mut size = 1 << 30;
        while size >= 1 << 14 {
            let mut block = Vec::new();
            match block.try_reserve_exact(size) {
                Ok(()) => blocks.push(block),
                Err(_) => size /= 2,
            }
            for _ in 0..rng.below(40) {
                wake.send(()).unwrap();
                sent += 1;
            }
        }
        taken = blocks.drain(..).map(|block| block.capacity()).sum();
        wake.close();
    });
    assert_eq!(wakes.into_inner(), sent);
    taken
}
