//! From the first Rust on each core to the program's `main`.

pub mod arguments;
#[cfg(target_os = "none")]
mod cores;
#[cfg(target_os = "none")]
mod primary;
#[cfg(target_os = "none")]
pub mod program;
#[cfg(target_os = "none")]
mod seam;
