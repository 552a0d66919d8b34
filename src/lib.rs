//! Go's goroutine runtime for bare-metal AArch64.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[cfg(target_os = "none")]
mod arch;
#[doc(hidden)]
pub mod machine;
