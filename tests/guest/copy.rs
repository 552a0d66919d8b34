//! The runtime's `memcpy`, `memmove` and `memset`.

use core::{array, hint::black_box};

#[gobare::test(cores = 1)]
fn every_length_is_copied_exactly_between_any_alignments() {
    let source: [u8; 250] = array::from_fn(|index| index as u8 + 1);
    for length in (0..=130).chain([200]) {
        for (from, to) in (0..9 * 9).map(|pair| (pair / 9, pair % 9)) {
            let mut target = [0; 250];
            target[to..][..length].copy_from_slice(black_box(&source[from..][..length]));
            let expected = |index: usize| match index.checked_sub(to) {
                Some(offset) if offset < length => source[from + offset],
                _ => 0,
            };
            assert!(target.into_iter().eq((0..250).map(expected)));
        }
    }
}

#[gobare::test(cores = 1)]
fn an_overlapping_move_is_exact_in_both_directions() {
    const FROM: usize = 70;
    for length in 0..=110 {
        for to in [0, 7, 40, 63, 69, 70, 71, 77, 79, 101, 103, 140] {
            let mut bytes: [u8; 250] = array::from_fn(|index| index as u8);
            bytes.copy_within(FROM..FROM + black_box(length), black_box(to));
            let expected = |index: usize| match index.checked_sub(to) {
                Some(offset) if offset < length => (FROM + offset) as u8,
                _ => index as u8,
            };
            assert!(bytes.into_iter().eq((0..250).map(expected)));
        }
    }
}

#[gobare::test(cores = 1)]
fn every_length_is_filled_exactly_at_any_alignment() {
    for length in (0..=130).chain([200]) {
        for start in 0..9 {
            let mut bytes = [1; 250];
            black_box(&mut bytes[start..][..length]).fill(black_box(0xa7));
            let filled = start..start + length;
            let expected = |index| if filled.contains(&index) { 0xa7 } else { 1u8 };
            assert!(bytes.into_iter().eq((0..250).map(expected)));
        }
    }
}
