//! `#[gobare::test]` through `cargo test`: verdicts, filters and output.

use gobare_cli::install;

use crate::harness::{Finished, cargo, finish, gobare};

fn cargo_test(args: &[&str]) -> Finished {
    install::essentials().unwrap();
    let test = ["test", "--all-features", "--example", "verdicts", "--"];
    // The configured runner would relink the tool while other tests are starting it.
    let runner = format!("{} run", gobare().get_program().display());
    let mut cargo = cargo();
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_NONE_RUNNER", runner);
    finish(cargo.args(test).args(args))
}

#[test]
fn each_kind_of_failure_fails_and_says_why() {
    let run = cargo_test(&[]);
    run.exits(101).prints(&[
        "running 14 tests",
        "test slow ... ignored, takes a while",
        "---- fails::by_another_panic stdout ----",
        "did not contain the expected text \"this\"",
        "---- fails::by_error stdout ----",
        "no luck",
        "exited with status 1",
        "---- fails::by_hanging stdout ----",
        "timed out after 1s",
        "---- fails::by_not_panicking stdout ----",
        "did not panic as expected",
        "---- fails::by_panicking stdout ----",
        "panic: not as planned",
        "verdicts::fails::by_panicking at tests/programs/verdicts.rs",
        "---- fails::by_panicking_after_the_text_of_a_skip stdout ----",
        "panic: not skipped",
        "---- fails::by_the_status_of_a_skip_alone stdout ----",
        "exited with status 77",
        "test result: FAILED. 4 passed; 7 failed; 3 ignored; 0 measured; 0 filtered out;",
    ]);
    assert!(!run.stdout.contains("2 cores") && !run.stdout.contains("main ran"));
}

#[test]
fn filters_choose_as_in_cargos_own_harness() {
    let listed = |args: &[&str]| {
        let run = cargo_test(&[&["--list", "--format", "terse"], args].concat());
        run.exits(0).stdout.replace(": test\n", " ")
    };
    assert_eq!(listed(&["--ignored"]), "slow ");
    assert_eq!(listed(&["--exact", "passes", "slow"]), "slow ");
    assert_eq!(
        listed(&["passes", "error", "--skip", "panicking"]),
        "fails::by_error passes::cores_1 passes::cores_2 "
    );
}

#[test]
fn a_chosen_machine_runs_only_the_tests_that_fit_it() {
    let args = [
        "cores_",
        "slow",
        "--cores=2",
        "--include-ignored",
        "--nocapture",
    ];
    cargo_test(&args).exits(0).prints(&[
        "test passes::cores_1 ... ignored, needs --cores 1\n",
        "2 cores\ntest passes::cores_2 ... ok\n",
        "test slow ... ok\n",
        "ok. 2 passed; 0 failed; 1 ignored; 0 measured; 11 filtered out;",
    ]);
}

#[test]
fn passes_go_on_after_a_failure_and_are_totalled() {
    let run = cargo_test(&["by_error", "cores_1", "slow", "--passes", "2", "--quiet"]);
    run.exits(101).prints(&[
        "no luck",
        "pass 1 of 2: 1 of 2 boots have failed\n",
        "no luck",
        "pass 2 of 2: 2 of 4 boots have failed\n",
        "    fails::by_error in pass 1\n    fails::by_error in pass 2\n",
    ]);
}

#[test]
fn skipped_and_cut_short_tests_say_so_in_every_format() {
    for format in [
        "--format=pretty",
        "--quiet",
        "--nocapture",
        "--include-ignored",
    ] {
        let run = cargo_test(&["partial::", "--test-threads=1", format]);
        run.exits(0).prints(&[
            "test partial::cut_short ... ok (cut short: 3 of 20 rounds)\n",
            "test partial::skipped ... ignored, needs 2 disks\n",
            "test partial::skipped_before_its_panic - should panic ... ",
            "ignored, needs a watchdog\n",
            "ok. 1 passed; 0 failed; 2 ignored; 0 measured; 11 filtered out; 1 cut short;",
        ]);
    }
    cargo_test(&["partial::", "--passes=2"])
        .exits(0)
        .prints(&["pass 2 of 2: 0 of 2 boots have failed; 2 cut short\n"]);
}
