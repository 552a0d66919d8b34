//! Goroutine-local storage, in which a higher floor keeps memory from one call to the next.

use alloc::boxed::Box;
use core::cell::OnceCell;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicU8;

use super::g::G;
use crate::cpu::Guard;

/// Names one value in each goroutine, like `std::thread::LocalKey`. The value is dropped with the
/// descriptor, perhaps under the guard.
pub struct LocalKey<T> {
    /// Gives every key an address of its own: unlike constants, values that can change are not merged.
    _unique: AtomicU8,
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
            _unique: AtomicU8::new(0),
            value: PhantomData,
        }
    }

    /// The running goroutine's value, which is made at first use. The guard keeps out a handler,
    /// which would get the value of the goroutine that it interrupted.
    #[inline(always)]
    pub fn get<'a>(&'static self, guard: &'a Guard) -> &'a T {
        let (key, locals) = (ptr::from_ref(self).addr(), &G::current_extras(guard).locals);
        let entry = match locals.0.get() {
            Some(first) if first.key == key => &**first,
            _ => Self::find_or_add(locals, key),
        };
        // SAFETY: only this key makes entries with its address, and their values are `T`s.
        unsafe { &(*ptr::from_ref(entry).cast::<Entry<T>>()).value }
    }

    #[cold]
    #[inline(never)]
    fn find_or_add(mut locals: &Locals, key: usize) -> &Entry<dyn Send> {
        loop {
            let entry = locals.0.get_or_init(|| {
                let (next, value) = (Locals::default(), T::default());
                Box::new(Entry { key, next, value })
            });
            if entry.key == key {
                return entry;
            }
            locals = &entry.next;
        }
    }
}
