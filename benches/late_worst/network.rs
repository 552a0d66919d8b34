//! Frames.

use crate::Load;

pub const LOADS: &[Load] = &[];
