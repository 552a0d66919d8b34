//! Every live goroutine, for diagnostics (Go's `allgs`). Each is listed on the core that spawned it,
//! so that cores seldom share a lock.

use alloc::boxed::Box;
use alloc::vec::Vec;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::g::G;
use super::state::GPtr;
use crate::cpu::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::cpu::{Guard, MAX_CORES, SpinLock};
use crate::sched::m::{M, ThisM};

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
pub(super) fn next_id(guard: &Guard) -> u64 {
    let last_id = &ThisM::get(guard).last_id;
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
pub(super) unsafe fn add(guard: &Guard, g: GPtr) {
    let RegistryShard { list, count } = &ThisM::get(guard).registry;
    let mut list = list.lock(guard);
    // SAFETY: the caller's promise.
    list.push_back(unsafe { UnsafeRef::from_raw(g.0.as_ptr()) });
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

/// # Safety
/// `g` has been given to [`add`], and not to this.
#[inline(always)]
pub(super) unsafe fn remove(guard: &Guard, g: GPtr) {
    // SAFETY: the caller's promise; it is on the list of the core that spawned it.
    unsafe {
        let core = usize::from(g.as_ref().spawned_on) % MAX_CORES;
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
    let _list = M::of(g.spawned_on.into()).registry.list.lock(guard);
    (!g.is_placeholder() && g.registry_link.is_linked()).then(action)
}

/// Visits goroutines in short steps, each under its shard's lock, for as long as `goes_on`. A visit
/// returns whether it was long enough to end the step. It needs no memory.
pub(in crate::sched) fn for_each_while(
    goes_on: &dyn Fn() -> bool,
    mut visit: impl FnMut(&Guard, GPtr) -> bool,
) {
    let marker = G::placeholder();
    // SAFETY: the loop below ends only once the marker is off the list, and a panic does not unwind.
    let link = || unsafe { UnsafeRef::from_raw(&marker) };
    for shard in M::all().map(|m| &m.registry) {
        shard.list.lock(&Guard::enter()).push_back(link());
        let mut more = true;
        while more {
            let guard = Guard::enter();
            let mut list = shard.list.lock(&guard);
            // SAFETY: the marker is on this list.
            let mut cursor = unsafe { list.cursor_mut_from_ptr(&marker) };
            cursor.remove();
            for _ in 0..16 {
                cursor.move_prev();
                let Some(g) = cursor.as_cursor().get_ptr() else {
                    break;
                };
                if visit(&guard, GPtr(g)) {
                    break;
                }
            }
            more = !cursor.is_null() && goes_on();
            if more {
                cursor.insert_before(link());
            }
        }
    }
}

/// How many goroutines are alive.
pub fn count() -> usize {
    M::all().map(|m| m.registry.count.load(Relaxed)).sum()
}

/// Describes every goroutine that lives throughout the call, and some that start or end meanwhile.
/// `describe` runs under a spin lock.
pub fn collect<T>(describe: impl Fn(&G) -> T) -> Vec<T> {
    const BATCH: usize = 16;
    let mut found = Vec::with_capacity(count() + BATCH);
    collect_into(&mut found, BATCH, describe, |_| {});
    found
}

/// Like [`collect`]. Before every `batch` goroutines, `between` is given what has been found so far,
/// outside the lock.
pub fn collect_into<T>(
    found: &mut Vec<T>,
    batch: usize,
    describe: impl Fn(&G) -> T,
    mut between: impl FnMut(&mut Vec<T>),
) {
    // It keeps the place while the lock is released. It goes backwards, so it meets no new goroutine.
    let marker = Box::new(G::placeholder());
    // SAFETY: the loop below ends only once the marker is off the list, and a panic does not unwind.
    let link = || unsafe { UnsafeRef::from_raw(&*marker) };
    for shard in M::all().map(|m| &m.registry) {
        shard.list.lock(&Guard::enter()).push_back(link());
        let mut more = true;
        while more {
            between(found);
            found.reserve(batch);
            let guard = Guard::enter();
            let mut list = shard.list.lock(&guard);
            // SAFETY: the marker is on this list.
            let mut cursor = unsafe { list.cursor_mut_from_ptr(&*marker) };
            cursor.remove();
            for _ in 0..batch {
                cursor.move_prev();
                let Some(g) = cursor.get() else { break };
                found.extend((!g.is_placeholder()).then(|| describe(g)));
            }
            more = !cursor.is_null();
            if more {
                cursor.insert_before(link());
            }
        }
    }
}

/// Visits the goroutines of every shard whose lock is free, for a program that is ending.
pub fn for_each_unless_locked(guard: &Guard, mut visit: impl FnMut(&G)) {
    for list in M::all().filter_map(|m| m.registry.list.try_lock(guard)) {
        let goroutines = list.iter().filter(|g| !g.is_placeholder());
        goroutines.for_each(&mut visit);
    }
}
