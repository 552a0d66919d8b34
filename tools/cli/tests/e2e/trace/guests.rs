//! Traces of real programs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gobare_cli::process::CommandExt;
use tempfile::TempDir;

use super::go::{self, Viewer};
use super::{perfetto_events, pprof_stacks};
use crate::harness::{Finished, boot, cargo, example, finish, gobare, line_of};

/// Buffers that hold a whole run, so that no event is dropped if the host stalls the core that
/// drains them.
const LARGE_BUFFERS: &str = "gobare.trace_kib=131072";

/// A run with `--trace`.
struct Traced {
    run: Finished,
    path: PathBuf,
    _folder: TempDir,
}

impl Traced {
    fn of(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("trace.out");
        let run = finish(command.arg("--trace").arg(&path));
        assert!(!run.stdout.contains("gobare-trace"), "{run}");
        Self {
            run,
            path,
            _folder: folder,
        }
    }

    /// Checks that the trace records every change of state, and that Go's parser accepts it.
    fn assert_complete(&self) -> &Self {
        self.run.complains("trace: saved");
        for flaw in ["dropped", "damaged", "inferred", "ends before"] {
            assert!(!self.run.stderr.contains(flaw), "{}", self.run);
        }
        go::validate(&self.path);
        self
    }

    /// Counts the `kind` profile's delays at the line of examples/trace.rs that holds `code`.
    fn delays(&self, kind: &str, function: &str, code: &str) -> u64 {
        go::delays(&self.path, kind, &call(function, code))
    }

    /// The number in the tool's message `trace: ... N events <rest>`.
    fn events(&self, rest: &str) -> u64 {
        let split = self.run.stderr.split_once(&format!(" events {rest}"));
        let before = split.unwrap_or_else(|| panic!("{}", self.run)).0;
        before.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

/// `function:line` for the line of examples/trace.rs that holds `code`.
fn call(function: &str, code: &str) -> String {
    format!("trace::{function}:{}", line_of("examples/trace.rs", code))
}

/// Traces the example, and checks what its trace shows on any number of cores.
fn check_every_view(cores: u64) -> Traced {
    // Time by instruction count keeps a busy host from changing who waits for whom.
    let traced = Traced::of(&mut boot(
        "trace",
        &["--icount", "--cores", &cores.to_string()],
    ));
    traced.assert_complete().run.exits(0).prints(&["done"]);
    let viewer = Viewer::open(&traced.path);
    assert_eq!(
        viewer.count("/goroutines", "trace::allocate_in_parallel (trace.rs:"),
        20
    );
    assert_eq!(viewer.count("/goroutines", "trace::run_task"), 10);
    assert_eq!(viewer.count("/goroutines", "trace::pass_values"), 1);
    assert_eq!(viewer.count("/usertasks", "myTask"), 1);
    assert_eq!(viewer.count("/userregions", "myRegion"), 10);
    assert_eq!(
        viewer
            .page("/usertask?type=myTask")
            .matches("log &#34;number ")
            .count(),
        10
    );

    for (view, first_row) in [("proc", 0), ("thread", 1)] {
        let timeline = viewer.timeline(view);
        let slices = timeline.iter().filter(|event| event["ph"] == "X");
        let slices =
            slices.filter_map(|slice| Some((slice["name"].as_str()?, slice["tid"].as_u64()?)));
        let mut workers: Vec<_> = slices
            .filter(|(name, _)| name.contains("allocate_in_parallel"))
            .collect();
        let rows = first_row..first_row + cores;
        assert!(
            workers.iter().all(|(_, row)| rows.contains(row)),
            "{workers:?}"
        );
        workers.sort();
        workers.dedup_by_key(|&mut (name, _)| name);
        assert_eq!(workers.len(), 20);
        let heap = timeline.iter().filter(|event| event["name"] == "Heap");
        assert!(
            heap.filter_map(|event| event["args"]["Allocated"].as_u64())
                .max()
                > Some(400_000)
        );
    }

    assert_eq!(traced.delays("syscall", "main", "runtime::blocking"), 1);
    let events = perfetto_events(&traced.path);
    let regions = events
        .iter()
        .filter(|(_, event)| event.name() == "myRegion");
    assert_eq!(regions.count(), 10);
    traced
}

#[test]
fn the_example_fills_every_view_on_one_core() {
    let traced = check_every_view(1);
    assert_eq!(
        traced.delays("sync", "allocate_in_parallel", "group.wait()"),
        1
    );
    let receives = traced.delays("sync", "pass_values::{{closure}}", "receiver.iter()");
    let wakes = traced.delays("sched", "pass_values", "sender.send");
    assert_eq!((receives, wakes), (5, 5));

    let stacks = pprof_stacks(&traced.path);
    let busy = call("keep_busy", "while started.elapsed()");
    let samples = stacks.iter().filter(|(stack, _)| stack.contains(&busy));
    // It keeps busy for 110 ms, and the tick is 10 ms.
    assert!(
        (9..=12).contains(&samples.map(|(_, count)| count).sum::<u64>()),
        "{stacks:?}"
    );
}

#[test]
fn the_example_fills_every_view_on_four_cores() {
    let traced = check_every_view(4);
    assert!(traced.delays("sync", "pass_values::{{closure}}", "receiver.iter()") > 0);
    assert!(traced.delays("sched", "pass_values", "sender.send") > 0);
    assert!(!pprof_stacks(&traced.path).is_empty());
}

#[test]
fn a_million_events_open() {
    let traced = Traced::of(&mut boot(
        "sieve",
        &["--cores", "1", "gobare.trace_kib=262144"],
    ));
    traced.assert_complete().run.exits(0);
    assert!(traced.events("in") > 1_000_000);
}

#[test]
fn the_other_examples_open() {
    for name in ["handoff", "idle_threads", "pipeline"] {
        for cores in ["1", "4"] {
            Traced::of(&mut boot(name, &["--cores", cores]))
                .assert_complete()
                .run
                .exits(0);
        }
    }
}

#[test]
fn the_stress_guest_opens() {
    let suite = || {
        let mut suite = cargo();
        suite.args("test --package gobare --all-features --test guest".split(' '));
        suite
    };
    // The build must not count against the run's time limit.
    suite().arg("--no-run").text().unwrap();
    for cores in ["1", "4"] {
        let mut chaos = suite();
        chaos.args([
            "--",
            "chaos::soak",
            "--exact",
            "--ignored",
            "--cores",
            cores,
        ]);
        chaos.args(["--boot-args", "gobare.slice_us=500 gobare.pack=always"]);
        let traced = Traced::of(chaos.args(["--boot-args", LARGE_BUFFERS]));
        traced.assert_complete().run.exits(0);
        let timeline = Viewer::open(&traced.path).page("/jsontrace");
        for note in [
            "[runtime.stack] packed",
            "[runtime.stack] unpacked",
            "[runtime.stack] grew",
        ] {
            assert!(timeline.contains(note), "{note}");
        }
    }
}

#[test]
fn a_program_can_trace_parts_of_its_run() {
    let traced = Traced::of(&mut boot("traced", &["case=parts", "--icount"]));
    traced.assert_complete().run.exits(0);
    for (file, region) in [("trace.out", "first"), ("trace.2.out", "second")] {
        let path = traced.path.with_file_name(file);
        assert!(!go::parsed(&path).contains("outside"));
        let viewer = Viewer::open(&path);
        assert_eq!(viewer.count("/userregions", region), 1);
        assert_eq!(viewer.count("/goroutines", "asleep"), 1);
    }
    assert!(!traced.path.with_file_name("trace.3.out").exists());
}

#[test]
fn a_trace_can_go_to_a_writer() {
    let traced = Traced::of(&mut boot("traced", &["case=writer"]));
    traced.assert_complete().run.exits(0);
    assert_eq!(
        go::parsed(&traced.path)
            .matches("Category=\"stored\"")
            .count(),
        2
    );
}

#[test]
fn what_runs_without_a_p_is_traced_too() {
    let traced = Traced::of(&mut boot("traced", &["case=corners"]));
    traced.assert_complete().run.exits(0);
    let viewer = Viewer::open(&traced.path);
    assert_eq!(viewer.count("/userregions", "without a P"), 1);
    assert_eq!(viewer.count("/userregions", "reserved"), 1);
    assert_eq!(viewer.count("/usertasks", "inner"), 1);
    let parsed = go::parsed(&traced.path);
    assert!(parsed.contains(&format!("Message=\"{}\"", "é".repeat(512))));
    assert_eq!(viewer.count("/userregions", "in a handler"), 1);
    assert_eq!(
        parsed
            .matches("\"runtime.interrupt\" Message=\"200\"")
            .count(),
        1
    );
    assert!(parsed.contains("gomaxprocs:threads\" Value=Value{Uint64(1)}"));
}

#[test]
fn dropped_events_are_counted_and_recording_goes_on() {
    let args = [
        "--cores",
        "1",
        "--icount",
        "case=flood",
        "gobare.trace_kib=16",
    ];
    let traced = Traced::of(&mut boot("traced", &args));
    let parsed = go::parsed(&traced.path);
    let kept = parsed.matches("Category=\"flood\"").count() as u64;
    // A few of the scheduler's events are lost with the logs.
    assert!(
        (20_000..20_020).contains(&(kept + traced.events("dropped"))),
        "{kept} {}",
        traced.run
    );
    assert!(parsed.contains("runtime.lost") && parsed.contains("Category=\"after\""));
}

#[test]
fn a_fatal_error_writes_out_the_trace() {
    let traced = Traced::of(&mut boot("traced", &["case=crash"]));
    traced
        .assert_complete()
        .run
        .exits(2)
        .prints(&["panic: the motor is on fire"]);
    assert_eq!(
        go::parsed(&traced.path)
            .matches("Category=\"step\"")
            .count(),
        5000
    );
}

#[test]
fn a_fatal_error_in_the_middle_of_a_line_loses_no_event() {
    for after in ["after_us=500", "after_us=1234", "after_us=3210"] {
        let args = ["case=crash-in-pass", after, "--cores", "1", "--icount"];
        let traced = Traced::of(&mut boot("traced", &args));
        let run = traced.assert_complete().run.exits(2);
        run.prints(&["panic: the motor is on fire"]);
        let parsed = go::parsed(&traced.path);
        assert_eq!(parsed.matches("Category=\"step\"").count(), 5000);
    }
}

#[test]
fn the_monitor_finds_a_flight_recording_in_a_boards_log() {
    let board = finish(&mut boot(
        "traced",
        &[
            "case=crash",
            "--icount",
            "gobare.trace=flight",
            "gobare.trace_kib=32",
        ],
    ));
    let log = tempfile::NamedTempFile::new().unwrap();
    let stamped = board
        .exits(2)
        .stdout
        .lines()
        .map(|line| format!("[00:00:01] {line}\r\n"));
    fs::write(&log, String::from_iter(stamped)).unwrap();

    let mut monitor = gobare();
    monitor
        .arg("monitor")
        .arg(log.path())
        .arg("--elf")
        .arg(example("traced"));
    let traced = Traced::of(&mut monitor);
    traced
        .assert_complete()
        .run
        .exits(0)
        .prints(&["about to fail", "panic: the motor is on fire"]);
    let parsed = go::parsed(&traced.path);
    assert!(parsed.contains("\"number 4999\"") && !parsed.contains("\"number 0\""));
    assert!(parsed.contains("traced::crash"));
    assert_eq!(
        Viewer::open(&traced.path).count("/goroutines", "bystander"),
        1
    );
}
