//! What the scheduler's examples print.

use crate::harness::{COARSE_ICOUNT, Finished, boot, finish, wait_until};

/// The whole numbers in a line.
fn numbers(line: &str) -> Vec<u64> {
    let words = line.split(|c: char| !c.is_ascii_digit());
    words.filter_map(|word| word.parse().ok()).collect()
}

/// The numbers in each line that contains `text`.
pub fn rows(run: &Finished, text: &str) -> Vec<Vec<u64>> {
    let lines = run.stdout.lines().filter(|line| line.contains(text));
    lines.map(numbers).collect()
}

#[test]
fn the_tour_shows_cores_stealing_growth_and_preemption() {
    let run = finish(&mut boot("tour", &["--icount"]));
    run.exits(0).prints(&[
        "Cores: 4 came up",
        "on core 0",
        "on core 3",
        "100000 round trips",
        "main returns, which ends the 8 goroutines",
    ]);

    let shares: Vec<_> = rows(&run, " ran ").iter().map(|row| row[1]).collect();
    assert_eq!((shares.len(), shares.iter().sum()), (4, 1_000), "{run}");
    assert!(!shares.contains(&1_000), "{run}");
    assert!(rows(&run, " steals")[0][0] > 0, "{run}");

    let sizes = &rows(&run, " KiB")[0];
    assert!(sizes[0] == 4 && sizes.len() >= 10, "{run}");
    assert!(sizes.is_sorted_by(|size, next| size * 2 == *next), "{run}");

    assert_eq!(rows(&run, "counted to").len(), 8, "{run}");
    assert!(rows(&run, " preemptions")[0][0] >= 4, "{run}");
}

#[test]
fn the_sieve_finds_the_thousandth_prime() {
    finish(&mut boot("sieve", &[])).exits(0).prints(&[
        "prime 1 is 2",
        "prime 10 is 29",
        "prime 100 is 541",
        "prime 1000 is 7919",
        "1002 goroutines",
    ]);
}

#[test]
fn the_pipeline_reports_each_sensor_once_and_winds_down() {
    let run = finish(&mut boot("pipeline", &[]));
    run.exits(0);
    run.prints(&["enough: cancelling", "every stage has stopped"]);
    let mut reports = rows(&run, "sensor ");
    reports.sort();
    assert!(reports.len() >= 20, "{run}");
    for (sensor, report) in (1_u64..).zip(reports) {
        match sensor % 7 {
            0 => assert_eq!(report, [sensor], "{run}"),
            _ => assert_eq!(report, [sensor, sensor * sensor], "{run}"),
        }
    }
}

#[test]
fn in_the_hand_off_other_cores_carry_on_during_the_call() {
    // The call lasts 200 ms of the host's time, in which a busy host may run no other core. Under
    // `--icount` QEMU does not either. So this repeats until it has seen them run.
    wait_until("goroutines wake during both calls", || {
        let run = finish(&mut boot("handoff", &[]));
        run.exits(0).prints(&["GOMAXPROCS=1", "GOMAXPROCS=4"]);
        let (calls, others) = (rows(&run, "sat in a call"), rows(&run, "meanwhile"));
        assert_eq!((calls.len(), others.len()), (2, 2), "{run}");
        for (call, others) in calls.iter().zip(&others) {
            assert!(!others[2..].contains(&call[0]), "{run}");
        }
        others.iter().all(|others| others[1] > 0)
    });
}

#[test]
fn idle_threads_are_taken_and_given_back() {
    let mut command = boot("idle_threads", &[COARSE_ICOUNT]);
    command.envs([("GOMAXPROCS", "1"), ("GODEBUG", "schedtrace=250")]);
    let run = finish(&mut command);
    run.exits(0).prints(&[
        "blocking: 500 goroutines made 10000 calls",
        "locked: 50 goroutines made 1000 calls",
    ]);
    let rounds = rows(&run, "the ticker ticked");
    assert_eq!(rounds.len(), 2, "{run}");
    assert!(rounds.iter().all(|round| round[3] > 0), "{run}");

    let mut idle = Vec::new();
    for line in run.stdout.lines().filter(|line| line.contains("SCHED")) {
        let [
            time,
            _,
            idle_procs,
            _,
            spinning,
            idle_threads,
            global,
            local,
        ] = numbers(line)[..]
        else {
            panic!("{line:?} has the wrong fields");
        };
        let expected = format!(
            "SCHED {time}ms: gomaxprocs=1 idleprocs={idle_procs} threads=4 \
             spinningthreads={spinning} idlethreads={idle_threads} runqueue={global} [{local}]"
        );
        assert_eq!(line, expected);
        idle.push(idle_threads);
    }
    let taken = idle.iter().position(|&threads| threads <= 1);
    let given_back = taken.is_some_and(|taken| idle[taken..].iter().any(|&threads| threads >= 3));
    assert!(given_back, "{run}");
}
