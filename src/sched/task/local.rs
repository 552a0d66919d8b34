//! Goroutine-local storage, in which a higher floor keeps memory from one call to the next.

use alloc::boxed::Box;
use core::cell::OnceCell;
use core::marker::PhantomData;
use core::ptr;

use super::g::G;
use crate::cpu::Guard;

/// Names one value in each goroutine, like `std::thread::LocalKey`. The value is dropped with the
/// descriptor, perhaps under the guard.
pub struct LocalKey<T> {
    /// Gives every key an address of its own.
    _size: u8,
    value: PhantomData<fn(T) -> T>,
}

/// One goroutine's values, as a list.
#[derive(Default)]
pub struct Locals(OnceCell<Box<Entry<dyn Send>>>);

#[repr(C)]
struct Entry<T: ?Sized> {
    /// The address of a `LocalKey<T>`.
    key: usize,
    next: Locals,
    value: T,
}

impl<T: Default + Send + 'static> LocalKey<T> {
    pub const fn new() -> Self {
        Self {
            _size: 0,
            value: PhantomData,
        }
    }

    /// The running goroutine's value, which is made at first use. The guard keeps out a handler,
    /// which would get the value of the goroutine that it interrupted.
    #[inline(always)]
    pub fn get<'a>(&'static self, guard: &'a Guard) -> &'a T {
        let key = ptr::from_ref(self).addr();
        let mut locals = &G::current_extras(guard).locals;
        loop {
            let entry = locals.0.get_or_init(|| Self::new_entry(key));
            if entry.key == key {
                // SAFETY: only this key makes entries with its address, and their values are `T`s.
                return unsafe { &(*ptr::from_ref(&**entry).cast::<Entry<T>>()).value };
            }
            locals = &entry.next;
        }
    }

    #[cold]
    fn new_entry(key: usize) -> Box<Entry<dyn Send>> {
        Box::new(Entry {
            key,
            next: Locals::default(),
            value: T::default(),
        })
    }
}
