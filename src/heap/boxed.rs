//! `Box::try_new`, which stable Rust lacks.

use alloc::alloc::alloc;
use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

use crate::vm::OutOfMemory;

pub fn try_box<T>(value: T) -> Result<Box<T>, OutOfMemory> {
    const { assert!(size_of::<T>() != 0) };
    // SAFETY: the layout is not empty, and a box may own a block of that layout once it is filled.
    unsafe {
        let block = NonNull::new(alloc(Layout::new::<T>())).ok_or(OutOfMemory)?;
        block.cast().write(value);
        Ok(Box::from_raw(block.cast().as_ptr()))
    }
}
