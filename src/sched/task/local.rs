//! Goroutine-local storage, in which a higher floor keeps memory from one call to the next.

use alloc::boxed::Box;
use core::cell::OnceCell;
use core::iter::successors;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicU8;

use super::g::G;
use crate::cpu::Guard;
use crate::heap::try_box;
use crate::vm::AllocPriority;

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

    /// The running goroutine's value, if it has been [made](Self::init). The guard keeps out a handler,
    /// which would get the value of the goroutine that it interrupted.
    #[inline(always)]
    pub fn get<'a>(&'static self, guard: &'a Guard) -> Option<&'a T> {
        let mut entry = G::current(guard).extras()?.locals.0.get()?;
        while entry.key != self.id() {
            entry = entry.next.0.get()?;
        }
        // SAFETY: only this key makes entries with its address, and their values are `T`s.
        Some(unsafe { &(*ptr::from_ref(&**entry).cast::<Entry<T>>()).value })
    }

    /// Makes the running goroutine's value, unless it has one or there is no memory.
    #[cold]
    #[inline(never)]
    pub fn init(&'static self) {
        if self.get(&Guard::enter()).is_some() || !G::init_current_extras() {
            return;
        }
        let (key, next, value) = (self.id(), Locals::default(), T::default());
        let Ok(entry) = try_box(Entry { key, next, value }, AllocPriority::Program) else {
            return;
        };
        // If a handler has added one meanwhile, that comes first and this is never used.
        let guard = Guard::enter();
        let first = &G::current_extras(&guard).locals;
        let last = successors(Some(first), |locals| Some(&locals.0.get()?.next)).last();
        last.unwrap_or(first).0.get_or_init(|| entry);
    }

    #[inline(always)]
    fn id(&'static self) -> usize {
        ptr::from_ref(self).addr()
    }
}
