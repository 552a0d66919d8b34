//! A goroutine's priority, the core that it is pinned to, and whether its wait can be interrupted.

#![forbid(unsafe_code)]

use crate::cpu::atomic::{AtomicU16, Ordering::*};

/// How urgent a goroutine is. One that becomes ready preempts a lower one at once, and equals
/// share by time slice. Channels, locks and timers serve the most urgent waiter first, and whoever
/// holds a lock inherits the priority of those who wait for it.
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
    pub(crate) const ALL: [Self; 4] = [Self::Normal, Self::High, Self::Higher, Self::Highest];

    /// The priority in the low two bits.
    #[inline(always)]
    pub(crate) fn from_bits(bits: usize) -> Self {
        match bits & 0b11 {
            0 => Self::Normal,
            1 => Self::High,
            2 => Self::Higher,
            _ => Self::Highest,
        }
    }
}

/// All that keeps a goroutine off the fast paths, in one word that `ready` tests.
pub struct SchedAttrs(AtomicU16);

/// Bits 0 and 1: the priority, with any boost.
const PRIORITY: u16 = 0b11;
/// A tick has found it running at an urgent priority, and it has not parked since.
const TICKED: u16 = 1 << 2;
/// So has a second tick. It counts as Normal until it parks.
const DEMOTED: u16 = 1 << 3;
/// It is parked, and a change of its priority may run it. See [`park`](super::park).
const INTERRUPTIBLE: u16 = 1 << 4;
/// It is in a wait that has not been ended, and is runnable or running all the same.
const AWAKE: u16 = 1 << 5;
/// From this bit up: one more than the core that it is pinned to, or 0.
const CORE_SHIFT: u16 = 8;

impl SchedAttrs {
    pub(super) const fn new() -> Self {
        Self(AtomicU16::new(0))
    }

    /// Whether it is Normal, is not pinned, and is in no special wait.
    #[inline(always)]
    pub fn is_default(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Whether it is urgent, and otherwise as by default.
    #[inline(always)]
    pub(super) fn is_only_urgent(&self) -> bool {
        (1..=PRIORITY).contains(&self.0.load(Relaxed))
    }

    /// The priority that it runs at now.
    #[inline(always)]
    pub fn priority(&self) -> Priority {
        match self.0.load(Relaxed) {
            attrs if attrs & DEMOTED != 0 => Priority::Normal,
            attrs => Priority::from_bits(attrs.into()),
        }
    }

    /// The priority that it waits at. Parking ends a demotion, so that does not count.
    #[inline(always)]
    pub fn wait_priority(&self) -> Priority {
        Priority::from_bits(self.0.load(Relaxed).into())
    }

    /// The core that it is pinned to.
    #[inline(always)]
    pub fn core(&self) -> Option<usize> {
        usize::from(self.0.load(Relaxed) >> CORE_SHIFT).checked_sub(1)
    }

    /// Returns the old [`wait_priority`](Self::wait_priority). A demotion stays, or a spinner that
    /// holds a lock could shut out the goroutine that it spins on.
    pub(in crate::sched) fn set_priority(&self, priority: Priority) -> Priority {
        Priority::from_bits(self.replace(PRIORITY, priority as u16).into())
    }

    pub(in crate::sched) fn set_core(&self, core: Option<usize>) {
        let field = core.map_or(0, |core| core as u16 + 1) << CORE_SHIFT;
        self.replace(u16::MAX << CORE_SHIFT, field);
    }

    /// Notes that a tick found the goroutine running. The second in a row demotes an urgent one.
    pub(in crate::sched) fn count_tick(&self) {
        let attrs = self.0.load(Relaxed);
        if attrs & PRIORITY != 0 {
            let demoted = if attrs & TICKED != 0 { DEMOTED } else { 0 };
            self.0.fetch_or(TICKED | demoted, Relaxed);
        }
    }

    /// Forgets the ticks that were counted.
    #[inline(always)]
    pub(in crate::sched) fn clear_demotion(&self) {
        if self.0.load(Relaxed) & TICKED != 0 {
            self.replace(TICKED | DEMOTED, 0);
        }
    }

    /// Returns the old word.
    fn replace(&self, mask: u16, value: u16) -> u16 {
        self.0
            .update(AcqRel, Relaxed, |attrs| attrs & !mask | value)
    }
}

/// The changes of state in an interruptible wait. [`park`](super::park) has the diagram.
impl SchedAttrs {
    /// The goroutine is about to park. Returns the priority that it has at that moment.
    pub(in crate::sched) fn set_interruptible(&self) -> Priority {
        Priority::from_bits(self.0.fetch_or(INTERRUPTIBLE, AcqRel).into())
    }

    /// Like [`set_interruptible`](Self::set_interruptible) for one that is awake, unless its wait has
    /// been ended.
    pub(in crate::sched) fn set_interruptible_if_awake(&self) -> Option<Priority> {
        self.exchange(AWAKE, INTERRUPTIBLE)
    }

    /// Returns whether it was parked in such a wait. The caller must then queue it.
    pub(in crate::sched) fn interrupt(&self) -> bool {
        self.exchange(INTERRUPTIBLE, AWAKE).is_some()
    }

    /// The running goroutine begins a wait without parking.
    pub fn set_awake(&self) {
        self.0.fetch_or(AWAKE, Relaxed);
    }

    /// For the running goroutine: whether it is in a wait that has not been ended. If not, it sees
    /// what its waker wrote.
    #[inline(always)]
    pub fn is_awake(&self) -> bool {
        self.0.load(Acquire) & AWAKE != 0
    }

    /// Ends any wait, and returns whether the goroutine must be queued. If not, it is awake, and may
    /// finish at any moment.
    #[inline(always)]
    pub fn end_wait(&self) -> bool {
        const EITHER: u16 = INTERRUPTIBLE | AWAKE;
        self.0.load(Relaxed) & EITHER == 0 || self.0.fetch_and(!EITHER, AcqRel) & AWAKE == 0
    }

    fn exchange(&self, from: u16, to: u16) -> Option<Priority> {
        let change = |attrs: u16| (attrs & from != 0).then_some(attrs & !from | to);
        let old = self.0.try_update(AcqRel, Acquire, change).ok()?;
        Some(Priority::from_bits(old.into()))
    }
}
