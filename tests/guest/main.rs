//! The guest suite: each test boots a machine of its own. See docs/testing.md.
#![no_std]
#![no_main]

extern crate alloc;

mod support;

mod background;
mod barrier;
mod blocking;
mod bus;
mod channel;
mod chaos;
mod condvar;
mod context;
mod copy;
mod critical;
mod deadlock;
mod diagnostics;
mod ecosystem;
mod future;
mod gomaxprocs;
mod heap;
mod inheritance;
mod interrupts;
mod mutex;
#[cfg(feature = "net")]
mod net;
mod notify;
mod once;
mod overload;
mod packing;
mod pinning;
mod platform;
mod preemption;
mod priority;
mod refusal;
mod registers;
mod rw_lock;
mod scheduler;
mod scope;
mod select;
mod select_list;
mod semaphore;
mod services;
mod sleep;
mod smoke;
mod spawn;
mod stack;
mod timer;
mod wait_group;
