//! Tying goroutines to cores.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use super::attention::SURRENDER;
use super::g::GPtr;
use super::idle::bit;
use super::m::{M, ONLINE, RESERVED};
use super::observe::Stop;
use super::wake::{self, IDLE};
use super::{alarm, blocking, interrupt};
use crate::cpu::{Guard, fatal};

/// Keeps the goroutine that made it on one core. See [`lock_os_thread`].
#[derive(Debug)]
#[must_use = "the goroutine is free to move again as soon as this is dropped"]
pub struct ThreadLock(PhantomData<*const ()>);

/// Pins the calling goroutine to the core that it is on, until the guard is dropped or the
/// goroutine ends. Calls nest. Other goroutines still run on that core.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::runtime::{core_id, lock_os_thread};
///
/// # #[gobare::main]
/// # fn main() {
/// let _pinned = lock_os_thread();
/// let core = core_id();
/// gobare::yield_now();
/// assert_eq!(core_id(), core);
/// # }
/// ```
pub fn lock_os_thread() -> ThreadLock {
    let guard = Guard::enter();
    if guard.core().in_handler.load(Relaxed) {
        fatal!("lock_os_thread in an interrupt handler");
    }
    let g = GPtr::current(&guard);
    g.extras_or_default().pins.update(|pins| pins + 1);
    g.route.set_core(Some(guard.core_index()));
    ThreadLock(PhantomData)
}

impl Drop for ThreadLock {
    fn drop(&mut self) {
        let mut guard = Guard::enter();
        let g = GPtr::current(&guard);
        let extras = g.extras_or_default();
        extras.pins.update(|pins| pins - 1);
        if extras.pins.get() == 0 {
            g.route.set_core(extras.core);
        }
        // Only its pin let it run on a reserved core, where no tick would move it.
        let is_stray = g.route.core().is_none() && M::current(&guard).proc().is_none();
        if is_stray && !g.is_blocking() && !guard.is_nested() {
            blocking::wait_for_proc(&mut guard, Stop::Yield);
        }
    }
}

/// Has `core` run only the goroutines that are pinned to it, and do so without a P. Returns false,
/// and does nothing, if that would leave no core for the rest.
pub fn reserve(guard: &Guard, core: usize) -> bool {
    let m = M::of(core);
    let reserved = IDLE.with(guard, |idle| {
        if idle.reserved | bit(core) == ONLINE.get() {
            return false;
        }
        idle.reserved |= bit(core);
        idle.wanting &= !bit(core);
        idle.watcher
            .take_if(|watcher| usize::from(*watcher) == core);
        RESERVED.add(m);
        true
    });
    if reserved {
        m.attention.set(SURRENDER);
        interrupt::send(core);
        if let Some(priority) = m.pinned.highest() {
            wake::for_pinned(guard, m, priority);
        }
        wake::for_waiting_work(guard);
        alarm::brief_deputy(guard);
    }
    reserved
}
