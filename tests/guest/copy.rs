//! The runtime's `memcpy`.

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
