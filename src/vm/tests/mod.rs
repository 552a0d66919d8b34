//! The allocators and the packer, on a simulated machine.

mod allocators;
mod model;
mod policy;

use proptest::test_runner::{Config, RngSeed};

use super::hardware;
use super::reclaim::Search;
use super::space::{AllocPriority, Short, Space};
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

fn space_of(frames: usize) -> Box<Space> {
    let mut space = Box::new(Space::new());
    space.set_total(frames);
    // SAFETY: the simulated machine has just been reset.
    unsafe { space.pool.add(hardware::reset(frames)) };
    space
}

/// Runs one step, reclaiming the frames that it lacks.
fn with_frames<R>(
    space: &mut Space,
    mut step: impl FnMut(&mut Space) -> Result<R, Short>,
) -> Option<R> {
    let mut search = Search::new();
    loop {
        match step(space) {
            Ok(result) => return Some(result),
            Err(Short(wanted)) => search.want(wanted),
        }
        if !space.reclaim(&mut search, None) {
            return None;
        }
    }
}

/// A new stack with `live` bytes in use, idle.
fn idle_stack(space: &mut Space, live: usize) -> Option<&'static Stack> {
    let stack = with_frames(space, |space| {
        space.create(0, DEFAULT_STACK_LIMIT, AllocPriority::Program)
    })?;
    stack.word.store(State::idle(stack.top() - live));
    Some(stack)
}

/// Claims an idle, sealed or packed stack, and returns its stack pointer.
fn claim(space: &mut Space, stack: &Stack) -> Option<usize> {
    match stack.word.load() {
        idle @ State::Idle { sp, .. } => stack.word.exchange(idle, State::InUse).then_some(sp),
        _ => with_frames(space, |space| space.reopen_to_run(stack))?,
    }
}
