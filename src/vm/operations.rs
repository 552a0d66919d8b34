//! The operations that the rest of the runtime calls. Each is a loop of short steps under the lock.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::PAGE;
use super::frame::linear;
use super::growth::Fault;
use super::hardware::{
    goroutine_stack_pointer, is_guarded, on_goroutine_stack, physical_address, request_assist,
    with_space, yield_lock,
};
use super::reclaim::{DirectReclaim, ReclaimStatus, ScanStatus};
use super::relaxed::RelaxedAccess;
use super::space::{AddressSpace, AllocPriority, OutOfMemory, Shortage, Usage};
use super::stack::{MAX_STACK_LIMIT, Stack};
use super::state::State;
use crate::cpu;

static SHORTAGES: AtomicUsize = AtomicUsize::new(0);
static POISON: AtomicBool = AtomicBool::new(false);

/// Whom a request's frames are for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consumer {
    RunningGoroutine,
    /// The goroutine that this core is switching to.
    NextGoroutine,
}

/// Runs one step, reclaiming the frames that it lacks.
#[inline(always)]
pub(super) fn with_frames<R>(
    step: impl FnMut(&mut AddressSpace) -> Result<R, Shortage>,
) -> Result<R, OutOfMemory> {
    with_frames_for(Consumer::RunningGoroutine, step)
}

#[inline(always)]
fn with_frames_for<R>(
    consumer: Consumer,
    mut step: impl FnMut(&mut AddressSpace) -> Result<R, Shortage>,
) -> Result<R, OutOfMemory> {
    let mut step = move |space: &mut AddressSpace| {
        let result = step(space);
        if space.is_low() && result.is_ok() {
            refill_if_due(space, consumer);
        }
        result
    };
    match with_space(&mut step) {
        Ok(result) => Ok(result),
        Err(shortage) => reclaim_for(shortage, &mut step),
    }
}

#[cold]
fn refill_if_due(space: &mut AddressSpace, consumer: Consumer) {
    if space.refill_if_due() {
        request_assist(consumer == Consumer::RunningGoroutine && space.is_critical());
    }
}

#[cold]
#[inline(never)]
fn reclaim_for<R>(
    shortage: Shortage,
    step: &mut dyn FnMut(&mut AddressSpace) -> Result<R, Shortage>,
) -> Result<R, OutOfMemory> {
    SHORTAGES.fetch_add(1, Ordering::Relaxed);
    let mut request = DirectReclaim::new(!is_guarded());
    request.set_target(shortage.0);
    let mut result = None;
    // Trying again under the same lock keeps other cores from taking what was reclaimed.
    reclaim(request, &mut |space| {
        step(space).map(|outcome| result = Some(outcome))
    });
    result.ok_or(OutOfMemory)
}

/// Packs and shrinks every stack that can be, and finishes all deferred work.
pub fn reclaim_all() {
    let request = DirectReclaim::best_effort(usize::MAX, !is_guarded());
    reclaim(request, &mut |_| Ok(()));
}

/// Reclaims until `attempt` succeeds, which is tried whenever `request` has its frames, or until it
/// never will.
fn reclaim(
    mut request: DirectReclaim,
    attempt: &mut dyn FnMut(&mut AddressSpace) -> Result<(), Shortage>,
) {
    let from_goroutine = on_goroutine_stack();
    let mut step = |space: &mut AddressSpace| match space
        .reclaim(&mut request, from_goroutine.then(goroutine_stack_pointer))
    {
        ReclaimStatus::Done => attempt(space)
            .map_err(|Shortage(wanted)| request.set_target(wanted))
            .is_err(),
        ReclaimStatus::InProgress => true,
        ReclaimStatus::Failed => false,
    };
    while with_space(&mut step) {
        yield_lock();
    }
}

impl Stack {
    /// Makes a stack for a goroutine that has to run. It is in use, has `min_size` bytes mapped
    /// (rounded up to a power of two, and at least a page), and may grow to `limit`.
    #[inline(never)]
    pub fn new(min_size: usize, limit: usize) -> Result<&'static Self, OutOfMemory> {
        Self::allocate(
            min_size,
            limit,
            AllocPriority::Stack,
            Consumer::NextGoroutine,
        )
    }

    /// Like [`Stack::new`], but fails while there is still memory for other goroutines to go on.
    #[inline(never)]
    pub fn try_new(min_size: usize, limit: usize) -> Result<&'static Self, OutOfMemory> {
        Self::allocate(
            min_size,
            limit,
            AllocPriority::Program,
            Consumer::RunningGoroutine,
        )
    }

    #[inline(always)]
    fn allocate(
        min_size: usize,
        limit: usize,
        priority: AllocPriority,
        consumer: Consumer,
    ) -> Result<&'static Self, OutOfMemory> {
        if min_size > MAX_STACK_LIMIT {
            return Err(OutOfMemory);
        }
        let limit = limit.max(min_size).clamp(PAGE, MAX_STACK_LIMIT);
        let stack = with_frames_for(consumer, move |space| {
            space.create(min_size, limit, priority)
        })?;
        if min_size > PAGE {
            stack.map_whole_size(priority)?;
        }
        Ok(stack)
    }

    #[cold]
    fn map_whole_size(&'static self, priority: AllocPriority) -> Result<(), OutOfMemory> {
        while self.mapped_pages() < self.size() / PAGE {
            if let Err(error) = with_frames(|space| space.extend(self, priority)) {
                // SAFETY: nobody has been given the stack yet.
                unsafe { self.destroy() };
                return Err(error);
            }
        }
        Ok(())
    }

    /// Frees the stack's memory and addresses.
    ///
    /// # Safety
    ///
    /// The caller made or claimed the stack, and no core is running on it. No reference to the
    /// stack or to this record may be used again, on any core.
    #[inline(never)]
    pub unsafe fn destroy(&'static self) {
        with_space(|space| {
            space.destroy(self);
            if space.dead.is_some() {
                request_assist(false);
            }
        });
    }

    /// Waits until the stack is idle, maps it if need be, marks it in use and returns the saved
    /// stack pointer. Whoever else claims it then waits until it is idle again.
    pub fn claim(&self) -> usize {
        let restore = || {
            with_frames_for(Consumer::NextGoroutine, |space| space.restore_to_run(self))
                .unwrap_or_else(|_| cpu::die(cpu::Cause::NoMemoryForGoroutine))
        };
        self.word.claim(restore, cpu::relax)
    }

    /// Like [`claim`](Self::claim), if that needs no waiting and no memory.
    pub fn try_claim(&self) -> bool {
        let state = self.word.load();
        matches!(state, State::Idle { .. }) && self.word.exchange(state, State::InUse)
    }

    /// Packs or shrinks the stack now, unless its goroutine has been resumed already.
    ///
    /// It is named by its [`top`](Self::top), since it may have been destroyed meanwhile.
    pub fn pack_now(top: usize) {
        with_space(|space| space.slots.find(top - 1).map(|stack| space.pack_now(stack)));
    }

    /// The stack pointer that its goroutine will resume with, unless it is running.
    pub fn saved_pointer(&self) -> Option<usize> {
        self.saved_sp(self.word.load())
    }

    /// The word at `address` in this stack, packed or not. This takes no lock and never faults, so
    /// the value is stale if the stack is changing.
    pub fn read(&self, address: usize) -> Option<usize> {
        if !self.bounds().contains(&address) || !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        let physical = match self.word.load() {
            State::Packing(saved) | State::Packed(saved) => {
                saved.physical + saved.len.checked_sub(self.top() - address)? as u64
            }
            _ => physical_address(address)?,
        };
        // SAFETY: the frame came from the pool, and the linear map keeps those mapped.
        Some(unsafe { linear(physical).cast::<usize>().read_volatile() })
    }
}

/// Whether ordinary memory is mapped at `address` at this moment. Takes no lock.
pub(super) fn is_readable(address: usize) -> bool {
    physical_address(address).is_some()
}

/// The word at `address`, if ordinary memory is mapped there. It is for the backtrace of a fatal
/// report: it takes no lock and never faults, so the value may be stale.
pub fn read_word(address: usize) -> Option<usize> {
    let physical = physical_address(address).filter(|_| address.is_multiple_of(size_of::<usize>()));
    // SAFETY: the address is aligned and mapped. If a core unmaps it meanwhile, the read faults.
    physical
        .map(|_| unsafe { core::ptr::with_exposed_provenance::<usize>(address).read_volatile() })
}

/// Handles a translation fault at `address`, on G0. The instruction is then to be retried.
pub fn handle_fault(address: usize) -> Result<(), Fault> {
    if !super::layout::STACKS.contains(&address) {
        // A core can fault on a page that another has only just mapped.
        return if is_readable(address) {
            Ok(())
        } else {
            Err(Fault::NotAStack)
        };
    }
    let core = cpu::core_index();
    with_frames(|space| space.handle_fault(address, core)).unwrap_or(Err(Fault::OutOfMemory))
}

/// Takes a step of the scan that packs and shrinks stacks that have stayed idle.
pub fn scan() -> ScanStatus {
    yield_lock();
    with_space(AddressSpace::scan)
}

/// Takes a step of the deferred work. Returns false if there is none.
pub fn flush_deferred() -> bool {
    yield_lock();
    with_space(AddressSpace::flush_deferred)
}

/// How many requests have found too few frames free, whether or not they got them in the end.
pub fn shortages() -> usize {
    SHORTAGES.get()
}

/// What the frames are used for.
pub fn usage() -> Usage {
    with_space(|space| space.usage())
}

/// Sets whether frames are filled with a pattern when they are allocated, and blocks when freed.
pub fn set_poison(poison: bool) {
    POISON.set(poison);
    with_space(|space| space.pool.poison = poison);
}

#[inline(always)]
pub fn is_poisoning() -> bool {
    POISON.get()
}
