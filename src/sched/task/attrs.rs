//! A goroutine's priority and the core that it is pinned to.

#![forbid(unsafe_code)]

use crate::cpu::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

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
    pub(in crate::sched) const ALL: [Self; 4] =
        [Self::Normal, Self::High, Self::Higher, Self::Highest];
}

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether any goroutine has ever been *urgent*, which means above Normal.
#[inline(always)]
pub fn priorities_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// All that keeps a goroutine off the ordinary run queues, in one byte that `ready` tests.
pub struct SchedAttrs(AtomicU8);

/// Bits 0 and 1: the priority, with any boost.
const PRIORITY: u8 = 0b11;
/// A tick has found it running at an urgent priority, and it has not parked since.
const TICKED: u8 = 1 << 2;
/// So has a second tick. It counts as Normal until it parks.
const DEMOTED: u8 = 1 << 3;
/// Bits 4 to 7: one more than the core that it is pinned to, or 0.
const CORE_SHIFT: u8 = 4;

impl SchedAttrs {
    pub(super) const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    /// Whether it is Normal and not pinned.
    #[inline(always)]
    pub fn is_default(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Whether it is urgent, is not pinned, and has no tick counted against it.
    #[inline(always)]
    pub(super) fn is_only_urgent(&self) -> bool {
        (1..=PRIORITY).contains(&self.0.load(Relaxed))
    }

    /// The priority that it counts as now.
    #[inline(always)]
    pub fn priority(&self) -> Priority {
        let attrs = self.0.load(Relaxed);
        if attrs & DEMOTED != 0 {
            return Priority::Normal;
        }
        match attrs & PRIORITY {
            0 => Priority::Normal,
            1 => Priority::High,
            2 => Priority::Higher,
            _ => Priority::Highest,
        }
    }

    /// The core that it is pinned to.
    #[inline(always)]
    pub fn core(&self) -> Option<usize> {
        usize::from(self.0.load(Relaxed) >> CORE_SHIFT).checked_sub(1)
    }

    pub(super) fn set_priority(&self, priority: Priority) {
        if priority > Priority::Normal {
            IN_USE.store(true, Relaxed);
        }
        self.replace(PRIORITY | TICKED | DEMOTED, priority as u8);
    }

    /// Makes it count as at least `priority`, and returns whether that was a change.
    pub fn boost(&self, priority: Priority) -> bool {
        let boosted = |attrs: u8| {
            let level = (attrs & PRIORITY).max(priority as u8);
            let is_lower = attrs & DEMOTED != 0 || attrs & PRIORITY < level;
            is_lower.then_some(attrs & !(PRIORITY | TICKED | DEMOTED) | level)
        };
        self.0.try_update(Relaxed, Relaxed, boosted).is_ok()
    }

    /// Undoes [`boost`](Self::boost), and returns whether that was a change.
    pub(in crate::sched) fn unboost(&self, base: Priority) -> bool {
        let is_boosted = self.0.load(Relaxed) & PRIORITY > base as u8;
        if is_boosted {
            self.set_priority(base);
        }
        is_boosted
    }

    pub(in crate::sched) fn set_core(&self, core: Option<usize>) {
        let field = core.map_or(0, |core| core as u8 + 1) << CORE_SHIFT;
        self.replace(u8::MAX << CORE_SHIFT, field);
    }

    /// Notes that a tick found the goroutine running. The second in a row demotes an urgent one.
    pub(in crate::sched) fn count_tick(&self) {
        let attrs = self.0.load(Relaxed);
        if attrs & PRIORITY != 0 {
            let demoted = if attrs & TICKED != 0 { DEMOTED } else { 0 };
            self.0.fetch_or(TICKED | demoted, Relaxed);
        }
    }

    /// Forgets the ticks that were counted, since the goroutine has parked.
    #[inline(always)]
    pub(super) fn clear_demotion(&self) {
        if self.0.load(Relaxed) & TICKED != 0 {
            self.replace(TICKED | DEMOTED, 0);
        }
    }

    fn replace(&self, mask: u8, value: u8) {
        self.0
            .update(Relaxed, Relaxed, |attrs| attrs & !mask | value);
    }
}
