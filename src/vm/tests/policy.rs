//! Which stacks are packed and shrunk, and what a fault means.

use super::{assist, claim, hardware, idle_stack, space_of, with_frames};
use crate::vm::PAGE;
use crate::vm::growth::Fault;
use crate::vm::reclaim::{DirectReclaim, ReclaimStatus, ScanStatus};
use crate::vm::regions::{Backing, slot_size};
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::{AddressSpace, AllocPriority, Shortage};
use crate::vm::stack::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, Stack};
use crate::vm::state::State;

fn scan(space: &mut AddressSpace) -> ScanStatus {
    let outcome =
        std::iter::repeat_with(|| space.scan()).find(|&outcome| outcome != ScanStatus::InProgress);
    while space.flush_deferred() {}
    outcome.unwrap()
}

fn is_packed(stack: &Stack) -> bool {
    matches!(stack.word.load(), State::Packed(_))
}

fn grow(space: &mut AddressSpace, stack: &Stack, depth: usize) {
    while hardware::word_at(stack.top() - depth).is_none() {
        assert_eq!(space.handle_fault(stack.top() - depth, 0), Ok(Ok(())));
    }
}

#[test]
fn the_third_scan_packs_what_has_not_run() {
    let space = &mut space_of(500);
    let [cold, busy, deep, kept] =
        [320, 320, PAGE / 2, 320].map(|live| idle_stack(space, live).unwrap());
    kept.keep_resident(true);
    for _ in 0..3 {
        assert!(!is_packed(cold));
        assert_eq!(scan(space), ScanStatus::NeedsRescan);
        let sp = claim(space, busy).unwrap();
        busy.word.store(State::idle(sp));
    }
    assert_eq!(
        [cold, busy, deep, kept].map(is_packed),
        [true, false, false, false]
    );
    claim(space, busy);
    assert_eq!(scan(space), ScanStatus::Clean);
}

#[test]
fn a_stack_is_halved_while_under_a_quarter_is_live() {
    for (live, size) in [
        (64 << 10, 256 << 10),
        ((64 << 10) - 16, 128 << 10),
        (2048, 8192),
        (2032, 4096),
    ] {
        let space = &mut space_of(2000);
        let stack = idle_stack(space, 0).unwrap();
        grow(space, stack, 4 << 20);
        for _ in 0..2 {
            stack.word.store(State::idle(stack.top() - live));
            scan(space);
        }
        assert_eq!((stack.size(), stack.peak_size()), (size, 4 << 20));
        assert_eq!(space.usage().stacks, size);
    }
}

#[test]
fn a_stack_keeps_the_size_that_it_asked_for() {
    let space = &mut space_of(500);
    let stack = space
        .create(20_000, DEFAULT_STACK_LIMIT, AllocPriority::Stack)
        .unwrap();
    grow(space, stack, 200_000);
    stack.word.store(State::idle(stack.top() - 64));
    space.pack_now(stack);
    assert_eq!((stack.size(), stack.mapped_pages()), (32 << 10, 8));
}

#[test]
fn the_guard_lies_just_beyond_any_limit() {
    for limit in [
        PAGE,
        3 * PAGE,
        DEFAULT_STACK_LIMIT,
        DEFAULT_STACK_LIMIT + PAGE,
        MAX_STACK_LIMIT,
    ] {
        let space = &mut space_of(2000);
        for _ in 0..300 {
            let stack = space.create(0, limit, AllocPriority::Stack).unwrap();
            let bounds = stack.top() - limit..stack.top();
            for below in [1, 1 << 20] {
                let overflow = Fault::Overflow {
                    limit,
                    bounds: bounds.clone(),
                };
                assert_eq!(
                    space.handle_fault(bounds.start - below, 0),
                    Ok(Err(overflow))
                );
            }
            assert!(
                space
                    .slots
                    .find(bounds.start)
                    .is_some_and(|found| std::ptr::eq(found, stack))
            );
        }
    }
}

#[test]
fn a_destroyed_stack_does_not_grow() {
    let space = &mut space_of(500);
    let stack = space
        .create(0, DEFAULT_STACK_LIMIT, AllocPriority::Stack)
        .unwrap();
    let address = stack.top() - 8;
    space.destroy(stack);
    assert_eq!(space.handle_fault(address, 0), Ok(Err(Fault::NotAStack)));
    while space.flush_deferred() {}
    assert_eq!(space.handle_fault(address, 0), Ok(Err(Fault::NotAStack)));
}

#[test]
fn a_stack_stays_mapped_for_the_core_that_last_faulted_on_it() {
    let space = &mut space_of(500);
    let stacks = [(); 2].map(|()| idle_stack(space, 64).unwrap());
    for stack in stacks {
        space.pack_now(stack);
        grow(space, stack, 8);
    }
    stacks.iter().for_each(|stack| space.pack_now(stack));
    assert_eq!(stacks.map(is_packed), [true, false]);
}

#[test]
fn stacks_fill_memory_packed_in_batches_and_can_all_run_again() {
    let space = &mut space_of(4096);
    let stacks: Vec<_> = std::iter::from_fn(|| idle_stack(space, 320))
        .take(30_000)
        .collect();
    assert_eq!(stacks.len(), 30_000);
    assert!(hardware::invalidations() < stacks.len() / 200);

    let more: Vec<_> = std::iter::from_fn(|| idle_stack(space, 320)).collect();
    assert!(space.usage().total / (stacks.len() + more.len()) < 400);
    for stack in stacks.iter().chain(&more).step_by(7) {
        let sp = claim(space, stack).expect("the reserve covers an unpacking");
        stack.word.store(State::idle(sp));
    }
}

#[test]
fn a_running_goroutine_frees_its_own_unused_pages() {
    let space = &mut space_of(1500);
    let stack = space
        .create(0, DEFAULT_STACK_LIMIT, AllocPriority::Stack)
        .unwrap();
    grow(space, stack, 4 << 20);
    let mut request = DirectReclaim::new(false);
    request.set_target(1400);
    while space.free_frames() < 1400 {
        let status = space.reclaim(&mut request, Some(stack.top() - 512));
        assert_eq!(status, ReclaimStatus::InProgress);
    }
    assert!(hardware::word_at(stack.top() - 512).is_some());
}

#[test]
fn a_stack_that_keeps_switching_is_shrunk_by_whoever_finds_its_stack_pointer() {
    let space = &mut space_of(1500);
    let stack = space
        .create(0, DEFAULT_STACK_LIMIT, AllocPriority::Stack)
        .unwrap();
    grow(space, stack, 4 << 20);
    let (sp, mut request) = (stack.top() - 512, DirectReclaim::new(true));
    request.set_target(1400);
    let mut steps = |space: &mut AddressSpace, count| {
        let statuses = (0..count).map(|_| space.reclaim(&mut request, None));
        statuses.reduce(|_, last| last).unwrap()
    };
    assert_eq!(steps(space, 100), ReclaimStatus::InProgress);
    assert!(hardware::assists_from_all() == 1 && space.needs_assist());

    // It parks before its core is interrupted, and is resumed when it has lost a few pages.
    stack.word.store(State::idle(sp));
    steps(space, 3);
    assert_eq!(claim(space, stack), Some(sp));
    assert!((512..1024).contains(&stack.mapped_pages()));
    assert_eq!(steps(space, 100), ReclaimStatus::InProgress);
    assert_eq!(hardware::assists_from_all(), 2);

    while space.assist(Some(sp)) {}
    assert_eq!(steps(space, 1), ReclaimStatus::Done);
    assert!(hardware::word_at(sp).is_some() && !space.needs_assist());
}

#[test]
fn assists_keep_frames_free_for_requests_that_cannot_reclaim() {
    let space = &mut space_of(4096);
    let new_stack = |space: &mut AddressSpace, live| {
        let stack = space.create(0, DEFAULT_STACK_LIMIT, AllocPriority::Program);
        let stack = stack.expect("no request falls short");
        assist(space);
        stack.word.store(State::idle(stack.top() - live));
        stack
    };
    for _ in 0..1500 {
        new_stack(space, PAGE / 2);
    }
    let stacks = [(); 3000].map(|()| new_stack(space, 320));
    for stack in stacks {
        space.restore_for_fault(stack, 0).unwrap();
        assert!(space.free_frames() > AllocPriority::Program.reserve());
        assist(space);
    }
}

#[test]
fn refills_that_find_nothing_are_few() {
    let (space, mut refills) = (&mut space_of(4096), 0);
    while let Ok(stack) = space.create(0, DEFAULT_STACK_LIMIT, AllocPriority::Stack) {
        stack.word.store(State::idle(stack.top() - PAGE / 2));
        refills += usize::from(space.is_low() && space.refill_if_due());
        assist(space);
    }
    assert!((1..12).contains(&refills), "{refills}");
}

#[test]
fn an_abandoned_region_counts_as_free_and_is_reclaimed() {
    let space = &mut space_of(500);
    for _ in 0..3 {
        let start = space.new_region(1 << 20, 10).unwrap().unwrap();
        for first in (10..100).step_by(10) {
            let pages = first..first + 10;
            space.extend_region(start, pages, Backing::Own).unwrap();
        }
        // SAFETY: it has this many pages, and is not used again.
        unsafe { space.abandon_region(start, 100) };
    }
    assert_eq!(space.usage().regions, 0);
    with_frames(space, |space| space.ensure_free(500, AllocPriority::Stack)).unwrap();
}

#[test]
fn an_impossible_request_packs_nothing() {
    let space = &mut space_of(500);
    let stack = idle_stack(space, 64).unwrap();
    assert_eq!(with_frames(space, |_| Err::<(), _>(Shortage(501))), None);
    assert_eq!(stack.mapped_pages(), 1);
}

#[test]
fn region_addresses_wrap_round_those_in_use() {
    let space = &mut space_of(500);
    let slot = slot_size(1, 128 << 30).unwrap();
    let open = |space: &mut AddressSpace| space.new_region(slot, 2).unwrap();
    let kept = open(space).unwrap();
    for _ in 0..20 {
        let start = open(space).unwrap();
        assert!(start != kept && start.is_multiple_of(slot));
        assert!(hardware::word_at(start).is_some());
        space.truncate_region(start, 0..2, Backing::Own);
    }
    assert_eq!(
        [(); 4].map(|()| open(space).is_some()),
        [true, true, true, false]
    );
}

#[test]
fn cores_that_end_packed_stacks_side_by_side_share_invalidations() {
    let space = &mut space_of(4096);
    let stacks = [(); 4000].map(|()| idle_stack(space, 64).unwrap());
    stacks.iter().for_each(|stack| space.pack_now(stack));
    let before = hardware::invalidations();
    for index in 0..1000 {
        for stack in (0..4).map(|core| stacks[core * 1000 + index]) {
            claim(space, stack).unwrap();
            space.destroy(stack);
        }
    }
    assert!(hardware::invalidations() - before < stacks.len() / 150);
}

#[test]
fn spans_for_the_program_leave_the_reserve_to_the_runtime() {
    let space = &mut space_of(500);
    let mut spans = Vec::new();
    for priority in [AllocPriority::Program, AllocPriority::Runtime] {
        spans.extend(std::iter::from_fn(|| space.alloc_span(priority).ok()));
        assert_eq!(space.free_frames(), priority.reserve());
    }
    spans.into_iter().for_each(|span| space.free_span(span));
    assert_eq!((space.free_frames(), space.usage().spans), (500, 0));
}

#[test]
fn a_region_moves_without_copying_its_frames() {
    let space = &mut space_of(500);
    let old = space.new_region(2 * PAGE, 2).unwrap().unwrap();
    let new = space.new_region(4 * PAGE, 1).unwrap().unwrap();
    let frame = hardware::physical_address(old + PAGE).unwrap();
    space
        .extend_region(new, 1..2, Backing::SharedWith(old))
        .unwrap();
    space.truncate_region(old, 1..2, Backing::SharedWith(new));
    space.invalidate();
    assert_eq!(
        [old, new].map(|start| hardware::physical_address(start + PAGE)),
        [None, Some(frame)]
    );
    assert_eq!(space.usage().regions, 3 * PAGE);
}

#[test]
fn a_packed_stack_is_read_without_unpacking_it() {
    let mut space = space_of(500);
    let stack = idle_stack(&mut space, 64).unwrap();
    hardware::install(space);
    let sp = stack.top() - 64;
    hardware::word_at(sp).unwrap().set(7);
    assert_eq!(stack.read(sp), Some(7));
    Stack::pack_now(stack.top());
    assert_eq!(
        [sp - 8, sp, stack.top()].map(|address| stack.read(address)),
        [None, Some(7), None]
    );
    assert!(is_packed(stack));
}
