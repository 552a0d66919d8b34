//! Printing, dumps and traces.

use crate::Load;

pub const LOADS: &[Load] = &[];
