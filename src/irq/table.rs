//! From a line's number to its sharers.

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering::*, fence};

use super::line::Line;
use crate::cpu::Guard;
use crate::machine::FIRST_SHARED_LINE;
use crate::sched::interrupt::controller;

/// No controller numbers its lines past this.
const MOST_LINES: usize = 1024;

static LINES: [AtomicPtr<Line>; MOST_LINES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MOST_LINES];

#[inline(always)]
fn read(entry: &AtomicPtr<Line>) -> Option<&'static Line> {
    // SAFETY: an entry is null, or a line that is never freed.
    unsafe { entry.load(Acquire).as_ref() }
}

/// The device line with this number, if the controller has one.
pub(super) fn line(number: u32) -> Option<&'static Line> {
    if !(FIRST_SHARED_LINE..controller().line_count()).contains(&number) {
        return None;
    }
    let entry = LINES.get(number as usize)?;
    if read(entry).is_none() {
        let new = Box::into_raw(Box::new(Line::new(number)));
        if (entry.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)).is_err() {
            // SAFETY: it was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
    // Either `leave_reserved_cores` finds the line, or the claim finds the core reserved.
    fence(SeqCst);
    read(entry)
}

#[inline(always)]
pub(crate) fn serve(guard: &Guard, number: u32) {
    match read(&LINES[number as usize % MOST_LINES]) {
        Some(line) => line.serve(guard),
        None => controller().disable(number),
    }
}

/// Moves every line that is not aimed at a core to one that is not reserved.
pub(crate) fn leave_reserved_cores() {
    fence(SeqCst);
    LINES.iter().filter_map(read).for_each(Line::reroute);
}
