//! Every live goroutine, for diagnostics. Each is listed on the core that spawned it, so that cores
//! seldom share a lock.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::g::{G, GPtr};
use super::m::M;
use crate::cpu::{Guard, MAX_CORES, SpinLock};

intrusive_adapter!(Listed = UnsafeRef<G>: G { registry_link => LinkedListLink });

/// A core takes ids in batches of this many.
const IDS: u64 = 16;
static IDS_TAKEN: AtomicU64 = AtomicU64::new(0);

pub(super) struct Members {
    list: SpinLock<LinkedList<Listed>>,
    /// Written under the lock.
    count: AtomicUsize,
    last_id: Cell<u64>,
}

impl Members {
    pub const fn new() -> Self {
        let list = SpinLock::new(LinkedList::new(Listed::NEW));
        Self {
            list,
            count: AtomicUsize::new(0),
            last_id: Cell::new(0),
        }
    }
}

#[inline(always)]
pub(super) fn next_id(guard: &Guard) -> u64 {
    let last_id = &M::current(guard).members.last_id;
    let last = if last_id.get().is_multiple_of(IDS) {
        IDS_TAKEN.fetch_add(IDS, Relaxed)
    } else {
        last_id.get()
    };
    last_id.set(last + 1);
    last + 1
}

/// Lists `g`, whose home is this core.
#[inline(always)]
pub(super) fn add(guard: &Guard, g: GPtr) {
    let members = &M::current(guard).members;
    let mut list = members.list.lock(guard);
    list.push_back(g.into());
    members
        .count
        .store(members.count.load(Relaxed).wrapping_add(1), Relaxed);
}

#[inline(always)]
pub(super) fn remove(guard: &Guard, g: GPtr) {
    let members = &M::of(usize::from(g.home) % MAX_CORES).members;
    let mut list = members.list.lock(guard);
    // SAFETY: `add` put it on its home's list.
    unsafe { list.cursor_mut_from_ptr(g.0.as_ptr()) }.remove();
    members
        .count
        .store(members.count.load(Relaxed).wrapping_sub(1), Relaxed);
}

/// How many goroutines are alive.
pub fn count() -> usize {
    M::all().iter().map(|m| m.members.count.load(Relaxed)).sum()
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
    // It keeps the place while the lock is released. Going backwards, it never meets a newcomer.
    let bookmark = Box::new(G::stand_in());
    let bookmark = GPtr(NonNull::from_ref(&*bookmark));
    for members in M::all().iter().map(|m| &m.members) {
        members
            .list
            .lock(&Guard::enter())
            .push_back(bookmark.into());
        let mut more = true;
        while more {
            between(found);
            found.reserve(batch);
            let guard = Guard::enter();
            let mut list = members.list.lock(&guard);
            // SAFETY: the bookmark is on this list.
            let mut cursor = unsafe { list.cursor_mut_from_ptr(bookmark.0.as_ptr()) };
            cursor.remove();
            for _ in 0..batch {
                cursor.move_prev();
                let Some(g) = cursor.get() else { break };
                found.extend((!g.is_stand_in()).then(|| describe(g)));
            }
            more = !cursor.is_null();
            if more {
                cursor.insert_before(bookmark.into());
            }
        }
    }
}

/// Visits the goroutines of every list whose lock is free, for a program that is ending.
pub fn for_each_unless_locked(guard: &Guard, mut visit: impl FnMut(&G)) {
    for list in M::all()
        .iter()
        .filter_map(|m| m.members.list.try_lock(guard))
    {
        list.iter()
            .filter(|g| !g.is_stand_in())
            .for_each(&mut visit);
    }
}

/// Every goroutine, without taking a lock.
///
/// # Safety
/// No other core is running goroutines, and none will.
pub unsafe fn after_stop() -> impl Iterator<Item = &'static G> {
    // SAFETY: the caller's promise.
    let lists = M::all().iter().map(|m| unsafe { &*m.members.list.data() });
    lists.flatten().filter(|g| !g.is_stand_in())
}
