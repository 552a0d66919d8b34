//! Where the scheduler records what it does, while a trace is on.
//!
//! A core with the `TRACE` attention bit takes the slow paths, and they call these. A hook about a
//! goroutine comes before that goroutine is published to other cores. A core that must give up its
//! P does so before it reports that its goroutine has stopped.

use core::ops::Range;

use super::WaitReason;
use super::attention::TRACE;
use super::g::GPtr;
use super::m::M;
use super::p::P;
use crate::arch::frames;
use crate::arch::vectors::Frame;
use crate::cpu::events::{self, Event};
use crate::cpu::{Guard, Guarded};
use crate::machine::Source;
use crate::vm;

/// Why a goroutine that could go on running does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Yield,
    SliceOver,
    Outranked,
    /// It came out of `blocking` and found no P.
    NoProc,
}

/// Sends every core down the slow paths, or lets them back on the fast ones.
pub fn set_observed(observed: bool) {
    for m in M::all() {
        match observed {
            true => m.attention.set(TRACE),
            false => m.attention.clear(TRACE),
        }
    }
}

/// `g` is about to be queued, and is not yet marked as runnable.
#[inline(always)]
pub fn readied(guard: &Guard, g: GPtr) {
    #[inline(never)]
    fn record(proof: Guarded, g: GPtr) {
        let guard = &proof.guard();
        if g.waits_for().is_some() {
            return record_here(guard, Event::Unblock { g: g.id }, []);
        }
        let (parent, line) = (actor(guard), g.spawned_at.line().into());
        let texts = [g.name().unwrap_or_default(), g.spawned_at.file()];
        record_here(
            guard,
            Event::Create {
                g: g.id,
                parent,
                line,
            },
            texts,
        );
    }
    if events::is_on() {
        record(guard.proof(), g);
    }
}

#[inline(always)]
pub fn started(guard: &Guard, g: GPtr) {
    plain(guard, || Event::Start { g: g.id });
}

/// The running goroutine is about to wait, perhaps with a spin lock held.
#[cold]
#[inline(never)]
pub fn parking(proof: Guarded, reason: WaitReason) {
    let guard = &proof.guard();
    let g = GPtr::current(guard).id;
    if events::is_on() {
        record_here(guard, Event::Block { g }, [reason.text()]);
    }
}

#[inline(always)]
pub fn stopped(guard: &Guard, g: GPtr, stop: Stop) {
    match stop {
        Stop::Yield => with_stack(guard, || Event::Yield { g: g.id }),
        Stop::SliceOver | Stop::Outranked => with_stack(guard, || Event::Preempt { g: g.id }),
        // Leaving the call without a P says it all.
        Stop::NoProc => {}
    }
}

/// The goroutine with this id has returned.
#[inline(always)]
pub fn finished(guard: &Guard, g: u64) {
    plain(guard, || Event::End { g });
}

/// `g` is about to give up the P: on entering `blocking`, and whenever it is resumed inside.
#[inline(always)]
pub fn blocking_entered(guard: &Guard, g: GPtr) {
    let event = || Event::BlockingEnter { g: g.id };
    // When it is resumed, this core is still on another's stack.
    match g == GPtr::current(guard) {
        true => with_stack(guard, event),
        false => plain(guard, event),
    }
}

/// The running goroutine has left `blocking`, with a P if it could get one.
#[inline(always)]
pub fn blocking_left(guard: &Guard) {
    plain(guard, || Event::BlockingExit {
        g: GPtr::current(guard).id,
    });
}

#[inline(always)]
pub fn proc_taken(guard: &Guard, p: &P) {
    plain(guard, || Event::ProcStart { p: p.index as u64 });
}

#[inline(always)]
pub fn proc_left(guard: &Guard, p: &P) {
    plain(guard, || Event::ProcStop { p: p.index as u64 });
}

pub fn procs_resized(guard: &Guard, count: usize) {
    plain(guard, || Event::Gomaxprocs {
        count: count as u64,
    });
}

#[inline(always)]
pub fn stole(guard: &Guard, victim: &P, count: usize) {
    plain(guard, || Event::Steal {
        victim: victim.index as u64,
        count: count as u64,
    });
}

/// The timer's and other cores' interrupts show in the samples, wakes and starts that they cause.
#[inline(always)]
pub fn interrupt(guard: &Guard, source: Source) {
    if let Source::Device(line) = source {
        plain(guard, || Event::Interrupt {
            number: line.into(),
        });
    }
}

pub fn tick(guard: &Guard, interrupted: &Frame) {
    let g = GPtr::current(guard);
    if let Some(stack) = g.stack().filter(|_| events::is_on()) {
        let record = interrupted.record();
        let live = Frame::goroutine_stack_pointer()..stack.top();
        let calls = calls_within(record, [record..record + 2 * WORD, live]);
        events::record_with(guard, Event::Sample { g: g.id }, [], calls);
    }
}

/// The id of the goroutine on whose behalf this code runs, or 0 in a handler.
#[inline(always)]
pub fn actor(guard: &Guard) -> u64 {
    match guard
        .core()
        .in_handler
        .load(core::sync::atomic::Ordering::Relaxed)
    {
        true => 0,
        false => GPtr::current(guard).id,
    }
}

#[inline(always)]
fn plain(guard: &Guard, event: impl FnOnce() -> Event) {
    #[cold]
    #[inline(never)]
    fn record(proof: Guarded, event: impl FnOnce() -> Event) {
        events::record(&proof.guard(), event());
    }
    if events::is_on() {
        record(guard.proof(), event);
    }
}

#[inline(always)]
fn with_stack(guard: &Guard, event: impl FnOnce() -> Event) {
    #[cold]
    #[inline(never)]
    fn record(proof: Guarded, event: impl FnOnce() -> Event) {
        record_here(&proof.guard(), event(), []);
    }
    if events::is_on() {
        record(guard.proof(), event);
    }
}

/// Records an event with the calls that led to the function that this is inlined into.
#[inline(always)]
pub fn record_here<const TEXTS: usize>(guard: &Guard, event: Event, texts: [&str; TEXTS]) {
    let here = frames::current();
    let holds_this_frame = |stack: &Range<usize>| stack.contains(&here);
    let own = GPtr::current(guard).stack().map(|stack| stack.bounds());
    let stack = own.filter(holds_this_frame).or_else(|| {
        // A handler's calls end at the interrupted registers, which lie at the top.
        let system = vm::system_stack(guard.core_index());
        Some(system.start..system.end - size_of::<Frame>()).filter(holds_this_frame)
    });
    let live = stack.map_or(0..0, |stack| here..stack.end);
    events::record_with(guard, event, texts, calls_within(here, [live]));
}

const WORD: usize = size_of::<usize>();

/// Follows the chain from `frame` for as long as it stays in `stacks`, which this core is using.
#[inline(always)]
fn calls_within<const N: usize>(
    frame: usize,
    stacks: [Range<usize>; N],
) -> impl Iterator<Item = usize> {
    frames::calls(frame, move |address| {
        let is_live = stacks.iter().any(|stack| stack.contains(&address));
        // SAFETY: the address is aligned, and in a stack that is mapped there or grows on a fault.
        is_live.then(|| unsafe { (address as *const usize).read_volatile() })
    })
}
