//! Frames, translation tables, stacks and packed stacks. docs/stacks.md has the design.
//!
//! A stack fault can arrive at any instruction, under any other lock. So this module runs only on
//! G0 with interrupts masked, behind one lock of its own, and calls nothing above it. It reaches
//! memory through the linear map, which never faults.
//!
//! [`space::AddressSpace`] is the state behind the lock. Each of its methods is one short step,
//! which either completes or says how many frames it lacks. `operations` repeats steps, with
//! interrupts unmasked in between. A caller that cannot unmask takes one step, and `watermark` sees
//! to it that one is enough.
//!
//! All but `native` reaches the machine only through `hardware`, which host tests simulate.

mod bitmap;
mod contiguous;
mod frame;
mod free_map;
mod growth;
mod layout;
mod operations;
mod packing;
mod pool;
mod ranges;
mod reclaim;
mod regions;
mod relaxed;
mod running;
mod slabs;
mod slots;
mod space;
mod stack;
mod state;
mod tables;
mod watermark;

#[cfg(not(test))]
mod native;
#[cfg(test)]
mod tests;

cfg_select! {
    test => {
        use tests::hardware;
    }
    _ => {
        use native::hardware;
        pub use native::*;
    }
}

pub use bitmap::Bitmap;
pub use frame::linear;
pub use growth::Fault;
pub use hardware::paging::PAGE;
pub use operations::*;
pub use relaxed::RelaxedAccess;
pub use slabs::{Link, MIN_ALIGN, SizeClass, Spans};
pub use space::{AllocPriority, OutOfMemory, Usage};
pub use stack::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, Stack};

/// What `gobare.poison=1` fills memory with.
pub const POISON: u8 = 0xa5;
