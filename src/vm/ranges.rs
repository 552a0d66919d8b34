//! Arithmetic on address ranges, for finding the usable RAM. It runs before there is a heap.

#![forbid(unsafe_code)]

use core::ops::Range;

use super::PAGE;

/// The addresses in some of `ranges` and none of `holes`, as ascending ranges that do not touch.
/// Both may be in any order and may overlap.
pub fn subtract(
    ranges: impl Iterator<Item = Range<u64>> + Clone,
    holes: impl Iterator<Item = Range<u64>> + Clone,
) -> impl Iterator<Item = Range<u64>> + Clone {
    let mut from = 0;
    core::iter::from_fn(move || {
        let is_in = |address: &u64| {
            ranges.clone().any(|range| range.contains(address))
                && !holes.clone().any(|hole| hole.contains(address))
        };
        let edges = || {
            ranges
                .clone()
                .chain(holes.clone())
                .flat_map(|range| [range.start, range.end])
        };
        let start = edges().filter(|edge| *edge >= from && is_in(edge)).min()?;
        from = edges().filter(|edge| *edge > start && !is_in(edge)).min()?;
        Some(start..from)
    })
}

/// The whole frames in `range`, if there are any.
pub fn frames_within(range: Range<u64>) -> Option<Range<u64>> {
    let frame = PAGE as u64;
    let frames = range.start.checked_next_multiple_of(frame)?..range.end / frame * frame;
    (!frames.is_empty()).then_some(frames)
}
