//! G: a goroutine's descriptor.
//!
//! Any core that can reach a descriptor may read its atomics. Who may write a field:
//! - *owner*: the goroutine itself while it runs, and otherwise whoever has its
//!   [`Waiting`](super::state::Waiting) or [`Runnable`](super::state::Runnable);
//! - a link, and `queued_in`: the holder of the lock of the list that it is on.

use alloc::boxed::Box;
use alloc::string::String;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::panic::Location;
use core::ptr;
use core::time::Duration;

use intrusive_collections::LinkedListLink;

use super::attrs::{Priority, SchedAttrs};
use super::held::{Boosts, HeldLocks};
use super::join::JoinWord;
use super::local::Locals;
use super::spawn::Vtable;
use super::state::Status;
use crate::arch::local::TaskHead;
use crate::cpu::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};
use crate::cpu::{Guard, clock};
use crate::heap::try_box;
use crate::upcall::{WaitStorage, WakeClaim};
use crate::vm::AllocPriority;
use crate::vm::Stack;

#[repr(C)]
pub struct G {
    head: TaskHead,
    /// The core whose registry shard lists it. It is set once, as it is listed.
    pub(super) spawned_on: AtomicU8,
    pub attrs: SchedAttrs,
    pub(super) status: Status,
    /// Owner: it is inside `blocking`.
    blocking: AtomicBool,
    /// The tag of the shared queue that it is on, or 0.
    pub(in crate::sched) queued_in: AtomicU8,
    /// Owner: it has no stack yet, or must hand off the P that resumes it.
    needs_setup: AtomicBool,
    pub wake_claim: WakeClaim,
    pub boosts: Boosts,
    /// The descriptor is not freed while it holds a lock.
    pub held: HeldLocks,
    /// 0 for a placeholder. It, `needs_setup` and `vtable` break up runs of zeros that the compiler
    /// would call `memset` for.
    pub id: u64,
    /// Owner: null until it first runs.
    stack: AtomicPtr<Stack>,
    /// Owner: null until it is needed, then fixed.
    extras: AtomicPtr<Extras>,
    pub(super) vtable: &'static Vtable,
    pub(super) join: JoinWord,
    /// In ticks of the counter.
    pub(in crate::sched) cpu_ticks: AtomicU64,
    pub(in crate::sched) queue_link: LinkedListLink,
    pub(super) registry_link: LinkedListLink,
    pub spawned_at: &'static Location<'static>,
    pub wait_storage: UnsafeCell<MaybeUninit<WaitStorage>>,
}

// A million parked goroutines pay for every byte.
#[cfg(not(loom))]
const _: () = assert!(size_of::<G>() <= 192);

// SAFETY: the links change only under their lists' locks. `wait_storage` gives no safe access, and
// `Locals` gives it only to the running goroutine. The rest is atomic or constant.
unsafe impl Sync for G {}
// SAFETY: as above, and the values in `Locals` are `Send`.
unsafe impl Send for G {}

/// The state word of a placeholder. It reads as a stack in use, so a switch to a placeholder ends
/// up in `schedule`.
static NO_STACK: AtomicUsize = AtomicUsize::new(0);

/// What few goroutines need.
#[derive(Default)]
pub struct Extras {
    pub name: Option<String>,
    /// The priority that it was given, whatever boost or demotion applies.
    pub base_priority: Priority,
    /// The core that it was pinned to from the start.
    pub core: Option<usize>,
    /// Owner: how many of its `lock_os_thread` guards are alive.
    pub thread_locks: AtomicUsize,
    pub locals: Locals,
}

impl G {
    #[inline(always)]
    pub(super) const fn new(
        id: u64,
        vtable: &'static Vtable,
        spawned_at: &'static Location<'static>,
    ) -> Self {
        Self {
            head: TaskHead::guarded(),
            needs_setup: AtomicBool::new(true),
            status: Status::new(),
            attrs: SchedAttrs::new(),
            blocking: AtomicBool::new(false),
            spawned_on: AtomicU8::new(0),
            queued_in: AtomicU8::new(0),
            wake_claim: WakeClaim::new(),
            boosts: Boosts::new(),
            held: HeldLocks::new(),
            stack: AtomicPtr::new(ptr::null_mut()),
            extras: AtomicPtr::new(ptr::null_mut()),
            join: JoinWord::new(),
            cpu_ticks: AtomicU64::new(0),
            queue_link: LinkedListLink::new(),
            registry_link: LinkedListLink::new(),
            id,
            vtable,
            spawned_at,
            wait_storage: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// A descriptor that is no goroutine: a core's G0, or a cursor in the registry.
    pub(in crate::sched) const fn placeholder() -> Self {
        let mut g = Self::new(0, &Vtable::NONE, Location::caller());
        g.needs_setup = AtomicBool::new(false);
        g.stack = AtomicPtr::new((&raw const NO_STACK).cast_mut().cast());
        g
    }

    /// The running goroutine (Go's `getg`). In a handler it is the one that was interrupted, and G0
    /// if there is none.
    #[inline(always)]
    pub fn current(guard: &Guard) -> &Self {
        // SAFETY: a task is the head of a descriptor, which lives while its guard is borrowed.
        unsafe { guard.task().cast().as_ref() }
    }

    pub fn is_placeholder(&self) -> bool {
        self.id == 0
    }

    pub(in crate::sched) fn head(&self) -> &TaskHead {
        &self.head
    }

    pub fn name(&self) -> Option<&str> {
        self.extras()?.name.as_deref()
    }

    /// The priority that it was given, whatever boost or demotion applies.
    pub fn base_priority(&self) -> Priority {
        self.extras()
            .map_or(Priority::Normal, |extras| extras.base_priority)
    }

    #[inline(always)]
    pub fn holds_lock(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether it is an ordinary goroutine, and holds no lock through which that could change.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.attrs.is_default() && !self.holds_lock()
    }

    /// Whether it runs above the priority that it was given.
    pub fn is_boosted(&self) -> bool {
        self.attrs.priority() > self.base_priority()
    }

    /// The CPU time that has been charged to it.
    pub fn cpu_time(&self) -> Duration {
        clock::duration(self.cpu_ticks.load(Relaxed))
    }

    /// Whether it is inside `blocking`.
    #[inline(always)]
    pub fn is_blocking(&self) -> bool {
        self.blocking.load(Relaxed)
    }

    /// Notes that the running goroutine enters or leaves `blocking`.
    #[inline(always)]
    pub(in crate::sched) fn set_current_blocking(guard: &Guard, blocking: bool) {
        let g = Self::current(guard);
        g.blocking.store(blocking, Relaxed);
        g.needs_setup.store(blocking, Relaxed);
    }

    #[inline(always)]
    pub(super) fn needs_setup(&self) -> bool {
        self.needs_setup.load(Relaxed)
    }

    /// Its stack, which is its own until the goroutine has left the registry.
    #[inline(always)]
    pub fn stack(&self) -> Option<&Stack> {
        if self.is_placeholder() {
            return None;
        }
        // SAFETY: the promise of `set_stack`, the only writer of a goroutine's field.
        unsafe { self.stack.load(Acquire).as_ref() }
    }

    /// # Safety
    /// The caller owns a goroutine that has been given a stack.
    #[inline(always)]
    pub(in crate::sched) unsafe fn own_stack(&self) -> &'static Stack {
        // SAFETY: the caller's promise.
        unsafe { &*self.stack.load(Relaxed) }
    }

    /// # Safety
    /// As for [`own_stack`](Self::own_stack), but a placeholder will do. Only the context switch
    /// writes to the result.
    #[inline(always)]
    pub(super) unsafe fn stack_word(&self) -> &'static AtomicUsize {
        // SAFETY: a `Stack` begins with its state word.
        unsafe { &*self.stack.load(Relaxed).cast() }
    }

    /// # Safety
    /// The caller owns the goroutine, which has not run, and gives it a stack that no other has.
    #[inline(always)]
    pub(super) unsafe fn set_stack(&self, stack: &'static Stack) {
        self.stack.store(ptr::from_ref(stack).cast_mut(), Release);
        self.needs_setup.store(false, Relaxed);
    }

    #[inline(always)]
    pub(in crate::sched) fn extras(&self) -> Option<&Extras> {
        // SAFETY: the box lives as long as the descriptor.
        unsafe { self.extras.load(Acquire).as_ref() }
    }

    /// The running goroutine's extras, which this allocates if it has none.
    #[inline(always)]
    pub(in crate::sched) fn current_extras(guard: &Guard) -> &Extras {
        let g = Self::current(guard);
        g.extras().unwrap_or_else(|| g.set_extras(Box::default()))
    }

    /// Gives the running goroutine extras, if it has none. Returns false if there is no memory.
    pub(super) fn init_current_extras() -> bool {
        if Self::current(&Guard::enter()).extras().is_some() {
            return true;
        }
        try_box(Extras::default(), AllocPriority::Program).is_ok_and(|extras| {
            let guard = Guard::enter();
            let g = Self::current(&guard);
            g.extras().unwrap_or_else(|| g.set_extras(extras));
            true
        })
    }

    /// Earlier extras would leak.
    #[cold]
    pub(super) fn set_extras(&self, extras: Box<Extras>) -> &Extras {
        let extras = Box::into_raw(extras);
        self.extras.store(extras, Release);
        // SAFETY: as in `extras`.
        unsafe { &*extras }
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
        let extras = self.extras.load(Relaxed);
        if !extras.is_null() {
            // SAFETY: it came from a box, which nobody else can reach any more.
            unsafe { drop_extras(extras) };
        }
    }
}
