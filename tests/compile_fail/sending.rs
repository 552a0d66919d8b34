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

fn a_read_guard(lock: &'static RwLock<u8>) {
    let guard = lock.read();
    // error: cannot be sent between threads safely
    go(move || drop(guard));
}

fn a_write_guard(lock: &'static RwLock<u8>) {
    let guard = lock.write();
    // error: cannot be sent between threads safely
    go(move || drop(guard));
}

fn the_current_goroutine() {
    let me = current();
    // error: cannot be sent between threads safely
    go(move || me.id());
}

fn the_current_goroutine_as_a_result() {
    // error: cannot be sent between threads safely
    go(current);
}

fn a_thread_lock() {
    let pinned = runtime::lock_os_thread();
    // error: cannot be sent between threads safely
    go(move || drop(pinned));
}

fn a_sender_of_what_must_stay(tx: chan::Sender<Rc<u8>>) {
    // error: `Rc<u8>` cannot be sent between threads safely
    go(move || drop(tx));
}

fn a_receiver_of_what_must_stay(rx: chan::Receiver<Rc<u8>>) {
    // error: `Rc<u8>` cannot be sent between threads safely
    go(move || drop(rx));
}

fn a_cell_into_a_scope(cell: &Cell<u8>) {
    // error: `Cell<u8>` cannot be shared between threads safely
    scope(|s| drop(s.go(|| cell.set(1))));
}

fn a_cell_in_a_once_lock(once: &'static OnceLock<Cell<u8>>) {
    // error: `Cell<u8>` cannot be shared between threads safely
    go(|| once.wait().set(1));
}

fn a_cell_in_a_context(cell: Cell<u8>) {
    // error: `Cell<u8>` cannot be shared between threads safely
    Context::background().with_value(cell);
}
