use super::*;

/// Core 0 is running with P 0, and core 1 is spinning with P 1.
fn two_busy_cores() -> Idle {
    let idle = Idle::new();
    with(&idle, |state| {
        (state.allowed, state.held, state.spinning) = (0b11, 0b11, 1)
    });
    idle
}

fn with<R>(idle: &Idle, change: impl FnOnce(&mut State) -> R) -> R {
    idle.with(&Guard::enter(), change)
}

fn spinner_falls_asleep(idle: &Idle) {
    let grant = Grant {
        proc: Some(1),
        spinning: true,
    };
    assert_eq!(with(idle, |state| state.fall_asleep(1, grant)), None);
}

#[cfg(not(loom))]
mod sequential {
    use super::*;

    #[test]
    fn only_queued_work_wakes_a_core_while_one_watches() {
        let idle = two_busy_cores();
        assert!(!idle.needs_waking(Work::Queued));
        spinner_falls_asleep(&idle);
        assert!(with(&idle, |state| state.is_watcher(1)));
        assert!(idle.needs_waking(Work::Queued) && !idle.needs_waking(Work::RunNext));
        with(&idle, |state| state.watcher = None);
        assert!(idle.needs_waking(Work::RunNext));
    }

    #[test]
    fn a_watcher_that_is_summoned_wakes_as_a_spinner() {
        let idle = two_busy_cores();
        spinner_falls_asleep(&idle);
        assert_eq!(with(&idle, |state| state.wake_core(1)), Summons::Granted);
        let grant = Grant {
            proc: Some(1),
            spinning: true,
        };
        assert_eq!(
            with(&idle, |state| (state.take_grant(1), state.watcher)),
            (Some(grant), None)
        );
    }

    #[test]
    fn cores_that_want_the_one_p_get_it_in_rotation() {
        with(&Idle::new(), |state| {
            (state.allowed, state.held, state.sleeping) = (1, 1, 0b1110);
            assert!((1..4).all(|core| state.wake_core(core) == Summons::WantsProc));
            let mut holder = 0;
            let turns = Vec::from_iter((0..6).map(|_| {
                let taker = state.pass_to_wanting(0, holder).unwrap();
                assert_eq!(
                    state.fall_asleep(
                        holder,
                        Grant {
                            proc: None,
                            spinning: false
                        }
                    ),
                    None
                );
                assert_eq!(state.wake_core(holder), Summons::WantsProc);
                holder = taker;
                taker
            }));
            assert_eq!(turns, [1, 2, 3, 0, 1, 2]);
        });
    }
}

/// One core adds work while another changes its state. Each then looks at the other's side, as
/// `wake` and `rest` do, and the second core must not be left asleep.
#[cfg(loom)]
mod models {
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicBool;
    use loom::thread;

    use super::*;

    fn race(prelude: fn(&Idle), change: fn(&Idle), wake: fn(&Idle)) {
        loom::model(move || {
            let shared = Arc::new((two_busy_cores(), AtomicBool::new(false)));
            prelude(&shared.0);
            let sleeper = thread::spawn({
                let shared = shared.clone();
                move || {
                    let (idle, has_work) = &*shared;
                    change(idle);
                    if has_work.load(Relaxed) {
                        wake(idle);
                    }
                }
            });
            let (idle, has_work) = &*shared;
            has_work.store(true, Relaxed);
            wake(idle);
            sleeper.join().unwrap();
            with(idle, |state| {
                let grant = state
                    .take_grant(1)
                    .expect("a core sleeps beside waiting work");
                assert_eq!((state.sleeping, state.spinning), (0, grant.spinning.into()));
                assert!(
                    grant
                        .proc
                        .is_some_and(|proc| state.held & bit(proc.into()) != 0)
                );
            });
        });
    }

    fn wake_for(idle: &Idle, work: Work) {
        if idle.needs_waking(work) {
            let _ = with(idle, |state| state.wake_spinner(0));
        }
    }

    #[test]
    fn loom_work_queued_as_the_last_spinner_gives_up_is_not_lost() {
        race(
            |_| (),
            spinner_falls_asleep,
            |idle| wake_for(idle, Work::Queued),
        );
    }

    #[test]
    fn loom_run_next_filled_as_the_watch_ends_is_not_lost() {
        let end_watch = |idle: &Idle| with(idle, |state| state.watcher = None);
        race(spinner_falls_asleep, end_watch, |idle| {
            wake_for(idle, Work::RunNext)
        });
    }

    #[test]
    fn loom_work_queued_as_a_p_is_freed_is_not_lost() {
        let lose_the_free_p = |idle: &Idle| {
            spinner_falls_asleep(idle);
            assert_eq!(with(idle, |state| state.acquire(1)), Some(1));
        };
        let free_it = |idle: &Idle| assert_eq!(with(idle, |state| state.release(1, 2)), None);
        race(lose_the_free_p, free_it, |idle| {
            wake_for(idle, Work::Queued)
        });
    }

    #[test]
    fn loom_a_pinned_goroutine_readied_as_its_core_sleeps_is_not_lost() {
        race(
            |_| (),
            spinner_falls_asleep,
            |idle| _ = with(idle, |state| state.wake_core(1)),
        );
    }
}
