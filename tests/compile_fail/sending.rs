#![no_std]
#![no_main]

extern crate alloc;

use alloc::rc::Rc;
use core::cell::Cell;

use gobare::sync::{Mutex, OnceLock, RwLock};
use gobare::{chan, context::Context, current, go, runtime, scope};

fn a_mutex_guard(mutex: &'static Mutex<u8>) {
    let guard = mutex.lock();
    // error: cannot be sent between threads safely
    go(move || drop(guard));
}

fn the_guards_of_a_reader_writer_lock(lock: &'static RwLock<u8>) {
    let (reading, writing) = (lock.read(), lock.write());
    // error: cannot be sent between threads safely
    go(move || drop(reading));
    // error: cannot be sent between threads safely
    go(move || drop(writing));
}

fn the_current_goroutine() {
    let me = current();
    // error: cannot be sent between threads safely
    go(move || me.id());
    // error: cannot be sent between threads safely
    go(current);
}

fn a_thread_lock() {
    let pinned = runtime::lock_os_thread();
    // error: cannot be sent between threads safely
    go(move || drop(pinned));
}

fn a_channel_of_what_must_stay() {
    let (tx, rx) = chan::unbounded::<Rc<u8>>();
    // error: `Rc<u8>` cannot be sent between threads safely
    go(move || drop(tx));
    // error: `Rc<u8>` cannot be sent between threads safely
    go(move || drop(rx));
}

fn a_cell_to_share(cell: &Cell<u8>, once: &'static OnceLock<Cell<u8>>) {
    // error: `Cell<u8>` cannot be shared between threads safely
    scope(|s| drop(s.go(|| cell.set(1))));
    // error: `Cell<u8>` cannot be shared between threads safely
    go(|| once.wait().set(1));
    // error: `Cell<u8>` cannot be shared between threads safely
    Context::background().with_value(cell.clone());
}
