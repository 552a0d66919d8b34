//! Starting a goroutine (Go's `newproc`), and the handle that takes its result.
//!
//! A goroutine is one allocation: its descriptor, then its closure or its result. [`spawn`] fills it
//! in, lists it in the registry and makes it ready. It gets a stack only when it first runs.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::mem::{ManuallyDrop, needs_drop, offset_of};
use core::panic::Location;
use core::ptr::NonNull;

use super::g::{Extras, G};
use super::join::{AfterFinish, JoinWord};
use super::park::{park, prepare_park};
use super::ready::{ready, ready_new, ready_slow};
use super::reason::WaitReason;
use super::registry;
use super::reserve::{Block, SpawnOptions};
use super::stacks::ReservedStack;
use super::state::{GPtr, Waiting};
use crate::cpu::{Cause, Guard, GuardToken, die};
use crate::heap::{self, BlockLayout};
use crate::sched::m::ThisM;
use crate::vm::{AllocPriority, OutOfMemory};

/// The largest task that is allocated, or whose closure or result is moved, under the guard.
const MAX_GUARDED_BYTES: usize = 4096;

/// What the scheduler knows of the type of a [`Task`].
pub(super) struct Vtable {
    pub run: unsafe fn(GPtr),
    layout: BlockLayout,
}

impl Vtable {
    /// That of a placeholder.
    pub const NONE: Self = Self {
        run: |_| unreachable!(),
        layout: BlockLayout::of(Layout::new::<G>()),
    };
}

/// A goroutine's allocation.
#[repr(C)]
struct Task<F, E, T> {
    g: G,
    payload: Payload<(F, E), T>,
}

#[repr(C)]
union Payload<C, T> {
    closures: ManuallyDrop<C>,
    result: ManuallyDrop<T>,
}

impl<F: FnOnce() -> T, E: FnOnce(), T> Task<F, E, T> {
    const VTABLE: Vtable = Vtable {
        run: Self::run,
        layout: BlockLayout::of(Layout::new::<Self>()),
    };

    /// # Safety
    /// `g` begins a `Self`.
    #[inline(always)]
    unsafe fn payload<P>(g: GPtr) -> NonNull<P> {
        // SAFETY: the caller's promise.
        unsafe { g.0.byte_add(offset_of!(Self, payload)).cast() }
    }

    /// # Safety
    /// `g` is the running goroutine, which begins a `Self` that has not been run.
    unsafe fn run(g: GPtr) {
        // SAFETY: the payload is the goroutine's until it has published its result.
        unsafe {
            let (body, epilogue) = Self::payload::<(F, E)>(g).read();
            let result = Self::payload::<T>(g);
            result.write(body());
            if needs_drop::<T>() && !g.as_ref().join.publish_result() {
                result.drop_in_place();
            }
            epilogue();
        }
    }
}

/// Starts a goroutine that runs `body`, hands over or drops its result, and then runs `epilogue`.
#[inline(always)]
#[track_caller]
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
    epilogue: impl FnOnce() + Send + 'static,
    options: Option<SpawnOptions>,
) -> Result<RawJoinHandle<T>, OutOfMemory> {
    // SAFETY: nothing is borrowed.
    unsafe { spawn_unchecked(body, epilogue, options) }
}

/// Like [`spawn`], for a `body` that borrows.
///
/// # Safety
/// Whatever `body` and its result borrow lives until `epilogue` has been called and the handle is
/// gone.
#[inline(always)]
#[track_caller]
pub unsafe fn spawn_unchecked<F, E, T>(
    body: F,
    epilogue: E,
    options: Option<SpawnOptions>,
) -> Result<RawJoinHandle<T>, OutOfMemory>
where
    F: FnOnce() -> T + Send,
    E: FnOnce() + Send + 'static,
    T: Send,
{
    let (vtable, at) = (&Task::<F, E, T>::VTABLE, Location::caller());
    let layout = Layout::new::<Task<F, E, T>>();
    // SAFETY: each block has the layout of the task, and nobody else has it until it is started.
    unsafe {
        let fill = |block: NonNull<u8>| {
            let g = GPtr(block.cast());
            Task::<F, E, T>::payload::<(F, E)>(g).write((body, epilogue));
            g
        };
        let g = if let Some(options) = options {
            let reserved = options.reserve(layout)?;
            let g = fill(reserved.task.into_raw());
            start_with(g, vtable, at, reserved.extras, reserved.stack);
            g
        } else if layout.size() > MAX_GUARDED_BYTES {
            let g = fill(Block::new(layout)?.into_raw());
            start(Guard::enter().token(), g, vtable, at);
            g
        } else {
            // The caller cannot take a refusal, so this may use the runtime's reserve.
            let guard = Guard::enter();
            let block = heap::allocate(&guard, &vtable.layout, AllocPriority::Runtime);
            let g = fill(block.ok_or(OutOfMemory)?);
            start(guard.token(), g, vtable, at);
            g
        };
        let result = Task::<F, E, T>::payload(g);
        Ok(RawJoinHandle { g, result })
    }
}

/// # Safety
/// `g` is a new task of `vtable`'s type, with its closures in place.
#[inline(always)]
unsafe fn init_descriptor(
    m: &ThisM,
    g: GPtr,
    vtable: &'static Vtable,
    at: &'static Location<'static>,
) -> Waiting {
    // SAFETY: the caller's promise.
    unsafe {
        g.0.write(G::new(registry::next_id(m), vtable, at));
        Waiting::from_raw(g)
    }
}

/// # Safety
/// As for [`init_descriptor`].
#[inline(never)]
unsafe fn start(
    token: GuardToken,
    g: GPtr,
    vtable: &'static Vtable,
    at: &'static Location<'static>,
) {
    let guard = &token.guard();
    // SAFETY: the caller's promise. It was made on this core.
    unsafe {
        let m = ThisM::get(guard);
        let new = init_descriptor(m, g, vtable, at);
        registry::add(guard, m, g);
        ready_new(guard, new);
    }
}

/// # Safety
/// As for [`init_descriptor`].
unsafe fn start_with(
    g: GPtr,
    vtable: &'static Vtable,
    at: &'static Location<'static>,
    extras: Option<Box<Extras>>,
    stack: ReservedStack,
) {
    let guard = &Guard::enter();
    // SAFETY: the caller's promise. It was made on this core, and has not run.
    unsafe {
        let new = init_descriptor(ThisM::get(guard), g, vtable, at);
        if let Some(extras) = extras {
            new.attrs.set_priority(extras.base_priority);
            new.attrs.set_core(extras.core);
            new.set_extras(extras);
        }
        new.set_stack(stack.into_inner());
        registry::add(guard, ThisM::get(guard), g);
        ready(guard, new);
    }
}

/// For a caller that cannot report failure.
#[inline(always)]
pub fn or_die<H>(spawned: Result<H, OutOfMemory>) -> H {
    spawned.unwrap_or_else(|_| die(Cause::NoMemoryForGoroutine))
}

/// Gives up a goroutine's share of its allocation, and wakes its joiner.
///
/// # Safety
/// `g` has been run and has left the registry. It is no core's current task, and is not used again.
#[inline(always)]
pub(super) unsafe fn finish(guard: &Guard, g: GPtr) {
    // SAFETY: the goroutine's share keeps the descriptor alive up to the swap.
    match unsafe { g.as_ref() }.join.finish() {
        AfterFinish::Nothing => {}
        // SAFETY: the handle is gone too, and whoever saw that first dropped the result.
        AfterFinish::Free => unsafe { free(guard.token(), g) },
        AfterFinish::Wake(joiner) if joiner.holds_lock() => ready_slow(guard.token(), joiner),
        AfterFinish::Wake(joiner) => ready(guard, joiner),
    }
}

/// # Safety
/// Neither the goroutine nor its handle uses `g` again, and the payload is gone.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn free(token: GuardToken, g: GPtr) {
    // SAFETY: the caller's promise.
    unsafe {
        // A mutex whose guard was forgotten names the descriptor for ever.
        if !g.as_ref().holds_lock() {
            let layout = &g.as_ref().vtable.layout;
            g.0.drop_in_place();
            heap::free(&token.guard(), g.0.cast(), layout);
        }
    }
}

/// The right to a goroutine's result. It has a share in the allocation.
pub struct RawJoinHandle<T> {
    g: GPtr,
    result: NonNull<T>,
}

// SAFETY: it moves a `T` from one goroutine to another, and `&self` never reaches the `T`.
unsafe impl<T: Send> Send for RawJoinHandle<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for RawJoinHandle<T> {}

impl<T> RawJoinHandle<T> {
    #[inline(always)]
    fn word(&self) -> &JoinWord {
        // SAFETY: the handle's share keeps the descriptor alive.
        unsafe { &self.g.as_ref().join }
    }

    pub fn id(&self) -> u64 {
        // SAFETY: as in `word`.
        unsafe { self.g.as_ref().id }
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.word().is_finished()
    }

    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn join(self) -> T {
        let this = ManuallyDrop::new(self);
        let mut guard = Guard::enter();
        if !this.is_finished() {
            // SAFETY: it parks at once. Neither side uses the word after a failure.
            unsafe {
                let joiner = prepare_park(&guard, WaitReason::Join);
                if let Err(joiner) = this.word().set_joiner(joiner) {
                    ready_slow(guard.token(), joiner);
                }
                park(&mut guard);
            }
        }
        // SAFETY: the goroutine has finished, and left the result and the allocation to the handle.
        unsafe {
            if size_of::<T>() > MAX_GUARDED_BYTES {
                drop(guard);
                let result = this.result.read();
                free(Guard::enter().token(), this.g);
                return result;
            }
            let result = this.result.read();
            free(guard.token(), this.g);
            result
        }
    }
}

impl<T> Drop for RawJoinHandle<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn free_unjoined(g: GPtr) {
            // SAFETY: the caller's promise, which is that of `free`.
            unsafe { free(Guard::enter().token(), g) };
        }
        if needs_drop::<T>() {
            if self.word().detach_before_result() {
                return;
            }
            // SAFETY: the goroutine has published its result, which is the handle's.
            unsafe { self.result.drop_in_place() };
        }
        if self.word().detach() {
            // SAFETY: both have finished with it.
            unsafe { free_unjoined(self.g) };
        }
    }
}
