//! The scheduler's trace points, named as in Go's `traceruntime.go`.
//!
//! A core with `TRACE` pending takes the slow paths, and they call these. An event about a goroutine
//! comes before that goroutine is published to other cores. A core that must release its P does so
//! before it reports that its goroutine has stopped.

use core::ops::Range;

use super::m::ThisM;
use super::p::P;
use super::pending::Pending;
pub use super::pending::set_tracing;
use super::policy::preempt::StopReason;
use super::task::g::G;
use super::task::reason::WaitReason;
use crate::arch::frames;
use crate::arch::vectors::Frame;
use crate::cpu::events::{self, Event, record_if_on};
use crate::cpu::{Guard, GuardToken};
use crate::vm;

/// `g`, which is new or waiting, is about to be queued.
#[inline(always)]
pub(super) fn go_ready(guard: &Guard, g: &G) {
    #[inline(never)]
    fn record(token: GuardToken, g: &G) {
        let guard = &token.guard();
        if g.wait_reason().is_some() {
            return record_here(guard, Event::Unblock { g: g.id }, []);
        }
        let (parent, line) = (current_id(guard), g.spawned_at.line().into());
        let texts = [g.name().unwrap_or_default(), g.spawned_at.file()];
        let g = g.id;
        record_here(guard, Event::Create { g, parent, line }, texts);
    }
    if events::is_on() {
        record(guard.token(), g);
    }
}

#[inline(always)]
pub(super) fn go_start(guard: &Guard, g: &G) {
    record_if_on(guard, || Event::Start { g: g.id });
}

/// The running goroutine is about to wait, perhaps with a spin lock held.
#[cold]
#[inline(never)]
pub(super) fn go_park(token: GuardToken, reason: WaitReason) {
    let guard = &token.guard();
    let g = G::current(guard).id;
    if events::is_on() {
        record_here(guard, Event::Block { g }, [reason.text()]);
    }
}

/// The running goroutine is about to be queued.
#[inline(always)]
pub(super) fn go_stop(guard: &Guard, reason: StopReason) {
    match reason {
        StopReason::Yield => record_with_stack(guard, |g| Event::Yield { g }),
        StopReason::SliceExpired | StopReason::Preempted => {
            record_with_stack(guard, |g| Event::Preempt { g });
        }
        // The trace shows that it left `blocking` without a P.
        StopReason::NoP => {}
    }
}

/// The goroutine with this id has returned.
#[inline(always)]
pub(super) fn go_end(guard: &Guard, g: u64) {
    record_if_on(guard, move || Event::End { g });
}

/// `g` is about to give up the P: on entering `blocking`, and whenever it is resumed inside.
#[inline(always)]
pub(super) fn blocking_enter(guard: &Guard, g: &G) {
    // When it is resumed, this core is still on another's stack.
    match core::ptr::eq(g, G::current(guard)) {
        true => record_with_stack(guard, |g| Event::BlockingEnter { g }),
        false => record_if_on(guard, || Event::BlockingEnter { g: g.id }),
    }
}

/// The running goroutine has left `blocking`, with a P if it could get one.
#[inline(always)]
pub(super) fn blocking_exit(guard: &Guard) {
    let g = G::current(guard);
    record_if_on(guard, || Event::BlockingExit { g: g.id });
}

#[inline(always)]
pub(super) fn p_start(guard: &Guard, p: &P) {
    record_if_on(guard, || Event::ProcStart { p: p.index as u64 });
}

#[inline(always)]
pub(super) fn p_stop(guard: &Guard, p: &P) {
    record_if_on(guard, || Event::ProcStop { p: p.index as u64 });
}

pub(super) fn gomaxprocs(guard: &Guard, count: usize) {
    let count = count as u64;
    record_if_on(guard, || Event::Gomaxprocs { count });
}

#[inline(always)]
pub(super) fn steal(guard: &Guard, victim: &P, count: usize) {
    record_if_on(guard, || Event::Steal {
        victim: victim.index as u64,
        count: count as u64,
    });
}

/// The tick has found the running goroutine at `interrupted`.
pub(super) fn cpu_sample(guard: &Guard, interrupted: &Frame) {
    let g = G::current(guard);
    if let Some(stack) = g.stack().filter(|_| events::is_on()) {
        let record = interrupted.record();
        let live = Frame::goroutine_stack_pointer()..stack.top();
        // SAFETY: the first is in the frame, and the second is the stack that was interrupted.
        let calls = unsafe { calls_within(record, [record..record + 2 * WORD, live]) };
        events::record_with(guard, Event::Sample { g: g.id }, [], calls);
    }
}

/// The id of the goroutine on whose behalf this code runs, or 0 in a handler.
#[inline(always)]
pub fn current_id(guard: &Guard) -> u64 {
    match guard.in_interrupt() || ThisM::get(guard).has_pending(Pending::IN_HANDLER) {
        true => 0,
        false => G::current(guard).id,
    }
}

/// Records the event that `event` makes of the running goroutine's id.
#[inline(always)]
fn record_with_stack(guard: &Guard, event: impl FnOnce(u64) -> Event) {
    #[cold]
    #[inline(never)]
    fn record(token: GuardToken, event: impl FnOnce(u64) -> Event) {
        let guard = &token.guard();
        record_here(guard, event(G::current(guard).id), []);
    }
    if events::is_on() {
        record(guard.token(), event);
    }
}

/// Records an event with the calls that led to the function that this is inlined into.
#[inline(always)]
pub fn record_here<const TEXTS: usize>(guard: &Guard, event: Event, texts: [&str; TEXTS]) {
    let here = frames::current();
    let holds_this_frame = |stack: &Range<usize>| stack.contains(&here);
    let own = G::current(guard).stack().map(|stack| stack.bounds());
    let stack = own.filter(holds_this_frame).or_else(|| {
        // A handler's calls end at the interrupted registers, which lie at the top.
        let system = vm::system_stack(guard.core_index());
        Some(system.start..system.end - size_of::<Frame>()).filter(holds_this_frame)
    });
    let live = stack.map_or(0..0, |stack| here..stack.end);
    // SAFETY: it is the part of the stack in use from this frame up.
    let calls = unsafe { calls_within(here, [live]) };
    events::record_with(guard, event, texts, calls);
}

const WORD: usize = size_of::<usize>();

/// Follows the chain from `frame` for as long as it stays in `stacks`.
///
/// # Safety
/// Each range is part of a stack that this core is using.
#[inline(always)]
unsafe fn calls_within<const N: usize>(
    frame: usize,
    stacks: [Range<usize>; N],
) -> impl Iterator<Item = usize> {
    let stacks = stacks.map(|stack| stack.start.next_multiple_of(WORD)..stack.end);
    frames::calls_by_record(frame, move |record| {
        // One comparison also rejects an address that is below the range, or not aligned.
        let holds = |stack: &Range<usize>| {
            let index = record.wrapping_sub(stack.start).rotate_right(WORD.ilog2());
            index < (stack.len() / WORD).saturating_sub(1)
        };
        let word = |index| (record as *const usize).wrapping_add(index);
        // SAFETY: both words are aligned, and in a stack that is mapped there or grows on a fault.
        (stacks.iter().any(holds))
            .then(|| unsafe { [0, 1].map(|index| word(index).read_volatile()) })
    })
}
