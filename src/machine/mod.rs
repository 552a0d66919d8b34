//! The machine as its device tree describes it, and the drivers that booting needs.
