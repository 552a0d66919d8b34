//! Crowds on channels, locks and contexts.

use crate::Load;

pub const LOADS: &[Load] = &[];
