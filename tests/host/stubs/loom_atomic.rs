//! `cpu::atomic` on loom, and [`model`], which runs a model that uses it.
//!
//! The kernel makes its atomics and locks in `const fn`s and keeps them in statics. Loom's can only be
//! made at run time, and last for one execution. So each of these is bound to one of loom's at its
//! first use in an execution, and starts again from its initial value in the next.

use std::cell::{RefCell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::{MaybeUninit, replace};
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::rc::Rc;
pub use std::sync::atomic::Ordering;
use std::sync::atomic::{self, Ordering::Relaxed};

pub use loom::sync::atomic::fence;
use loom::sync::{Condvar, Mutex};

/// The most atomics that one execution can use.
const WORDS: usize = 96;

struct Execution {
    id: u64,
    /// All made before any thread starts, since loom counts making one as a write.
    words: Vec<Rc<loom::sync::atomic::AtomicU64>>,
    words_bound: usize,
    /// Not loom's mutex alone, whose `try_lock` can block.
    locks: Vec<Rc<(Mutex<bool>, Condvar)>>,
}

thread_local! {
    /// All the threads of a model run on the thread of its test.
    static EXECUTION: RefCell<Option<Execution>> = const { RefCell::new(None) };
}

/// Runs `scenario` under every schedule with at most `preemptions`, or under all for `None`. It fails
/// if one deadlocks.
pub fn model(preemptions: impl Into<Option<usize>>, scenario: impl Fn() + Send + Sync + 'static) {
    static LAST_ID: atomic::AtomicU64 = atomic::AtomicU64::new(0);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions.into();
    builder.max_branches = 10_000;
    builder.check(move || {
        EXECUTION.set(Some(Execution {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            words: (0..WORDS).map(|_| Rc::default()).collect(),
            words_bound: 0,
            locks: Vec::new(),
        }));
        scenario();
    });
}

/// The execution that an object was last used in, and its index there. 0 if it has not been used.
struct Binding(atomic::AtomicU64);

impl Binding {
    const fn new() -> Self {
        Self(atomic::AtomicU64::new(0))
    }

    /// `bind` gives an index for this execution. It is told whether an earlier one used the object.
    fn with<R>(
        &self,
        bind: impl FnOnce(&mut Execution, bool) -> usize,
        get: impl FnOnce(&Execution, usize) -> R,
    ) -> R {
        EXECUTION.with_borrow_mut(|execution| {
            let execution = execution.as_mut().expect("it runs in `model`");
            let old = self.0.load(Relaxed);
            if old >> 16 != execution.id {
                let index = bind(execution, old != 0);
                self.0.store(execution.id << 16 | index as u64, Relaxed);
            }
            get(execution, self.0.load(Relaxed) as u16 as usize)
        })
    }
}

/// A value that fits in a word.
pub trait Bits: Copy {
    /// It is kept in the word's top bits, so that arithmetic wraps as its own does.
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! integers {
    ($($atomic:ident: $integer:ty),*) => {$(
        pub type $atomic = Atomic<$integer>;

        impl Bits for $integer {
            fn to_word(self) -> u64 {
                (self as u64) << (64 - Self::BITS)
            }

            fn from_word(word: u64) -> Self {
                (word >> (64 - Self::BITS)) as Self
            }
        }
    )*};
}
integers!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);

pub type AtomicBool = Atomic<bool>;
pub type AtomicPtr<T> = Atomic<*mut T>;

impl Bits for bool {
    fn to_word(self) -> u64 {
        self.into()
    }

    fn from_word(word: u64) -> Self {
        word != 0
    }
}

impl<T> Bits for *mut T {
    fn to_word(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_word(word: u64) -> Self {
        ptr::with_exposed_provenance_mut(word as usize)
    }
}

/// Loom's word starts at zero, so it holds the value minus `initial`.
pub struct Atomic<T> {
    initial: T,
    binding: Binding,
}

// SAFETY: `initial` is never written, and a pointer in it is only copied.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Bits + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Bits> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        let binding = Binding::new();
        Self { initial, binding }
    }

    fn word(&self) -> Rc<loom::sync::atomic::AtomicU64> {
        let bind = |execution: &mut Execution, _| {
            assert!(execution.words_bound < WORDS, "raise `WORDS`");
            execution.words_bound += 1;
            execution.words_bound - 1
        };
        self.binding
            .with(bind, |execution, index| execution.words[index].clone())
    }

    fn encode(&self, value: T) -> u64 {
        value.to_word().wrapping_sub(self.initial.to_word())
    }

    fn decode(&self, word: u64) -> T {
        T::from_word(word.wrapping_add(self.initial.to_word()))
    }

    fn decode_either(&self, result: Result<u64, u64>) -> Result<T, T> {
        result
            .map(|word| self.decode(word))
            .map_err(|word| self.decode(word))
    }

    pub fn load(&self, order: Ordering) -> T {
        self.decode(self.word().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.word().store(self.encode(value), order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.word().swap(self.encode(value), order))
    }

    pub fn compare_exchange(&self, old: T, new: T, set: Ordering, fetch: Ordering) -> Result<T, T> {
        let (old, new) = (self.encode(old), self.encode(new));
        self.decode_either(self.word().compare_exchange(old, new, set, fetch))
    }

    pub fn compare_exchange_weak(
        &self,
        old: T,
        new: T,
        set: Ordering,
        fetch: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(old, new, set, fetch)
    }

    pub fn try_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let change = |word| change(self.decode(word)).map(|value| self.encode(value));
        self.decode_either(self.word().fetch_update(set, fetch, change))
    }

    pub fn update(&self, set: Ordering, fetch: Ordering, mut change: impl FnMut(T) -> T) -> T {
        let (Ok(old) | Err(old)) = self.try_update(set, fetch, |old| Some(change(old)));
        old
    }

    pub fn fetch_add(&self, amount: T, order: Ordering) -> T {
        self.decode(self.word().fetch_add(amount.to_word(), order))
    }

    pub fn fetch_sub(&self, amount: T, order: Ordering) -> T {
        self.decode(self.word().fetch_sub(amount.to_word(), order))
    }

    // The offset does not commute with these two, so they are one step only if it is zero.

    pub fn fetch_or(&self, bits: T, order: Ordering) -> T {
        match self.initial.to_word() {
            0 => self.decode(self.word().fetch_or(bits.to_word(), order)),
            _ => self.update(order, Relaxed, |old| {
                T::from_word(old.to_word() | bits.to_word())
            }),
        }
    }

    pub fn fetch_and(&self, bits: T, order: Ordering) -> T {
        match self.initial.to_word() {
            0 => self.decode(self.word().fetch_and(bits.to_word(), order)),
            _ => self.update(order, Relaxed, |old| {
                T::from_word(old.to_word() & bits.to_word())
            }),
        }
    }
}

/// A lock that blocks, so that loom need not explore its spinning.
pub struct SpinMutex<T, R> {
    value: UnsafeCell<T>,
    /// The bytes of the first value. Only a static outlives an execution, and its value is a constant.
    initial: MaybeUninit<T>,
    binding: Binding,
    relax: PhantomData<R>,
}

// SAFETY: it is a mutex.
unsafe impl<T: Send, R> Sync for SpinMutex<T, R> {}

pub struct SpinMutexGuard<'a, T, R>(&'a SpinMutex<T, R>);

impl<T, R> SpinMutex<T, R> {
    pub const fn new(value: T) -> Self {
        Self {
            // SAFETY: the copy is never dropped.
            initial: unsafe { (&raw const value).cast::<MaybeUninit<T>>().read() },
            value: UnsafeCell::new(value),
            binding: Binding::new(),
            relax: PhantomData,
        }
    }

    fn state(&self) -> Rc<(Mutex<bool>, Condvar)> {
        let bind = |execution: &mut Execution, was_used| {
            if was_used {
                // SAFETY: no thread of this execution has used the value, and a constant can be copied.
                unsafe { self.value.get().write(self.initial.assume_init_read()) };
            }
            execution.locks.push(Rc::default());
            execution.locks.len() - 1
        };
        self.binding
            .with(bind, |execution, index| execution.locks[index].clone())
    }

    pub fn lock(&self) -> SpinMutexGuard<'_, T, R> {
        let (held, released) = &*self.state();
        let mut held = held.lock().unwrap();
        while replace(&mut *held, true) {
            held = released.wait(held).unwrap();
        }
        SpinMutexGuard(self)
    }

    pub fn try_lock(&self) -> Option<SpinMutexGuard<'_, T, R>> {
        let was_held = replace(&mut *self.state().0.lock().unwrap(), true);
        (!was_held).then(|| SpinMutexGuard(self))
    }

    /// # Safety
    /// The caller holds the lock.
    pub unsafe fn force_unlock(&self) {
        // Loom cannot be entered again once a model has failed.
        if !std::thread::panicking() {
            let (held, released) = &*self.state();
            *held.lock().unwrap() = false;
            released.notify_one();
        }
    }

    pub fn as_mut_ptr(&self) -> *mut T {
        self.value.get()
    }
}

impl<T, R> Deref for SpinMutexGuard<'_, T, R> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T, R> DerefMut for SpinMutexGuard<'_, T, R> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T, R> Drop for SpinMutexGuard<'_, T, R> {
    fn drop(&mut self) {
        // SAFETY: the lock is held.
        unsafe { self.0.force_unlock() }
    }
}
