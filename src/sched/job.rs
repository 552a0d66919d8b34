//! One allocation for a goroutine: its descriptor, then its closure or its result.
//!
//! The goroutine and its [`Handle`] meet at the descriptor's `join` word. Whichever is the second to
//! finish with the allocation frees it. A result that nobody will take is dropped by whichever finds
//! that out, as ordinary code outside the guard.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::mem::{ManuallyDrop, needs_drop};
use core::panic::Location;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::*;

use super::g::{Extras, G, GPtr};
use super::{WaitReason, park, ready, registry, stacks};
use crate::cpu::{Guard, Guarded, fatal};
use crate::heap::{self, BlockLayout};
use crate::vm::{AllocPriority, OutOfMemory};

/// Any other value of the word is the address of a goroutine that is parked in `join`.
const RUNNING: usize = 0;
/// The result is there and belongs to the handle. Used only if dropping it does anything.
const SETTLED: usize = 1;
const FINISHED: usize = 2;
/// The handle is gone.
const DETACHED: usize = 3;

/// What a `Builder` has got ready for a goroutine.
pub struct Order {
    pub stack: stacks::Reserved,
    pub extras: Option<Box<Extras>>,
}

/// What the scheduler knows of the type of a job.
pub(super) struct Shape {
    pub run: unsafe fn(GPtr),
    layout: BlockLayout,
}

impl Shape {
    pub const NONE: Self = Self {
        run: |_| unreachable!(),
        layout: BlockLayout::of(Layout::new::<G>()),
    };
}

#[repr(C)]
struct Job<F, E, T> {
    g: G,
    payload: Payload<(F, E), T>,
}

#[repr(C)]
union Payload<W, T> {
    work: ManuallyDrop<W>,
    result: ManuallyDrop<T>,
}

impl<F: FnOnce() -> T, E: FnOnce(), T> Job<F, E, T> {
    const SHAPE: Shape = Shape {
        run: Self::run,
        layout: BlockLayout::of(Layout::new::<Self>()),
    };

    /// # Safety
    /// `g` begins a `Self`.
    #[inline(always)]
    unsafe fn payload<P>(g: NonNull<G>) -> NonNull<P> {
        // SAFETY: the caller's promise.
        unsafe { g.byte_add(core::mem::offset_of!(Self, payload)).cast() }
    }

    /// # Safety
    /// `g` is the running goroutine, which begins a `Self` that has not been run.
    unsafe fn run(g: GPtr) {
        // SAFETY: the payload is the goroutine's until the word says otherwise.
        unsafe {
            let (body, epilogue) = Self::payload::<(F, E)>(g.0).read();
            let result = Self::payload::<T>(g.0);
            result.write(body());
            if needs_drop::<T>()
                && g.join.compare_exchange(RUNNING, SETTLED, Release, Relaxed) == Err(DETACHED)
            {
                result.drop_in_place();
            }
            epilogue();
        }
    }
}

/// Starts a goroutine that runs `body`, sees to its result, and then runs `epilogue`.
///
/// # Safety
/// Whatever `body` and its result borrow lives until `epilogue` has been called and the handle is
/// gone.
#[inline(always)]
#[track_caller]
pub unsafe fn spawn<F, E, T>(
    body: F,
    epilogue: E,
    order: Option<Order>,
) -> Result<Handle<T>, OutOfMemory>
where
    F: FnOnce() -> T + Send,
    E: FnOnce() + Send + 'static,
    T: Send,
{
    let shape = &Job::<F, E, T>::SHAPE;
    // A caller that can take a refusal gets it while the runtime still has its reserve.
    let priority = order
        .as_ref()
        .map_or(AllocPriority::Runtime, |_| AllocPriority::Program);
    let guard = Guard::enter();
    let block = heap::allocate(&guard, &shape.layout, priority)
        .ok_or(OutOfMemory)?
        .cast();
    // SAFETY: the block has the layout of the job, and nobody else has it until it is launched.
    unsafe {
        let work = Job::<F, E, T>::payload::<(F, E)>(block);
        work.write((body, epilogue));
        match order {
            None => launch(guard.proof(), block, shape, Location::caller()),
            Some(order) => launch_with(&guard, block, shape, Location::caller(), order),
        }
        Ok(Handle {
            g: GPtr(block),
            result: work.cast(),
        })
    }
}

/// # Safety
/// `block` is a job of `shape` with its work in place.
#[inline(always)]
unsafe fn describe(
    guard: &Guard,
    block: NonNull<G>,
    shape: &'static Shape,
    at: &'static Location<'static>,
) -> GPtr {
    // SAFETY: the caller's promise.
    unsafe {
        block.write(G::new(
            registry::next_id(guard),
            guard.core_index() as u8,
            shape,
            at,
        ))
    };
    GPtr(block)
}

/// # Safety
/// As for [`describe`].
#[inline(never)]
unsafe fn launch(
    proof: Guarded,
    block: NonNull<G>,
    shape: &'static Shape,
    at: &'static Location<'static>,
) {
    let guard = &proof.guard();
    // SAFETY: the caller's promise.
    let g = unsafe { describe(guard, block, shape, at) };
    registry::add(guard, g);
    ready(guard, g);
}

/// # Safety
/// As for [`describe`].
unsafe fn launch_with(
    guard: &Guard,
    block: NonNull<G>,
    shape: &'static Shape,
    at: &'static Location<'static>,
    Order { stack, extras }: Order,
) {
    // SAFETY: the caller's promise.
    let g = unsafe { describe(guard, block, shape, at) };
    if let Some(extras) = extras {
        g.route.set_priority(extras.priority);
        g.route.set_core(extras.core);
        g.set_extras(extras);
    }
    stack.bind(g);
    registry::add(guard, g);
    ready(guard, g);
}

/// For a caller that cannot report failure.
#[inline(always)]
pub fn or_die<T>(spawned: Result<Handle<T>, OutOfMemory>) -> Handle<T> {
    spawned.unwrap_or_else(|_| fatal!("out of memory"))
}

/// The goroutine that is parked in `join` for `g`, which has finished. It is the caller's to wake
/// in place of [`finish`], since a parked joiner no longer looks at the word.
#[inline(always)]
pub(super) fn joiner(g: GPtr) -> Option<GPtr> {
    let word = g.join.load(Acquire);
    // SAFETY: only `g` wakes its joiner, so that is still parked.
    (word > DETACHED).then(|| unsafe { GPtr::from_address(word) })
}

/// Gives up the finished goroutine's share of its allocation.
#[inline(always)]
pub(super) fn finish(guard: &Guard, g: GPtr) {
    match g.join.swap(FINISHED, AcqRel) {
        RUNNING | SETTLED => {}
        // SAFETY: both have finished with it.
        DETACHED => unsafe { free(guard.proof(), g) },
        // SAFETY: the joiner is parked, and this swap has claimed it.
        joiner => ready(guard, unsafe { GPtr::from_address(joiner) }),
    }
}

/// # Safety
/// Neither the goroutine nor its handle uses `g` again, and the payload is gone.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn free(proof: Guarded, g: GPtr) {
    // A mutex whose guard was forgotten names the descriptor for ever.
    if g.locks_held.load(Relaxed) == 0 {
        let layout = &g.shape.layout;
        // SAFETY: the caller's promise.
        unsafe {
            g.0.drop_in_place();
            heap::free(&proof.guard(), g.0.cast(), layout);
        }
    }
}

/// The right to a goroutine's result.
pub struct Handle<T> {
    g: GPtr,
    result: NonNull<T>,
}

// SAFETY: it moves a `T` from one goroutine to another, and `&self` never reaches the `T`.
unsafe impl<T: Send> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub fn goroutine(&self) -> &G {
        &self.g
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.g.join.load(Acquire) == FINISHED
    }

    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn join(self) -> T {
        let this = ManuallyDrop::new(self);
        let mut guard = Guard::enter();
        if !this.is_finished() {
            let joiner = park::prepare(&guard, WaitReason::Join);
            if this.g.join.swap(joiner.address(), AcqRel) == FINISHED {
                ready(&guard, joiner);
            }
            park::park(&mut guard);
        }
        // SAFETY: the goroutine has finished, and left the result and the allocation to the handle.
        unsafe {
            let result = this.result.read();
            free(guard.proof(), this.g);
            result
        }
    }
}

impl<T> Drop for Handle<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let join = &self.g.join;
        if needs_drop::<T>() {
            if join
                .compare_exchange(RUNNING, DETACHED, Release, Acquire)
                .is_ok()
            {
                return;
            }
            // SAFETY: the result was settled on the handle.
            unsafe { self.result.drop_in_place() };
        }
        if join.swap(DETACHED, AcqRel) == FINISHED {
            // SAFETY: both have finished with it.
            unsafe { free_unjoined(self.g) };
        }
    }
}

/// # Safety
/// As for [`free`].
#[inline(never)]
unsafe fn free_unjoined(g: GPtr) {
    // SAFETY: the caller's promise.
    unsafe { free(Guard::enter().proof(), g) };
}
