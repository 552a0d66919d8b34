use super::*;

/// Core 0 runs with P 0. Core 1 was spinning with P 1, and has gone idle.
fn one_core_watching() -> State {
    let mut state = State::new();
    state.allow_ps(2);
    assert_eq!(
        [0, 1].map(|core| state.acquire_p(core, core)),
        [0, 1].map(Some)
    );
    state.start_spinning();
    assert_eq!(state.wake_for(), 0);
    assert_eq!(state.go_idle(1, Some(1), true), None);
    state
}

#[test]
fn only_queued_work_wakes_a_core_while_one_watches() {
    let mut state = one_core_watching();
    assert_eq!(state.wake_for(), Work::Queued as u8);
    assert!(state.stop_watching(1));
    assert_eq!(state.wake_for(), Work::Queued as u8 | Work::RunNext as u8);
}

#[test]
fn a_watcher_that_is_woken_for_a_pinned_goroutine_counts_as_spinning() {
    let mut state = one_core_watching();
    assert_eq!(state.wake_core(1), WakeResult::Woken);
    let (p, spinning) = (Some(1), true);
    assert_eq!(state.take_wakeup(1), Some(Wakeup { p, spinning }));
    assert_eq!((state.watcher, state.spinning_count()), (None, 1));
}

#[test]
fn cores_that_wait_for_the_one_p_get_it_in_rotation() {
    let mut state = State::new();
    state.allow_ps(1);
    assert_eq!(state.acquire_p(0, 0), Some(0));
    let wait_for_p = |state: &mut State, core| {
        assert_eq!(state.go_idle(core, None, false), None);
        assert_eq!(state.wake_core(core), WakeResult::WaitsForP);
    };
    (1..4).for_each(|core| wait_for_p(&mut state, core));
    let mut owner = 0;
    let turns = Vec::from_iter((0..6).map(|_| {
        let next = state.pass_p(0, owner).unwrap();
        wait_for_p(&mut state, owner);
        owner = next;
        next
    }));
    assert_eq!(turns, [1, 2, 3, 0, 1, 2]);
}
