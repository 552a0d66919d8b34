//! Timers that fall due together, or faster than the core can serve them.

use crate::Load;

pub const LOADS: &[Load] = &[];
