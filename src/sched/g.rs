//! G: a goroutine's descriptor.
//!
//! Who may touch a field:
//! - *holder*: the goroutine itself while it runs, and otherwise whoever has claimed it as its
//!   waker or taken it off a queue;
//! - *anyone*: atomics, which diagnostics read under the registry's lock;
//! - a link belongs to the lock of the list that it is on.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, OnceCell, UnsafeCell};
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::panic::Location;
use core::ptr::{self, NonNull};
use core::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::*,
};

use intrusive_collections::{LinkedListLink, UnsafeRef};

use super::job::Shape;
use super::priority::{Priority, Route};
use super::wait_queue::Waiter;
use super::{Timer, WaitReason};
use crate::arch::local::TaskHead;
use crate::cpu::Guard;
use crate::vm::Stack;

#[repr(C)]
pub struct G {
    head: TaskHead,
    /// Holder: it has no stack yet, or must give up the P that resumes it.
    pub(super) needs_setup: Cell<bool>,
    /// Anyone: `RUNNABLE`, or one more than the number of a [`WaitReason`].
    state: AtomicU8,
    pub route: Route,
    /// Anyone: it is inside `blocking`.
    pub(super) blocking: AtomicBool,
    /// The registry list that it is on.
    pub(super) home: u8,
    /// The tag of the shared queue that it is on, or 0. Written under that queue's lock.
    pub(super) queued_in: AtomicU8,
    /// Which of several rival wakers has claimed it: see `wait_queue`.
    pub(super) winner: AtomicU32,
    /// Anyone: how many mutexes name it as their owner.
    pub(super) locks_held: AtomicU32,
    /// 0 for a descriptor that is not a goroutine. It and `shape` break up runs of zeros that the
    /// compiler would call `memset` for.
    pub id: u64,
    /// Anyone: null until it first runs.
    stack: AtomicPtr<Stack>,
    /// Anyone: null until it is needed, then fixed.
    extras: AtomicPtr<Extras>,
    pub(super) shape: &'static Shape,
    /// See `job`.
    pub(super) join: AtomicUsize,
    /// Anyone: in ticks of the counter.
    pub(super) cpu_time: AtomicU64,
    pub(super) queue_link: LinkedListLink,
    pub(super) registry_link: LinkedListLink,
    pub spawned_at: &'static Location<'static>,
    pub(super) waiter: UnsafeCell<MaybeUninit<Waiter>>,
    pub(super) timer: UnsafeCell<MaybeUninit<Timer>>,
}

// A million parked goroutines pay for every byte.
const _: () = assert!(size_of::<G>() <= 192);

// SAFETY: the rules at the top of this file.
unsafe impl Sync for G {}
// SAFETY: as above.
unsafe impl Send for G {}

const RUNNABLE: u8 = 0;

/// The state word of a descriptor without a stack. A switch to it ends up in the scheduler.
static NO_STACK: AtomicUsize = AtomicUsize::new(0);

/// What few goroutines need.
#[derive(Default)]
pub struct Extras {
    pub name: Option<String>,
    /// The priority that it was given, whatever it inherits or forfeits.
    pub priority: Priority,
    /// The core that it was pinned to from the start.
    pub core: Option<usize>,
    /// Holder: how many of its `lock_os_thread` guards are alive.
    pub(super) pins: Cell<usize>,
    /// Holder: the wait nodes of its selects, kept from one to the next.
    pub(super) waiters: UnsafeCell<Vec<Waiter>>,
    /// Holder, under the guard: what `chan::Select` keeps from one use to the next.
    pub select_memory: OnceCell<Box<dyn Any>>,
}

impl G {
    #[inline(always)]
    pub(super) const fn new(
        id: u64,
        home: u8,
        shape: &'static Shape,
        spawned_at: &'static Location<'static>,
    ) -> Self {
        Self {
            head: TaskHead::guarded(),
            needs_setup: Cell::new(true),
            state: AtomicU8::new(RUNNABLE),
            route: Route::new(),
            blocking: AtomicBool::new(false),
            home,
            queued_in: AtomicU8::new(0),
            winner: AtomicU32::new(0),
            locks_held: AtomicU32::new(0),
            stack: AtomicPtr::new(ptr::null_mut()),
            extras: AtomicPtr::new(ptr::null_mut()),
            join: AtomicUsize::new(0),
            cpu_time: AtomicU64::new(0),
            queue_link: LinkedListLink::new(),
            registry_link: LinkedListLink::new(),
            id,
            shape,
            spawned_at,
            waiter: UnsafeCell::new(MaybeUninit::uninit()),
            timer: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// A descriptor that stands for no goroutine, such as a core's G0.
    pub(super) const fn stand_in() -> Self {
        let mut g = Self::new(0, 0, &Shape::NONE, Location::caller());
        g.needs_setup = Cell::new(false);
        g.stack = AtomicPtr::new((&raw const NO_STACK).cast_mut().cast());
        g
    }

    pub fn is_stand_in(&self) -> bool {
        self.id == 0
    }

    pub(super) fn head(&self) -> &TaskHead {
        &self.head
    }

    #[inline(always)]
    pub(super) fn mark_waiting(&self, reason: WaitReason) {
        self.state.store(reason as u8 + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn mark_runnable(&self) {
        self.state.store(RUNNABLE, Relaxed);
    }

    pub fn waits_for(&self) -> Option<WaitReason> {
        let number = self.state.load(Relaxed).checked_sub(1)?;
        Some(WaitReason::ALL[usize::from(number)])
    }

    pub fn is_blocking(&self) -> bool {
        self.blocking.load(Relaxed)
    }

    /// Its stack, which lives until the goroutine has left the registry.
    #[inline(always)]
    pub fn stack(&self) -> Option<&'static Stack> {
        if self.is_stand_in() {
            return None;
        }
        // SAFETY: only `set_stack` writes the field of a real goroutine.
        unsafe { self.stack.load(Acquire).as_ref() }
    }

    /// # Safety
    /// The caller is the holder of a goroutine that has been given a stack.
    #[inline(always)]
    pub(super) unsafe fn own_stack(&self) -> &'static Stack {
        // SAFETY: the caller's promise.
        unsafe { &*self.stack.load(Relaxed) }
    }

    /// # Safety
    /// As for [`own_stack`](Self::own_stack), but a stand-in will do.
    #[inline(always)]
    pub(super) unsafe fn stack_word(&self) -> &'static AtomicUsize {
        // SAFETY: a `Stack` begins with its state word.
        unsafe { &*self.stack.load(Relaxed).cast() }
    }

    #[inline(always)]
    pub(super) fn set_stack(&self, stack: &'static Stack) {
        self.stack.store(ptr::from_ref(stack).cast_mut(), Release);
        self.needs_setup.set(false);
    }

    #[inline(always)]
    pub fn extras(&self) -> Option<&Extras> {
        // SAFETY: the box lives as long as the descriptor.
        unsafe { self.extras.load(Acquire).as_ref() }
    }

    /// For the holder only.
    #[inline(always)]
    pub fn extras_or_default(&self) -> &Extras {
        self.extras()
            .unwrap_or_else(|| self.set_extras(Box::default()))
    }

    #[cold]
    pub(super) fn set_extras(&self, extras: Box<Extras>) -> &Extras {
        let extras = Box::into_raw(extras);
        self.extras.store(extras, Release);
        // SAFETY: as in `extras`.
        unsafe { &*extras }
    }

    pub fn name(&self) -> Option<&str> {
        self.extras()?.name.as_deref()
    }
}

impl Drop for G {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        unsafe fn drop_extras(extras: *mut Extras) {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(extras) });
        }
        let extras = *self.extras.get_mut();
        if !extras.is_null() {
            // SAFETY: it came from a box, which nobody else can reach any more.
            unsafe { drop_extras(extras) };
        }
    }
}

/// A pointer to a live descriptor. It is not a reference, because the goroutine can finish on
/// another core as soon as its holder has put it on a queue: after that it must not be used.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct GPtr(pub(super) NonNull<G>);

// SAFETY: `G` is `Sync`.
unsafe impl Send for GPtr {}

impl GPtr {
    /// The running goroutine: in a handler the one it interrupted, and G0 if there is none.
    #[inline(always)]
    pub fn current(guard: &Guard) -> Self {
        Self(guard.task().cast())
    }

    /// As [`current`](Self::current). The answer does not depend on the core, so it needs no guard.
    #[inline(always)]
    pub fn running() -> Self {
        // SAFETY: the register always names the head of a descriptor.
        Self(unsafe { NonNull::new_unchecked(crate::arch::local::task().cast_mut().cast()) })
    }

    #[inline(always)]
    pub(super) fn task(self) -> *const TaskHead {
        self.0.as_ptr().cast()
    }

    /// A number that no other live goroutine has. Its low three bits are zero.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    /// # Safety
    /// `address` came from [`address`](Self::address), and that descriptor is alive.
    #[inline(always)]
    pub unsafe fn from_address(address: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) })
    }
}

impl Deref for GPtr {
    type Target = G;

    #[inline(always)]
    fn deref(&self) -> &G {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }
}

impl From<GPtr> for UnsafeRef<G> {
    #[inline(always)]
    fn from(g: GPtr) -> Self {
        // SAFETY: a descriptor leaves every list before it is freed.
        unsafe { Self::from_raw(g.0.as_ptr()) }
    }
}

impl From<UnsafeRef<G>> for GPtr {
    #[inline(always)]
    fn from(g: UnsafeRef<G>) -> Self {
        // SAFETY: it was made from a `GPtr`.
        Self(unsafe { NonNull::new_unchecked(UnsafeRef::into_raw(g)) })
    }
}
