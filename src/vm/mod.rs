//! Frames, translation tables, stacks and the store of packed stacks. docs/stacks.md has the design.
//!
//! A stack fault can arrive at any instruction, under any other lock. So this module runs only on
//! G0 with interrupts masked, behind one lock of its own, and calls nothing above it. It reaches
//! memory through the linear map, which never faults.
//!
//! [`space::AddressSpace`] is the state behind the lock. Each of its operations is one short step, which
//! either completes or says how many frames it lacks. `system` takes the lock, and repeats steps
//! with interrupts open in between.

mod state;

cfg_select! {
    loom => {}
    _ => {
        mod bitmap;
        mod relaxed;
        mod frame;
        mod growth;
        #[cfg_attr(test, path = "tests/hardware.rs")]
        mod hardware;
        mod layout;
        mod packing;
        mod pool;
        mod ranges;
        mod reclaim;
        mod regions;
        mod slabs;
        mod slots;
        mod space;
        mod stack;
        mod tables;

        pub use hardware::paging::PAGE;
    }
}

cfg_select! {
    target_os = "none" => {
        mod contiguous;
        mod heap_pages;
        mod kernel_map;
        pub mod scavenger;
        mod operations;

        pub use contiguous::{Caching, take_contiguous};
        pub use relaxed::RelaxedAccess;
        pub use growth::Fault;
        pub use heap_pages::*;
        pub use kernel_map::{MapError, init, map_device, map_tree, prepare_core, system_stack};
        pub use slabs::{SizeClass, MIN_ALIGN, Link, Spans};
        pub use space::{AllocPriority, OutOfMemory, Usage};
        pub use stack::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, Stack};
        pub use operations::*;
    }
    loom => {
        #[path = "tests/claim.rs"]
        mod tests;
    }
    _ => {
        mod tests;
    }
}

/// What `gobare.poison=1` fills memory with.
pub const POISON: u8 = 0xa5;
