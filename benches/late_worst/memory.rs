//! Allocating, spawning, packing and reclaiming.

use crate::Load;

pub const LOADS: &[Load] = &[];
