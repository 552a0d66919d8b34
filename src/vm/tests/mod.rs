//! The allocators and the packer, on a simulated machine.

mod allocators;
mod contiguous;
#[cfg(loom)]
mod cores;
pub(super) mod hardware;
#[cfg(loom)]
mod loom_tests;
mod model;
mod policy;

use proptest::test_runner::{Config, RngSeed};

use super::frame::{Frame, FreeList};
use super::reclaim::{DirectReclaim, ReclaimStatus};
use super::space::{AddressSpace, AllocPriority, Shortage};
use super::stack::{DEFAULT_STACK_LIMIT, Stack};
use super::state::State;

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn list_of(frame: Frame) -> FreeList {
    let mut list = FreeList::new();
    list.push(frame);
    list
}

fn space_of(frames: usize) -> Box<AddressSpace> {
    let mut space = Box::new(AddressSpace::new());
    space.set_total(frames);
    let ram = hardware::reset(frames);
    // SAFETY: the simulated machine has just been reset.
    unsafe {
        space.pool.add(ram.clone());
        space.pool.map.cover(ram);
    }
    space
}

/// Runs one step, reclaiming the frames that it lacks.
fn with_frames<R>(
    space: &mut AddressSpace,
    mut step: impl FnMut(&mut AddressSpace) -> Result<R, Shortage>,
) -> Option<R> {
    let mut request = DirectReclaim::new(false);
    loop {
        match step(space) {
            Ok(result) => return Some(result),
            Err(Shortage(wanted)) => request.set_target(wanted),
        }
        if space.reclaim(&mut request, None) == ReclaimStatus::Failed {
            return None;
        }
    }
}

/// Does what follows a request: the core assists with a refill, if one is due.
fn assist(space: &mut AddressSpace) {
    if space.is_low() && space.refill_if_due() {
        while space.assist(None) {}
    }
}

/// A new stack with `live` bytes in use, idle.
fn idle_stack(space: &mut AddressSpace, live: usize) -> Option<&'static Stack> {
    let stack = with_frames(space, |space| {
        space.create(0, DEFAULT_STACK_LIMIT, AllocPriority::Program)
    })?;
    assist(space);
    stack.word.store(State::idle(stack.top() - live));
    Some(stack)
}

/// Claims an idle, isolated or packed stack, and returns its stack pointer.
fn claim(space: &mut AddressSpace, stack: &Stack) -> Option<usize> {
    match stack.word.load() {
        idle @ State::Idle { sp, .. } => stack.word.exchange(idle, State::InUse).then_some(sp),
        _ => with_frames(space, |space| space.restore_to_run(stack))?,
    }
}
