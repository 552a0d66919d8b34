//! The untyped timer that a queue links.

use core::cell::Cell;
use core::ptr::NonNull;

use intrusive_collections::RBTreeLink;

use crate::cpu::clock::NEVER;
use crate::cpu::{Guard, GuardToken};
use crate::sched::{Priority, Waiting};

/// How urgent a timer is: the priority of the goroutine that it is for, or above them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Level(u8);

impl Level {
    /// It is fired in its interrupt, whatever is running. Only a bounded number of timers may be.
    pub const INTERRUPT: Self = Self(Priority::ALL.len() as u8);
    pub(super) const COUNT: usize = Priority::ALL.len() + 1;

    #[inline(always)]
    pub(super) fn bit(self) -> u32 {
        1 << self.0
    }

    #[inline(always)]
    pub(super) fn most_urgent_in(bits: u32) -> Option<Self> {
        Some(Self((bits % (1 << Self::COUNT)).checked_ilog2()? as u8))
    }

    #[inline(always)]
    pub(super) fn priority(self) -> Option<Priority> {
        (self != Self::INTERRUPT).then(|| Priority::from_bits(self.0.into()))
    }

    #[inline(always)]
    pub const fn of(priority: Priority) -> Self {
        Self(priority as u8)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        // SAFETY: there is no other level than those above.
        unsafe { core::hint::assert_unchecked(usize::from(self.0) < Self::COUNT) };
        self.0.into()
    }
}

/// What a timer is part of, and so what its expiry does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The descriptor of a goroutine that nothing else can wake.
    Sleep,
    /// The descriptor of a goroutine that another waker may claim first.
    Wait,
    /// Like `Wait`, for one that lends its priority meanwhile.
    Lend,
    /// A [`CallbackTimer`].
    Callback,
}

/// A timer, to be embedded in whatever it wakes.
pub struct RawTimer {
    pub(super) link: RBTreeLink,
    pub(super) deadline: Cell<u64>,
    /// The core and level of the queue that it was last put on, and the part of that queue.
    pub(super) core: Cell<u8>,
    pub(super) level: Cell<Level>,
    pub(super) in_tree: Cell<bool>,
    pub kind: Kind,
    /// Deadlock detection counts it as able to wake a goroutine.
    pub(super) foreground: bool,
}

// SAFETY: the cells change only under the lock of the queue that the timer is on or is joining, and
// whoever starts and cancels a timer does so one call at a time.
unsafe impl Sync for RawTimer {}

impl RawTimer {
    #[inline(always)]
    pub const fn new(kind: Kind, foreground: bool) -> Self {
        Self {
            link: RBTreeLink::new(),
            deadline: Cell::new(NEVER),
            core: Cell::new(0),
            level: Cell::new(Level::of(Priority::Normal)),
            in_tree: Cell::new(false),
            kind,
            foreground,
        }
    }
}

/// A timer whose owner has a spin lock, under which it is started, cancelled and run.
///
/// That lock comes before the queue's, so an expiry only tries it. While the timer is queued its owner
/// cannot be dropped, and once its lock is held the queue's can be released.
#[repr(C)]
pub struct CallbackTimer {
    pub(super) raw: RawTimer,
    pub(super) ops: &'static TimerOps,
}

/// Both take the pointer that the timer was started with.
pub struct TimerOps {
    /// Takes the owner's lock, if that needs no waiting.
    pub try_lock: unsafe fn(timer: NonNull<RawTimer>, token: GuardToken) -> bool,
    /// Runs the callback of a timer that has left its queue, and then releases the owner's lock. It may
    /// return a goroutine to wake.
    pub expire: unsafe fn(timer: NonNull<RawTimer>, guard: &Guard, now: u64) -> Option<Waiting>,
}

impl CallbackTimer {
    pub const fn new(ops: &'static TimerOps, foreground: bool) -> Self {
        let raw = RawTimer::new(Kind::Callback, foreground);
        Self { raw, ops }
    }
}
