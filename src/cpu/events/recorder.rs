//! Hands each event to a ring of the core that it happens on.
//!
//! The guard keeps out everything but a stack fault, which can come in the middle of an event and
//! record one of its own. So a core has two lanes, and an event takes the first that is not busy.
//! The same flag tells [`Recorder`] when no core can still be writing to its rings: a core sets it
//! before it reads `ON`, and the recorder clears `ON` before it reads the flags.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use super::{Event, Ring, WhenFull};
use crate::arch::counter;
use crate::cpu::{Guard, MAX_CORES, PerCore, relax};

/// How many rings a core has.
pub const LANES: usize = 2;

static ON: AtomicBool = AtomicBool::new(false);
static SLOTS: PerCore<[Slot; LANES]> =
    PerCore::new([const { [const { Slot::new() }; LANES] }; MAX_CORES]);

struct Slot {
    /// Only its core writes this.
    busy: AtomicBool,
    /// While `ON` is set, a ring of the one recorder that has started, if it has one for this core.
    ring: AtomicPtr<Ring>,
}

impl Slot {
    const fn new() -> Self {
        Self {
            busy: AtomicBool::new(false),
            ring: AtomicPtr::new(ptr::null_mut()),
        }
    }
}

/// Whether events are being recorded. Ask before working out an event that costs something.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Records an event, if a trace is on.
#[inline(always)]
pub fn record(guard: &Guard, event: Event) {
    with_ring(guard, |ring| ring.push(event, counter::now()));
}

/// Records an event with its texts and its stack, if a trace is on.
#[inline(always)]
pub fn record_with<const TEXTS: usize>(
    guard: &Guard,
    event: Event,
    texts: [&str; TEXTS],
    stack: impl Iterator<Item = usize>,
) {
    with_ring(guard, |ring| {
        ring.push_with(event, counter::now(), texts, stack)
    });
}

#[inline(always)]
fn with_ring(guard: &Guard, push: impl FnOnce(&Ring)) {
    let [first, second] = SLOTS.get(guard);
    let slot = if first.busy.load(Relaxed) {
        second
    } else {
        first
    };
    slot.busy.store(true, SeqCst);
    if ON.load(SeqCst) {
        // SAFETY: the recorder keeps its rings until it has cleared `ON` and seen `busy` clear.
        if let Some(ring) = unsafe { slot.ring.load(Relaxed).as_ref() } {
            push(ring);
        }
    }
    slot.busy.store(false, Release);
}

/// Stops recording without waiting for any core, as the fatal path must.
pub fn turn_off() {
    ON.store(false, SeqCst);
}

/// The rings of one trace.
pub struct Recorder {
    rings: Vec<[Ring; LANES]>,
}

impl Recorder {
    /// Makes a ring of `bytes` for each core, and starts recording into them.
    ///
    /// # Safety
    /// No other recorder exists until this one has been dropped.
    pub unsafe fn start(
        cores: usize,
        bytes: usize,
        when_full: WhenFull,
    ) -> Result<Self, TryReserveError> {
        let lanes = |_| Ok([Ring::new(bytes, when_full)?, Ring::new(0, when_full)?]);
        let rings = (0..cores)
            .map(lanes)
            .collect::<Result<Vec<_>, TryReserveError>>()?;
        for (core, slots) in SLOTS.iter().enumerate() {
            for (lane, slot) in slots.iter().enumerate() {
                let ring = rings.get(core).map_or(ptr::null(), |rings| &rings[lane]);
                slot.ring.store(ring.cast_mut(), Relaxed);
            }
        }
        ON.store(true, SeqCst);
        Ok(Self { rings })
    }

    /// Stops recording, and waits until every core has finished the event that it was writing.
    pub fn stop(&self) {
        turn_off();
        for slot in SLOTS.iter().flatten() {
            while slot.busy.load(SeqCst) {
                relax();
            }
        }
    }

    /// Each core's rings.
    pub fn rings(&self) -> &[[Ring; LANES]] {
        &self.rings
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop();
    }
}
