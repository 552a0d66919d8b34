//! Priorities. Goroutines above Normal never enter a P's queue: they wait in shared queues by
//! priority, and whoever puts one there finds it a core to preempt.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::*, fence};

use super::attention::URGENT;
use super::g::GPtr;
use super::interrupt;
use super::m::{BLOCKING, M};
use super::shared_queue::{SharedQueue, Tag};
use super::wake::IDLE;
use crate::arch::interrupts;
use crate::cpu::Guard;

/// How urgent a goroutine is. One that becomes ready preempts a lower one at once, and equals
/// share by time slice.
///
/// A goroutine above `Normal` that runs for a whole slice without parking counts as `Normal` until
/// it parks, so it cannot shut out a goroutine that it is spinning on.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{Builder, Priority};
///
/// # #[gobare::main]
/// # fn main() {
/// let urgent = Builder::new().priority(Priority::High).go(|| 6 * 7).unwrap();
/// assert_eq!(urgent.join(), 42);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Priority {
    /// That of `main`, and of every goroutine that does not ask for another.
    #[default]
    Normal,
    /// Above `Normal`.
    High,
    /// Above `High`.
    Higher,
    /// Above all others.
    Highest,
}

impl Priority {
    const ALL: [Self; 4] = [Self::Normal, Self::High, Self::Higher, Self::Highest];
}

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether any goroutine has ever been above Normal.
#[inline(always)]
pub(super) fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// All that keeps a goroutine off the ordinary queues, in one byte that `ready` tests.
pub struct Route(AtomicU8);

impl Route {
    const PRIORITY: u8 = 0b11;
    /// A tick has found it running, and it has not parked since.
    const WARNED: u8 = 1 << 2;
    /// So has a second tick.
    const DEMOTED: u8 = 1 << 3;
    /// The top half is one more than the core that it is pinned to.
    const CORE_SHIFT: u8 = 4;

    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Whether it is above Normal, and nothing else is special about it.
    #[inline(always)]
    pub(super) fn is_simply_urgent(&self) -> bool {
        (1..=Self::PRIORITY).contains(&self.0.load(Relaxed))
    }

    #[inline(always)]
    pub fn priority(&self) -> Priority {
        let route = self.0.load(Relaxed);
        if route & Self::DEMOTED != 0 {
            return Priority::Normal;
        }
        match route & Self::PRIORITY {
            0 => Priority::Normal,
            1 => Priority::High,
            2 => Priority::Higher,
            _ => Priority::Highest,
        }
    }

    #[inline(always)]
    pub fn core(&self) -> Option<usize> {
        usize::from(self.0.load(Relaxed) >> Self::CORE_SHIFT).checked_sub(1)
    }

    pub(super) fn set_priority(&self, priority: Priority) {
        if priority > Priority::Normal {
            IN_USE.store(true, Relaxed);
        }
        self.replace(
            Self::PRIORITY | Self::WARNED | Self::DEMOTED,
            priority as u8,
        );
    }

    /// Makes it count as at least `priority`, and tells whether that was a change.
    pub(super) fn raise(&self, priority: Priority) -> bool {
        let raised = |route: u8| {
            let level = (route & Self::PRIORITY).max(priority as u8);
            let is_lower = route & Self::DEMOTED != 0 || route & Self::PRIORITY < level;
            is_lower.then_some(route & !(Self::PRIORITY | Self::WARNED | Self::DEMOTED) | level)
        };
        self.0.try_update(Relaxed, Relaxed, raised).is_ok()
    }

    /// Undoes [`raise`](Self::raise), and tells whether that was a change.
    pub(super) fn lower(&self, priority: Priority) -> bool {
        let is_higher = self.0.load(Relaxed) & Self::PRIORITY > priority as u8;
        if is_higher {
            self.set_priority(priority);
        }
        is_higher
    }

    pub(super) fn set_core(&self, core: Option<usize>) {
        self.replace(
            u8::MAX << Self::CORE_SHIFT,
            core.map_or(0, |core| core as u8 + 1) << Self::CORE_SHIFT,
        );
    }

    /// Notes that a tick found the goroutine running.
    pub(super) fn count_tick(&self) {
        let route = self.0.load(Relaxed);
        if route & Self::PRIORITY != 0 {
            self.0
                .fetch_or(Self::WARNED | (route & Self::WARNED) << 1, Relaxed);
        }
    }

    /// Notes that the goroutine has parked.
    #[inline(always)]
    pub(super) fn forgive(&self) {
        if self.0.load(Relaxed) & Self::WARNED != 0 {
            self.replace(Self::WARNED | Self::DEMOTED, 0);
        }
    }

    fn replace(&self, field: u8, value: u8) {
        self.0
            .update(Relaxed, Relaxed, |route| route & !field | value);
    }
}

/// A queue for each priority.
pub(super) struct RankedQueue([SharedQueue; 4]);

/// The goroutines above Normal that any core may run.
pub(super) static WAITING: RankedQueue = RankedQueue::new(None);

impl RankedQueue {
    /// The queues of the goroutines that are pinned to `core`, or to none.
    pub const fn new(core: Option<usize>) -> Self {
        const fn queue(core: Option<usize>, priority: usize) -> SharedQueue {
            SharedQueue::new(Tag::Ranked { core, priority })
        }
        Self([
            queue(core, 0),
            queue(core, 1),
            queue(core, 2),
            queue(core, 3),
        ])
    }

    pub fn queues(&self) -> &[SharedQueue] {
        &self.0
    }

    #[inline(always)]
    pub fn has_urgent(&self) -> bool {
        self.0[1..].iter().fold(0, |any, queue| any | queue.len()) != 0
    }

    #[inline(always)]
    pub fn highest(&self) -> Option<Priority> {
        Priority::ALL
            .into_iter()
            .rev()
            .find(|&priority| !self.0[priority as usize].is_empty())
    }

    #[inline]
    pub fn push(&self, guard: &Guard, g: GPtr, priority: Priority) {
        self.0[priority as usize].push(guard, g);
    }

    #[inline]
    pub fn pop(&self, guard: &Guard, priority: Priority) -> Option<GPtr> {
        self.0[priority as usize].pop(guard)
    }
}

/// The core with a P that runs the least urgent goroutine, if that is below `priority`.
pub(super) fn lowest_core_below(priority: Priority, except: Option<usize>) -> Option<&'static M> {
    let ranks = M::all()
        .iter()
        .filter(|m| Some(m.index()) != except)
        .map(|m| (m.rank.load(Relaxed), m));
    ranks
        .filter(|&(rank, _)| rank < priority as u8)
        .min_by_key(|&(rank, _)| rank)
        .map(|(_, m)| m)
}

/// Gets a core to come for a goroutine of `priority` that waits in [`WAITING`].
///
/// This core is best, since it is awake and its caches are warm; what it was running can move to
/// an idle one. If two goroutines pick one core, that core calls this again for the other.
#[inline]
pub(super) fn find_core(guard: &Guard, priority: Priority) {
    // Pairs with the fence of a core that lowers its rank and then looks at the queue.
    fence(SeqCst);
    let this = M::current(guard);
    if this.rank.load(Relaxed) < priority as u8 {
        this.attention.set(URGENT);
        interrupt::reschedule(guard, this);
        // A critical section could keep this core for long, so then another is asked as well.
        if guard.core().in_handler.load(Relaxed) || !interrupts::are_masked() {
            return;
        }
    }
    find_other_core(guard, priority);
}

#[inline(never)]
fn find_other_core(guard: &Guard, priority: Priority) {
    let (woken, has_free_proc) = IDLE.with(guard, |idle| {
        (idle.wake_any(guard.core_index()), idle.free() != 0)
    });
    if woken.is_some() {
        return interrupt::wake(guard, woken);
    }
    let blocking = || M::all().iter().find(|m| has_free_proc && BLOCKING.has(m));
    if let Some(m) = lowest_core_below(priority, Some(guard.core_index())).or_else(blocking) {
        m.attention.set(URGENT);
        interrupt::reschedule(guard, m);
    }
}
