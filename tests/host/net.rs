//! The network's tables.

extern crate alloc;

#[path = "../../src/net/stack/map.rs"]
pub mod map;
