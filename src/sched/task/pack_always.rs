//! The boot argument `gobare.pack=always`, which packs every stack whenever its goroutine parks.
//!
//! A stack cannot be packed while the core is on it, so a parking goroutine switches to G0, which
//! packs it.

#![forbid(unsafe_code)]

use super::g::G;
use crate::cpu::Guard;
use crate::sched::m::ThisM;
use crate::vm::Stack;

/// Notes that the running goroutine's stack is to be packed. Returns false if the goroutine has
/// finished rather than parked.
#[cold]
pub fn pack_after_switch(guard: &Guard) -> bool {
    let top = G::current(guard).stack().map(Stack::top);
    ThisM::get(guard).stack_to_pack.set(top);
    top.is_some()
}

/// On G0: packs the stack that [`pack_after_switch`] named, if there is one.
#[cold]
pub fn pack_now(guard: &Guard) {
    if let Some(top) = ThisM::get(guard).stack_to_pack.take() {
        Stack::pack_now(top);
    }
}
