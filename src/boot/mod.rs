//! From the first Rust on each core to the program's `main`.

mod arguments;
pub mod cores;
pub mod primary;
pub mod program;
