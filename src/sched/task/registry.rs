//! Every live goroutine, for diagnostics (Go's `allgs`). Each is listed on the core that spawned it,
//! so that cores seldom share a lock.

use alloc::string::String;
use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use intrusive_collections::linked_list::CursorMut;
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::g::G;
use super::state::GPtr;
use crate::cpu::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::cpu::{Guard, MAX_CORES, SpinLock, let_spinners_in, num_online};
use crate::heap::{self, BlockLayout};
use crate::sched::m::{M, ThisM};
use crate::vm::{AllocPriority, OutOfMemory};

intrusive_adapter!(Listed = UnsafeRef<G>: G { registry_link => LinkedListLink });

/// A core takes ids in batches of this many.
const ID_BATCH: u64 = 16;
static IDS_TAKEN: AtomicU64 = AtomicU64::new(0);

/// One core's part of the registry.
pub struct RegistryShard {
    list: SpinLock<LinkedList<Listed>>,
    /// Written under the lock.
    count: AtomicUsize,
}

impl RegistryShard {
    pub(in crate::sched) const fn new() -> Self {
        Self {
            list: SpinLock::new(LinkedList::new(Listed::NEW)),
            count: AtomicUsize::new(0),
        }
    }
}

#[inline(always)]
pub(super) fn next_id(m: &ThisM) -> u64 {
    let last_id = &m.last_id;
    let last = if last_id.get().is_multiple_of(ID_BATCH) {
        IDS_TAKEN.fetch_add(ID_BATCH, Relaxed)
    } else {
        last_id.get()
    };
    last_id.set(last + 1);
    last + 1
}

/// # Safety
/// `g` is new, was spawned on this core, and is given to [`remove`] before it is freed.
#[inline(always)]
pub(super) unsafe fn add(guard: &Guard, m: &ThisM, g: GPtr) {
    let RegistryShard { list, count } = &m.registry;
    // SAFETY: the caller's promise.
    let g = unsafe { UnsafeRef::from_raw(g.0.as_ptr()) };
    g.spawned_on.store(m.index() as u8, Relaxed);
    let mut list = list.lock(guard);
    list.push_back(g);
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

/// # Safety
/// `g` has been given to [`add`], and not to this.
#[inline(always)]
pub(super) unsafe fn remove(guard: &Guard, g: GPtr) {
    // SAFETY: the caller's promise; it is on the list of the core that spawned it.
    unsafe {
        let core = usize::from(g.as_ref().spawned_on.load(Relaxed)) % MAX_CORES;
        let RegistryShard { list, count } = &M::of(core).registry;
        let mut list = list.lock(guard);
        list.cursor_mut_from_ptr(g.0.as_ptr()).remove();
        count.store(count.load(Relaxed).wrapping_sub(1), Relaxed);
    }
}

/// Runs `action` with the shard of `g` locked, unless `g` has finished or is a placeholder.
///
/// # Safety
/// The descriptor is alive.
pub(in crate::sched) unsafe fn with_live<R>(
    guard: &Guard,
    g: GPtr,
    action: impl FnOnce() -> R,
) -> Option<R> {
    // SAFETY: the caller's promise.
    let g = unsafe { g.as_ref() };
    let _list = M::of(g.spawned_on.load(Relaxed).into())
        .registry
        .list
        .lock(guard);
    (!g.is_placeholder() && g.registry_link.is_linked()).then(action)
}

/// How a visit of [`for_each_while`] went.
pub(in crate::sched) enum Visit {
    Short,
    /// It ends the step.
    Long,
    /// It ends the step, and the next begins with the same goroutine.
    Again,
}

/// Visits goroutines in short steps, each under its shard's lock, for as long as `goes_on`. It
/// needs no memory.
pub(in crate::sched) fn for_each_while(
    goes_on: &dyn Fn() -> bool,
    mut visit: impl FnMut(&Guard, GPtr) -> Visit,
) {
    let marker = G::placeholder();
    // SAFETY: the walk ends before the marker does. Should this stack be packed, a fault brings it back.
    let mut walk = ManuallyDrop::new(unsafe { Walk::with_marker(NonNull::from_ref(&marker)) });
    let mut visit_some = |guard: &Guard, cursor: &mut CursorMut<Listed>| {
        for _ in 0..Walk::VISIT_STEP {
            cursor.move_prev();
            let Some(g) = cursor.as_cursor().get_ptr() else {
                return (false, true);
            };
            match visit(guard, GPtr(g)) {
                Visit::Short => continue,
                Visit::Long => {}
                Visit::Again => cursor.move_next(),
            }
            break;
        }
        (true, false)
    };
    while goes_on()
        && let Some(is_at_end) = walk.step(&mut visit_some)
    {
        if is_at_end {
            walk.enter_next_shard();
        }
        let_spinners_in();
    }
    walk.leave_shard();
}

/// How many goroutines are alive.
pub fn count() -> usize {
    M::all().map(|m| m.registry.count.load(Relaxed)).sum()
}

/// A walk over every goroutine that lives throughout it, and some that start or end meanwhile.
///
/// Each call holds a shard's lock for one short step. In between, a marker in the list keeps the
/// place, just before the goroutine that the walk is at. It goes backwards, so it meets no new one.
pub struct Walk {
    /// A placeholder of its own. It is on the heap if the walker may park, since that packs stacks.
    marker: NonNull<G>,
    /// The core whose list the marker is on. Past the last one, it is on none.
    core: usize,
    /// How many cores there were at the start.
    cores: usize,
    /// The id of the goroutine that the walk is at, or 0.
    at: u64,
}

impl Walk {
    const MARKER: BlockLayout = BlockLayout::of(Layout::new::<G>());
    /// The most goroutines that one step of [`for_each_while`] visits.
    const VISIT_STEP: usize = 16;
    /// The most markers of other walks that one step passes.
    const SKIP_STEP: usize = 32;
    /// The most bytes of a name that one step copies.
    const NAME_STEP: usize = 4096;

    /// It can be had after the program has been refused memory.
    pub fn new() -> Result<Self, OutOfMemory> {
        let block = heap::allocate(&Guard::enter(), &Self::MARKER, AllocPriority::Runtime);
        let marker = block.ok_or(OutOfMemory)?.cast();
        // SAFETY: the block is new and has the layout of a `G`, and `drop` is what frees it.
        unsafe {
            marker.write(G::placeholder());
            Ok(Self::with_marker(marker))
        }
    }

    /// # Safety
    /// `marker` is a placeholder on no list, and stays in place until the walk has left its shard.
    unsafe fn with_marker(marker: NonNull<G>) -> Self {
        let walk = Self {
            marker,
            core: 0,
            cores: num_online(),
            at: 0,
        };
        walk.enter_shard();
        walk
    }

    fn list(&self) -> Option<&'static SpinLock<LinkedList<Listed>>> {
        (self.core < self.cores).then(|| &M::of(self.core).registry.list)
    }

    fn enter_shard(&self) {
        if let Some(list) = self.list() {
            // SAFETY: the marker is off every list, and `drop` takes it off before freeing it.
            let marker = unsafe { UnsafeRef::from_raw(self.marker.as_ptr()) };
            list.lock(&Guard::enter()).push_back(marker);
        }
    }

    /// For a walk whose last step has left the marker off its list.
    fn enter_next_shard(&mut self) {
        self.core += 1;
        self.enter_shard();
    }

    fn leave_shard(&self) {
        self.step(|_, _| (false, ()));
    }

    /// Takes the marker off its list for `step`, which gets a cursor at what followed it. The marker
    /// goes back before the cursor if `step` says so.
    fn step<T>(&self, step: impl FnOnce(&Guard, &mut CursorMut<Listed>) -> (bool, T)) -> Option<T> {
        let guard = Guard::enter();
        let mut list = self.list()?.lock(&guard);
        // SAFETY: the marker is on the list of `core`, whose lock is held.
        let mut cursor = unsafe { list.cursor_mut_from_ptr(self.marker.as_ptr()) };
        let marker = cursor.remove()?;
        let (stays, result) = step(&guard, &mut cursor);
        if stays {
            cursor.insert_before(marker);
        }
        Some(result)
    }

    /// Moves on to the next goroutine, and has `visit` look at it under a spin lock.
    pub fn next<T>(&mut self, visit: impl Fn(&G) -> T) -> Option<T> {
        loop {
            let found = self.step(|_, cursor| {
                cursor.move_prev();
                let found = match cursor.get() {
                    None => Found::End,
                    Some(g) if g.is_placeholder() => Found::Marker,
                    Some(g) => Found::Goroutine((g.id, visit(g))),
                };
                (!matches!(found, Found::End), found)
            })?;
            match found {
                Found::Goroutine((id, result)) => {
                    self.at = id;
                    return Some(result);
                }
                Found::Marker => {}
                Found::End => self.enter_next_shard(),
            }
        }
    }

    /// Has `visit` look at the same goroutine again, unless that has ended.
    pub fn revisit<T>(&self, mut visit: impl FnMut(&G) -> T) -> Option<T> {
        loop {
            let found = self.step(|_, cursor| {
                for _ in 0..Self::SKIP_STEP {
                    match cursor.get() {
                        Some(g) if g.is_placeholder() => cursor.move_next(),
                        Some(g) if g.id == self.at => return (true, Found::Goroutine(visit(g))),
                        _ => return (true, Found::End),
                    }
                }
                (true, Found::Marker)
            })?;
            match found {
                Found::Goroutine(result) => return Some(result),
                Found::Marker => {}
                Found::End => return None,
            }
        }
    }

    /// Copies the goroutine's name into the empty `name`, as far as its capacity allows. Returns
    /// false if the goroutine has ended.
    #[must_use]
    pub fn copy_name(&self, name: &mut String) -> bool {
        let mut copy_some = |g: &G| {
            let rest = &g.name().unwrap_or_default()[name.len()..];
            let most = Self::NAME_STEP.min(name.capacity() - name.len());
            let part = &rest[..rest.floor_char_boundary(most)];
            name.push_str(part);
            part.is_empty() || part.len() == rest.len()
        };
        loop {
            match self.revisit(&mut copy_some) {
                Some(false) => {}
                finished => return finished.is_some(),
            }
        }
    }
}

/// Where a step of a [`Walk`] has stopped.
enum Found<T> {
    Goroutine(T),
    /// At another walk's marker.
    Marker,
    End,
}

impl Drop for Walk {
    fn drop(&mut self) {
        self.leave_shard();
        // SAFETY: the marker is on no list, owns nothing, and came from `allocate` with this layout.
        unsafe { heap::free(&Guard::enter(), self.marker.cast(), &Self::MARKER) };
    }
}

/// Visits the goroutines of every shard whose lock is free, for a program that is ending.
pub fn for_each_unless_locked(guard: &Guard, mut visit: impl FnMut(&G)) {
    for list in M::all().filter_map(|m| m.registry.list.try_lock(guard)) {
        let goroutines = list.iter().filter(|g| !g.is_placeholder());
        goroutines.for_each(&mut visit);
    }
}
