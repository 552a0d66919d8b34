//! Packing, shrinking, unpacking and claiming under loom.
//!
//! The models call the functions that the scheduler and the fault handler call, on the simulated
//! machine. Only the context switch is mirrored, in [`switch_away`] and [`switch_to`], because it
//! is assembly. The barriers around page-table entries are not checked.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use loom::thread::{self, JoinHandle};

use super::hardware::{self, with_space};
use super::{cores, space_of};
use crate::vm::reclaim::ScanStatus;
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::state::State;
use crate::vm::{self, DEFAULT_STACK_LIMIT, PAGE, Stack};

/// Enough frames to stay above the low watermark.
const FRAMES: usize = 128;

// Depths below the top of the stack.
/// A word that other goroutines have a reference to.
const SHARED: usize = 8;
/// A word that counts the goroutine's runs. A stack that is parked here can be packed.
const SHALLOW: usize = 16;
/// A stack that is parked here cannot be packed, and needs two pages.
const HALF_PAGE: usize = PAGE / 2;
const DEEP: usize = 4 * PAGE;

/// Mirrors `stlr x9, [x1]` in `arch::switch`.
fn switch_away(stack: &Stack, depth: usize) {
    // SAFETY: this core has the stack in use, and nothing deeper is live.
    unsafe { stack.state_word() }.store(stack.top() - depth, Release);
}

/// Mirrors the `ldaxr`/`stxr` loop in `arch::switch`, which leaves any word but an idle one to the
/// scheduler's claim. Returns the depth of the stack pointer.
fn switch_to(stack: &Stack) -> usize {
    // SAFETY: only an idle word is exchanged, for 0.
    let word = unsafe { stack.state_word() };
    let mut seen = word.load(Acquire);
    while seen >> 63 == 1 {
        match word.compare_exchange(seen, 0, Acquire, Acquire) {
            Ok(_) => return stack.top() - (seen & !15),
            Err(changed) => seen = changed,
        }
    }
    stack.top() - stack.claim()
}

/// Increments the word at `address` and returns it, unless that faults.
fn try_increment(address: usize) -> Option<u64> {
    let word: &AtomicU64 = hardware::word_at(address)?;
    cores::record_use(word);
    word.modify(|count| count.wrapping_add(1));
    Some(word.get())
}

/// The goroutine increments a live word, which must be mapped.
fn increment(stack: &Stack, depth: usize) -> u64 {
    try_increment(stack.top() - depth).expect("a stack is mapped while it is in use")
}

/// The goroutine zeroes a word, for which its stack may have to grow.
fn push(stack: &Stack, depth: usize) {
    let address = stack.top() - depth;
    while try_increment(address).is_none() {
        vm::handle_fault(address).unwrap();
    }
    hardware::word_at(address).unwrap().set(0);
}

fn run_and_park(stack: &Stack) {
    increment(stack, SHALLOW);
    switch_away(stack, SHALLOW);
}

fn resume_by_switch(stack: &Stack) {
    assert_eq!(switch_to(stack), SHALLOW);
    run_and_park(stack);
}

fn resume_by_scheduler(stack: &Stack) {
    assert_eq!(stack.claim(), stack.top() - SHALLOW);
    run_and_park(stack);
}

/// Another goroutine increments the shared word.
fn write_through_reference(stack: &Stack) {
    let address = stack.top() - SHARED;
    while cores::remotely(|| try_increment(address)).is_none() {
        vm::handle_fault(address).unwrap();
    }
}

fn pack_now(stack: &Stack) {
    Stack::pack_now(stack.top());
}

/// One cycle of the scavenger, which releases the lock between its steps.
fn scavenge(_: &Stack) {
    while vm::scan() == ScanStatus::InProgress {}
    while vm::flush_deferred() {}
}

/// Parks the goroutine for so long that the next scan takes its stack.
fn park_and_age(stack: &Stack, depth: usize) {
    switch_away(stack, depth);
    scavenge(stack);
    scavenge(stack);
}

fn spawn(core: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    // An `AddressSpace` does not fit on loom's default stack.
    let builder = thread::Builder::new().stack_size(1 << 17);
    builder.spawn(core).unwrap()
}

struct Race {
    /// Starts with the stack in use.
    prepare: fn(&Stack),
    cores: &'static [fn(&Stack)],
    /// The depth that the goroutine ends up parked at, and the count in each word at some depths.
    parked: usize,
    counts: &'static [(usize, u64)],
}

impl Race {
    /// Checks that no write and no frame is lost in any schedule.
    fn check(&'static self) {
        let reclaimed = Arc::new(AtomicBool::new(false));
        let in_model = reclaimed.clone();
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let reclaimed = in_model.clone();
            let execution = move || {
                reclaimed.fetch_or(self.execute(), Relaxed);
            };
            spawn(move || cores::modelled(execution)).join().unwrap();
        });
        assert!(reclaimed.load(Relaxed), "no schedule took the stack");
    }

    /// Returns whether the stack was packed or shrunk.
    fn execute(&self) -> bool {
        hardware::install(space_of(FRAMES));
        let stack = Stack::new(0, DEFAULT_STACK_LIMIT).unwrap();
        push(stack, SHARED);
        push(stack, SHALLOW);
        (self.prepare)(stack);

        let invalidations = hardware::invalidations();
        let (first, others) = self.cores.split_first().unwrap();
        let others = Vec::from_iter(others.iter().map(|&core| spawn(move || core(stack))));
        first(stack);
        others.into_iter().for_each(|core| core.join().unwrap());
        let reclaimed = hardware::invalidations() > invalidations;

        // Lose any write that was made through a stale translation.
        hardware::invalidate_all();
        assert_eq!(stack.claim(), stack.top() - self.parked);
        for &(depth, count) in self.counts {
            assert_eq!(increment(stack, depth), count + 1, "at depth {depth}");
        }
        // SAFETY: the stack has been claimed, and the other cores have finished.
        unsafe { stack.destroy() };
        while vm::flush_deferred() {}
        assert_eq!(with_space(|space| space.pool.ready()), FRAMES);
        reclaimed
    }
}

#[test]
fn loom_a_goroutine_is_resumed_while_it_switches_away_and_is_packed() {
    static RACE: Race = Race {
        prepare: |_| {},
        cores: &[run_and_park, resume_by_scheduler, pack_now],
        parked: SHALLOW,
        counts: &[(SHALLOW, 2)],
    };
    RACE.check();
}

#[test]
fn loom_a_scan_never_ages_or_packs_a_running_goroutine() {
    static RACE: Race = Race {
        prepare: |stack| switch_away(stack, SHALLOW),
        cores: &[
            |stack| (0..3).for_each(|_| scavenge(stack)),
            resume_by_switch,
        ],
        parked: SHALLOW,
        counts: &[(SHALLOW, 1)],
    };
    RACE.check();
}

#[test]
fn loom_a_stack_is_packed_with_the_writes_of_a_run_that_the_packer_missed() {
    // The run leaves the word as the packer loaded it, so only the exchange orders the two.
    static RACE: Race = Race {
        prepare: |stack| switch_away(stack, SHALLOW),
        cores: &[pack_now, resume_by_switch],
        parked: SHALLOW,
        counts: &[(SHALLOW, 1)],
    };
    RACE.check();
}

#[test]
fn loom_a_write_through_a_reference_survives_packing_and_resuming() {
    static RACE: Race = Race {
        prepare: |stack| park_and_age(stack, SHALLOW),
        cores: &[scavenge, write_through_reference, resume_by_switch],
        parked: SHALLOW,
        counts: &[(SHARED, 1), (SHALLOW, 1)],
    };
    RACE.check();
}

#[test]
fn loom_a_fault_and_the_scheduler_unpack_a_stack_once() {
    static RACE: Race = Race {
        prepare: |stack| {
            switch_away(stack, SHALLOW);
            pack_now(stack);
            assert!(matches!(stack.word.load(), State::Packed(_)));
        },
        cores: &[write_through_reference, resume_by_switch, pack_now],
        parked: SHALLOW,
        counts: &[(SHARED, 1), (SHALLOW, 1)],
    };
    RACE.check();
}

#[test]
fn loom_a_stack_that_is_claimed_without_waiting_is_mapped() {
    static RACE: Race = Race {
        prepare: |stack| park_and_age(stack, SHALLOW),
        cores: &[scavenge, |stack| {
            if !stack.try_claim() {
                stack.claim();
            }
            increment(stack, SHALLOW);
            // SAFETY: the stack has been claimed, and nothing deeper is live.
            unsafe { stack.set_idle(stack.top() - SHALLOW) };
        }],
        parked: SHALLOW,
        counts: &[(SHALLOW, 1)],
    };
    RACE.check();
}

#[test]
fn loom_a_goroutine_grows_into_the_pages_that_its_stack_is_losing() {
    static RACE: Race = Race {
        prepare: |stack| {
            push(stack, DEEP);
            switch_away(stack, HALF_PAGE);
            scavenge(stack);
            // A run between two scans that find it too large makes the second one shrink it.
            switch_to(stack);
            switch_away(stack, HALF_PAGE);
        },
        cores: &[scavenge, |stack| {
            assert_eq!(switch_to(stack), HALF_PAGE);
            push(stack, DEEP);
            increment(stack, DEEP);
            switch_away(stack, DEEP);
        }],
        parked: DEEP,
        counts: &[(DEEP, 1)],
    };
    RACE.check();
}
