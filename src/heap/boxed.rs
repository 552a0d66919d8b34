//! Boxes whose allocation may be refused.

use alloc::boxed::Box;

use super::{BlockLayout, allocate, allocate_after_refill, allocate_large};
use crate::cpu::Guard;
use crate::vm::AllocPriority;

/// `Box::try_new`, which stable Rust lacks, at a priority of the caller's choosing. A refusal gives
/// `value` back.
pub fn try_box<T>(value: T, priority: AllocPriority) -> Result<Box<T>, T> {
    const { assert!(size_of::<T>() > 0) };
    let layout = const { BlockLayout::of(core::alloc::Layout::new::<T>()) };
    let block = match layout.class {
        // A large block takes many steps, which need no guard.
        None => allocate_large(layout.layout),
        Some(class) => {
            let block = allocate(&Guard::enter(), &layout, priority);
            block.or_else(|| allocate_after_refill(class))
        }
    };
    let Some(block) = block else {
        return Err(value);
    };
    // SAFETY: the block has the layout of a `T`, and the global allocator frees such blocks.
    unsafe {
        block.cast().write(value);
        Ok(Box::from_raw(block.cast().as_ptr()))
    }
}
