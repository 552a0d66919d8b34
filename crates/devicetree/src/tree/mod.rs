//! The flattened device tree, read in place.
//!
//! [`DeviceTree::new`] checks the structure once, in time linear in its size and without
//! recursion. After that a node is only an offset, and walking cannot fail.
//!
//! The format is read here because `dtoolkit`, the nearest crate, rejects a whole tree for one name
//! of over 31 characters, which the trees of real boards have.

mod address;
mod blob;
mod interrupt;
mod node;

pub use address::DmaRange;
pub(crate) use address::physical;
pub use blob::{DeviceTree, MAX_TREE_SIZE, tree_size};
pub use node::{Node, Property};

/// The deepest nesting of nodes, as in Linux.
const MAX_DEPTH: usize = 64;
