//! Blocks from a few bytes to many megabytes, and stacks from shallow to deep.

use crate::{OPS, each, in_rounds, repeated};
use alloc::{boxed::Box, format, vec, vec::Vec};
use core::hint::black_box;
use core::mem::MaybeUninit;
use gobare::go;

const BLOCK_SIZES: [usize; 7] = [8, 200, 3_000, 20_000, 100_000, 1 << 20, 32 << 20];

#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "it only takes up room")] [u8; 4096]);

pub fn heap() {
    for size in BLOCK_SIZES {
        repeated(&format!("heap/alloc/{size}"), ops_for(size), || {
            Vec::<u8>::with_capacity(black_box(size))
        });
    }
    for size in BLOCK_SIZES {
        repeated(&format!("heap/zeroed/{size}"), ops_for(size), || {
            vec![0u8; black_box(size)]
        });
    }
    for size in BLOCK_SIZES {
        repeated(
            &format!("heap/double_and_halve/{size}"),
            ops_for(size),
            || {
                let mut block = Vec::<u8>::with_capacity(black_box(size));
                black_box(&mut block).reserve_exact(2 * size);
                black_box(&mut block).shrink_to(size);
                block
            },
        );
    }
    each("heap/aligned_page", || {
        Box::new(MaybeUninit::<Page>::uninit())
    });
    for steps in [10, 100, 2_000] {
        in_rounds(&format!("heap/grow_by_page/{steps}"), steps, || {
            let mut block = Vec::<u8>::new();
            for step in 1..=steps {
                black_box(&mut block).reserve_exact(step * 4096);
            }
        });
    }
    for count in [100, 10_000, 1_000_000] {
        in_rounds(&format!("heap/live/{count}"), count, || {
            drop(black_box(blocks(count)))
        });
    }
    for holes in [100, 10_000, 100_000] {
        let mut kept = blocks(2 * holes);
        kept.iter_mut()
            .step_by(2)
            .for_each(|block| *block = Vec::new());
        in_rounds(&format!("heap/among_holes/{holes}"), 1_000, || {
            drop(black_box(blocks(1_000)))
        });
        black_box(kept);
    }
}

/// Fewer operations where each has more bytes to deal with.
fn ops_for(bytes: usize) -> usize {
    ((16 << 20) / bytes).clamp(2, OPS)
}

/// Blocks of mixed small sizes.
fn blocks(count: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|index| Vec::with_capacity(1 + index * 37 % 300))
        .collect()
}

pub fn stacks() {
    for frames in [10, 100, 10_000, 100_000] {
        in_rounds(&format!("stack/frames/{frames}"), frames, || {
            assert_eq!(go(move || descend(frames)).join(), frames);
        });
    }
    one_frame::<8_192>();
    one_frame::<131_072>();
    one_frame::<4_194_304>();
}

#[inline(never)]
fn descend(frames: usize) -> usize {
    let room = MaybeUninit::<[u8; 200]>::uninit();
    let below = if frames > 1 { descend(frames - 1) } else { 0 };
    black_box(&room);
    below + 1
}

fn one_frame<const BYTES: usize>() {
    repeated(&format!("stack/one_frame/{BYTES}"), ops_for(BYTES), || {
        go(|| _ = black_box(&mut MaybeUninit::<[u8; BYTES]>::uninit())).join();
    });
}
