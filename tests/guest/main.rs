//! The guest suite: each test boots a machine of its own. See docs/testing.md.
#![no_std]
#![no_main]

extern crate alloc;

mod support;
