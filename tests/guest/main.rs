//! The guest suite: each test boots a machine of its own. See docs/testing.md.
#![no_std]
#![no_main]

extern crate alloc;

mod support;

mod blocking;
mod channel;
mod chaos;
mod critical;
mod deadlock;
mod diagnostics;
mod gomaxprocs;
mod mutex;
mod pinning;
mod preemption;
mod registers;
mod scheduler;
mod scope;
mod select;
mod sleep;
mod smoke;
mod spawn;
mod wait_group;
