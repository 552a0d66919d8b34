//! What the simulated machine tells loom, so that a model's threads behave as cores. Outside a
//! model, it changes nothing.
//!
//! Loom's objects cannot live in simulated RAM, which `vm` zeroes and copies. So each word that
//! matters has a shadow here: a cell for a word of a stack, and an atomic for a state word.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Acquire, Release};

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::AtomicUsize;

#[derive(Default)]
struct Model {
    /// The lock of `vm`.
    lock: Mutex<()>,
    /// Held for each access by a core that has not claimed the stack. An invalidation waits for it,
    /// as a broadcast TLBI and its DSB wait for the accesses that use the old translation.
    remote_access: Mutex<()>,
    /// Orders a copy before such accesses. On the machine the release-store of the page-table entry
    /// does that, but loom does not see the entries.
    copies: AtomicUsize,
    cells: Shadows<UnsafeCell<()>>,
    atomics: Shadows<AtomicUsize>,
}

/// Loom's objects by address, made at first use.
#[derive(Default)]
struct Shadows<T>(RefCell<HashMap<usize, Rc<T>>>);

impl<T: Default> Shadows<T> {
    fn at(&self, address: usize) -> Rc<T> {
        self.0.borrow_mut().entry(address).or_default().clone()
    }
}

thread_local! {
    /// All the threads of a model run on the thread of its test.
    static MODEL: RefCell<Option<Rc<Model>>> = const { RefCell::new(None) };
}

fn model() -> Option<Rc<Model>> {
    MODEL.with_borrow(Clone::clone)
}

/// Runs one execution of a model.
pub fn modelled(execution: impl FnOnce()) {
    MODEL.set(Some(Rc::default()));
    execution();
    MODEL.set(None);
}

/// Runs `step` under the lock of `vm`.
pub fn locked<R>(step: impl FnOnce() -> R) -> R {
    let model = model();
    let _held = model.as_ref().map(|model| model.lock.lock().unwrap());
    step()
}

/// Runs `access` as a core that has not claimed the stack.
pub fn remotely<R>(access: impl FnOnce() -> R) -> R {
    let model = model().expect("a model is running");
    let _held = model.remote_access.lock().unwrap();
    model.copies.fetch_add(0, Acquire);
    access()
}

pub fn wait_for_remote_accesses() {
    if let Some(model) = model() {
        drop(model.remote_access.lock().unwrap());
    }
}

/// Fails the model unless this use of `word` is ordered after every other.
pub fn record_use<T>(word: *const T) {
    if let Some(model) = model() {
        model.cells.at(word.addr()).with_mut(|_| {});
    }
}

pub fn record_copy(from: *const u8, to: *const u8, len: usize) {
    let Some(model) = model() else { return };
    for offset in (0..len).step_by(size_of::<usize>()) {
        record_use(from.wrapping_add(offset));
        record_use(to.wrapping_add(offset));
    }
    model.copies.fetch_add(0, Release);
}

/// An atomic in simulated RAM. In a model, its shadow is used instead.
#[repr(transparent)]
pub struct AtomicWord(std::sync::atomic::AtomicUsize);

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name(&self, $($argument: $type),*) $(-> $result)? {
            match model() {
                Some(model) => model.atomics.at(ptr::from_ref(self).addr()).$name($($argument),*),
                None => self.0.$name($($argument),*),
            }
        }
    )*};
}

impl AtomicWord {
    forward! {
        fn load(order: Ordering) -> usize;
        fn store(value: usize, order: Ordering);
        fn compare_exchange(old: usize, new: usize, set: Ordering, fetch: Ordering)
            -> Result<usize, usize>;
    }
}
