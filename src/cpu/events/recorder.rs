//! Hands each event to a ring of the core that it happens on.
//!
//! The guard excludes everything but a stack fault, which can interrupt an event and record one of
//! its own. So a core has a ring for each of two nesting levels, and an event takes the first that
//! is not busy. The busy flag also tells [`Recorder`] when no core can still be writing: a core
//! sets it before it reads the ring's address, and the recorder clears the address before it reads
//! the flag.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::{iter, ptr};

use super::{Event, Ring, WhenFull};
use crate::arch::{counter, interrupts};
use crate::cpu::{Guard, GuardToken, MAX_CORES, PerCore, core_index, relax};

/// How many rings a core has.
pub const NESTING_LEVELS: usize = 2;

static ON: AtomicBool = AtomicBool::new(false);
static RING_BYTES: AtomicUsize = AtomicUsize::new(0);
/// The size of the heap that was recorded last.
static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);
static SLOTS: PerCore<[Slot; NESTING_LEVELS]> =
    PerCore::new([const { [const { Slot::new() }; NESTING_LEVELS] }; MAX_CORES]);

#[repr(C)]
struct Slot {
    /// Only its core writes this.
    busy: AtomicBool,
    /// Null, or a ring of the one recorder.
    ring: AtomicPtr<Ring>,
}

impl Slot {
    const fn new() -> Self {
        Self {
            busy: AtomicBool::new(false),
            ring: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// The ring, which its core may use until [`leave`](Self::leave).
    #[inline(always)]
    fn enter(&self) -> Option<&Ring> {
        self.busy.store(true, SeqCst);
        // SAFETY: the recorder keeps its rings until it has cleared `ring` and seen `busy` clear.
        unsafe { self.ring.load(SeqCst).as_ref() }
    }

    #[inline(always)]
    fn leave(&self) {
        self.busy.store(false, Release);
    }
}

/// Whether events are being recorded. Ask before building an expensive event.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Records an event if a trace is on, and only then evaluates `event`.
#[inline(always)]
pub fn record_if_on(guard: &Guard, event: impl FnOnce() -> Event) {
    #[cold]
    #[inline(never)]
    fn out_of_line(token: GuardToken, event: impl FnOnce() -> Event) {
        record(&token.guard(), event());
    }
    if is_on() {
        out_of_line(guard.token(), event);
    }
}

#[inline(always)]
fn record(guard: &Guard, event: Event) {
    #[cold]
    #[inline(never)]
    fn record_slow(slots: &[Slot; NESTING_LEVELS], event: impl FnOnce() -> Event) {
        record_in(slots, event(), [], iter::empty());
    }
    let slots = SLOTS.get(guard);
    let is_done = !slots[0].busy.load(Relaxed) && {
        let ring = slots[0].enter();
        let is_done = ring.is_none_or(
            #[inline(always)]
            |ring| ring.try_push(event, counter::now()),
        );
        slots[0].leave();
        is_done
    };
    if !is_done {
        record_slow(slots, move || event);
    }
}

/// Records an event with its texts and its stack. The caller has seen [`is_on`].
#[inline(always)]
pub fn record_with<const TEXTS: usize>(
    guard: &Guard,
    event: Event,
    texts: [&str; TEXTS],
    stack: impl Iterator<Item = usize>,
) {
    record_in(SLOTS.get(guard), event, texts, stack);
}

/// Records an event for `vm`, which runs with interrupts masked and must not touch the guard.
#[inline(always)]
pub fn record_masked(event: Event) {
    #[cold]
    #[inline(never)]
    fn record(event: Event) {
        // Masked here too, since a caller that changed cores would share a busy flag.
        interrupts::with_masked(|| record_in(SLOTS.of(core_index()), event, [], iter::empty()));
    }
    if is_on() {
        record(event);
    }
}

/// Records the size of the heap less the rings, if the change would show on a graph. For `vm`.
pub fn record_heap_size(bytes: usize) {
    let bytes = bytes.saturating_sub(RING_BYTES.load(Relaxed));
    if bytes.abs_diff(HEAP_BYTES.load(Relaxed)) > (bytes / 64).max(8192) {
        HEAP_BYTES.store(bytes, Relaxed);
        record_masked(Event::HeapSize {
            bytes: bytes as u64,
        });
    }
}

#[inline(always)]
fn record_in<const TEXTS: usize>(
    [first, second]: &[Slot; NESTING_LEVELS],
    event: Event,
    texts: [&str; TEXTS],
    stack: impl Iterator<Item = usize>,
) {
    let slot = if first.busy.load(Relaxed) {
        second
    } else {
        first
    };
    if let Some(ring) = slot.enter() {
        ring.push(event, counter::now(), texts, stack);
    }
    slot.leave();
}

/// Stops recording without waiting for any core, as the fatal path must.
pub fn turn_off() {
    ON.store(false, SeqCst);
}

/// The rings of one trace.
pub struct Recorder {
    rings: Vec<Ring>,
}

/// Whether a [`Recorder`] exists. With two, stopping one could leave a core in the other's rings.
static HAS_RECORDER: AtomicBool = AtomicBool::new(false);

impl Recorder {
    /// Makes a ring of `bytes` for each core.
    ///
    /// # Panics
    /// If another recorder exists.
    pub fn new(cores: usize, bytes: usize, when_full: WhenFull) -> Result<Self, TryReserveError> {
        // The second level gets only the few events that interrupt another.
        let sizes =
            (0..cores).flat_map(|_| -> [usize; NESTING_LEVELS] { [bytes, Ring::MIN_BYTES] });
        let rings = sizes.map(|bytes| Ring::new(bytes, when_full));
        let rings = rings.collect::<Result<_, _>>()?;
        assert!(
            !HAS_RECORDER.swap(true, SeqCst),
            "a trace is being recorded"
        );
        Ok(Self { rings })
    }

    /// Starts recording.
    pub fn start(&self) {
        for (index, slot) in SLOTS.iter().flatten().enumerate() {
            let ring = self.rings.get(index).map_or(ptr::null(), ptr::from_ref);
            slot.ring.store(ring.cast_mut(), Release);
        }
        RING_BYTES.store(self.rings.iter().map(Ring::bytes).sum(), Relaxed);
        HEAP_BYTES.store(usize::MAX, Relaxed);
        ON.store(true, SeqCst);
    }

    /// Stops recording, and waits until every core has finished the event that it was writing.
    pub fn stop(&self) {
        turn_off();
        for slot in SLOTS.iter().flatten() {
            slot.ring.store(ptr::null_mut(), SeqCst);
            while slot.busy.load(SeqCst) {
                relax();
            }
        }
    }

    /// The first core's rings, then the second's, and so on.
    pub fn rings(&self) -> &[Ring] {
        &self.rings
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop();
        HAS_RECORDER.store(false, SeqCst);
    }
}
