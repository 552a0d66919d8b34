//! The parts of `vm` that build only for the real machine.

pub mod assist;
mod device_memory;
pub mod fault;
pub(super) mod hardware;
mod heap_pages;
mod kernel_map;
mod lock;
pub mod scavenger;

pub use device_memory::{Caching, DeviceMemory};
pub use heap_pages::*;
pub use kernel_map::{MapError, init, map_device, map_tree, prepare_core, system_stack};
pub use lock::try_usage;
