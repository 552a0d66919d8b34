//! The boot argument `gobare.pack=always`, which packs every stack whenever its goroutine parks.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::attention::PACK;
use super::g::GPtr;
use super::m::M;
use crate::cpu::{Guard, MAX_CORES, PerCore};
use crate::vm::Stack;

/// The top of the stack that each core is to pack as soon as it has left it, or 0.
static TO_PACK: PerCore<AtomicUsize> = PerCore::new([const { AtomicUsize::new(0) }; MAX_CORES]);

/// Has every stack packed whenever its goroutine parks, to test that nothing can tell.
pub fn pack_at_every_park() {
    (0..MAX_CORES).for_each(|core| M::of(core).attention.set(PACK));
}

/// Notes that the running goroutine must be packed once the core has switched to the scheduler.
/// Returns false if it has finished rather than parked.
#[cold]
pub(super) fn pack_later(guard: &Guard) -> bool {
    let g = GPtr::current(guard);
    if !g.is_stand_in() {
        // SAFETY: the goroutine is running.
        TO_PACK
            .get(guard)
            .store(unsafe { g.own_stack() }.top(), Relaxed);
    }
    !g.is_stand_in()
}

/// Packs the stack that [`pack_later`] named, if there is one.
#[cold]
pub(super) fn pack_parked(guard: &Guard) {
    match TO_PACK.get(guard).swap(0, Relaxed) {
        0 => {}
        top => Stack::pack_now(top),
    }
}
