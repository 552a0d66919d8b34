//! Go's goroutine runtime for bare-metal AArch64.
#![cfg_attr(not(test), no_std)]
// A host builds only the hardware-free modules, without the code that calls them.
#![cfg_attr(
    not(target_os = "none"),
    allow(dead_code, unused_imports, unused_macros)
)]

extern crate alloc;

#[cfg(target_os = "none")]
mod arch;
mod cpu;
#[cfg(target_os = "none")]
mod heap;
#[doc(hidden)]
pub mod machine;
pub mod trace;
#[cfg(any(target_os = "none", test))]
mod vm;
