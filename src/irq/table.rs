//! The table of lines, indexed by number.

#![forbid(unsafe_code)]

use alloc::boxed::Box;
use core::sync::atomic::{Ordering::SeqCst, fence};

use once_cell::race::OnceBox;

use super::line::Line;
use crate::cpu::Guard;
use crate::machine::FIRST_SHARED_LINE;
use crate::machine::interrupt::controller;

/// No controller numbers its lines past this.
const MAX_LINES: usize = 1024;

static LINES: [OnceBox<Line>; MAX_LINES] = [const { OnceBox::new() }; MAX_LINES];

/// The device line with this number, if the controller has one.
pub(super) fn line(number: u32) -> Option<&'static Line> {
    if !(FIRST_SHARED_LINE..controller().line_count()).contains(&number) {
        return None;
    }
    let entry = LINES.get(number as usize)?;
    let line = entry.get_or_init(|| Box::new(Line::new(controller(), number)));
    // Either `migrate_from_reserved_cores` finds the line, or the claim finds the core reserved.
    fence(SeqCst);
    Some(line)
}

/// Handles an interrupt of the line with this number.
#[inline(always)]
pub fn handle(guard: &Guard, number: u32) {
    match LINES[number as usize % MAX_LINES].get() {
        Some(line) => line.handle(guard),
        None => controller().disable(number),
    }
}

/// Moves every line that has no affinity to a core that is not reserved.
pub(crate) fn migrate_from_reserved_cores() {
    fence(SeqCst);
    LINES
        .iter()
        .filter_map(OnceBox::get)
        .for_each(Line::reroute);
}
