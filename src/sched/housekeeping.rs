//! Chores that belong to no goroutine.

use crate::cpu::Guard;

/// Does a bounded step of work, on the system stack, at each tick and before a core sleeps. Returns
/// when a sleeping core should call again, if there is a reason to.
pub(super) fn run(_: &Guard, _now: u64) -> Option<u64> {
    None
}
