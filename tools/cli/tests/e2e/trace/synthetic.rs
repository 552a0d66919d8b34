//! Event streams generated on the host, for cases that a correct guest never produces.

use std::fs;
use std::path::{Path, PathBuf};

use gobare_cli::symbols::Frame;
use gobare_cli::trace::{Collector, Report};
use gobare_trace_format::Event::{self, *};
use gobare_trace_format::{Encoder, Ending, MARKER, Record, Stream};
use tempfile::TempDir;

use super::go::{self, Viewer};
use super::{perfetto_events, pprof_stacks};
use crate::harness::{finish, gobare};

const FUNCTIONS: [&str; 5] = [
    "gobare::sched::park",
    "gobare::chan::Receiver<T>::recv",
    "app::consume",
    "app::main",
    "gobare::sched::entry",
];

/// A guest's console.
struct Guest {
    encoder: Encoder,
    console: String,
    time: u64,
}

impl Guest {
    fn new() -> Self {
        Self {
            encoder: Encoder::new(0, 1_000_000),
            console: String::new(),
            time: 0,
        }
    }

    /// Records an event a tick after the last, with a stack of indices into `FUNCTIONS`.
    fn record(&mut self, core: u8, event: Event, texts: &[&str], stack: &[u64]) {
        self.time += 1;
        let mut record = Record::new(event, self.time);
        texts.iter().for_each(|text| record.push_text(text));
        record.stack.extend(stack.iter().copied());
        self.encoder
            .push(Stream { core, lane: 0 }, &record, &mut |line| {
                self.console += line
            });
    }

    fn plain(&mut self, core: u8, events: &[Event]) {
        events
            .iter()
            .for_each(|&event| self.record(core, event, &[], &[]));
    }

    fn finish(mut self) -> String {
        self.encoder
            .finish(Ending::Finished, &mut |line| self.console += line);
        self.console
    }
}

/// Goroutine 1 on core 0 wakes goroutine 2 on core 1 `rounds` times, in a task called `name`.
fn ping_pong(name: &str, rounds: usize) -> String {
    let mut guest = Guest::new();
    guest.record(
        0,
        Exists { g: 1, line: 5 },
        &["main", "src/main.rs", ""],
        &[],
    );
    guest.plain(0, &[Gomaxprocs { count: 2 }, HeapSize { bytes: 4096 }]);
    guest.record(
        0,
        TaskBegin {
            g: 1,
            task: 1,
            parent: 0,
        },
        &[name],
        &[3, 4],
    );
    guest.record(
        0,
        Create {
            g: 2,
            parent: 1,
            line: 9,
        },
        &[name, "src/main.rs"],
        &[3, 4],
    );
    guest.plain(1, &[ProcStart { p: 1 }, Start { g: 2 }]);
    guest.record(1, RegionBegin { g: 2, task: 1 }, &[name], &[2, 4]);
    for _ in 0..rounds {
        guest.record(1, Block { g: 2 }, &["chan receive"], &[0, 1, 2, 4]);
        guest.record(0, Unblock { g: 2 }, &[], &[3, 4]);
        guest.plain(1, &[Start { g: 2 }]);
    }
    guest.record(1, Log { g: 2, task: 1 }, &[name, name], &[2, 4]);
    guest.record(1, RegionEnd { g: 2, task: 1 }, &[name], &[2, 4]);
    guest.plain(
        1,
        &[End { g: 2 }, ProcStop { p: 1 }, Interrupt { number: 33 }],
    );
    guest.record(0, Sample { g: 1 }, &[], &[0, 3, 4]);
    guest.plain(0, &[TaskEnd { g: 1, task: 1 }]);
    guest.finish()
}

fn try_collect(console: &str, folder: &Path) -> anyhow::Result<(Vec<Report>, String)> {
    let resolve = |pc: u64| {
        let frame = |name: &&str| Frame {
            function: name.to_string(),
            file: Some("src/main.rs".into()),
            line: Some(10 + pc as u32),
        };
        Vec::from_iter(FUNCTIONS.get(pc as usize).map(frame))
    };
    let mut collector = Collector::with_resolver(Box::new(resolve), &folder.join("trace.out"))?;
    let mut shown = Vec::new();
    collector.filter(console.as_bytes(), &mut shown);
    Ok((
        collector.finish(&mut shown)?.unwrap_or_default(),
        String::from_utf8(shown)?,
    ))
}

struct Saved {
    report: Report,
    path: PathBuf,
    _folder: TempDir,
}

fn collect(console: &str) -> Saved {
    let folder = TempDir::new().unwrap();
    let [report] = try_collect(console, folder.path())
        .unwrap()
        .0
        .try_into()
        .unwrap();
    Saved {
        path: report.path.clone(),
        report,
        _folder: folder,
    }
}

#[test]
fn stacks_show_the_programs_calls_and_the_one_into_the_runtime() {
    let saved = collect(&ping_pong("work", 7));
    assert_eq!(saved.report.inferred, 0);
    let parsed = go::parsed(&saved.path);
    assert!(!parsed.contains("gobare::sched::entry"));
    // Only the CPU sample keeps the runtime's inner calls.
    assert_eq!(parsed.matches("gobare::sched::park").count(), 1);
    assert_eq!(
        go::delays(&saved.path, "sync", "gobare::chan::Receiver<T>::recv:11"),
        7
    );

    let sampled = ["gobare::sched::park:10", "app::main:13"].map(String::from);
    assert_eq!(pprof_stacks(&saved.path), [(sampled.into(), 1)]);
}

#[test]
fn perfetto_gets_cores_arrows_and_counters() {
    let saved = collect(&ping_pong("work", 7));
    let events = perfetto_events(&saved.path);
    let on = |track: &'static str| {
        events
            .iter()
            .filter(move |(name, _)| name == track)
            .map(|(_, event)| event)
    };
    let tails: Vec<_> = on("Core 0")
        .filter(|event| event.name().ends_with(" G2"))
        .flat_map(|event| &event.flow_ids)
        .collect();
    let heads: Vec<_> = on("Core 1")
        .filter(|event| event.name() == "G2 work")
        .flat_map(|event| &event.terminating_flow_ids)
        .collect();
    assert_eq!((tails.len(), &tails), (8, &heads));
    assert!(on("Core 1").any(|event| event.name() == "[runtime.interrupt] 33"));
    let values = |counter| {
        on(counter)
            .map(|event| event.counter_value())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (values("Heap"), values("GOMAXPROCS"), values("Goroutines")),
        (vec![4096], vec![2], vec![1, 2, 1])
    );
}

#[test]
fn names_stay_text() {
    let name = "</td><script>alert(\"é\")</script>\\\n\x1b[2J~gobare-trace:1:";
    let saved = collect(&ping_pong(name, 1));
    let viewer = Viewer::open(&saved.path);
    for path in ["/goroutines", "/usertasks", "/userregions"] {
        assert_eq!(viewer.count(path, "&lt;script&gt;alert"), 1);
        assert!(!viewer.page(path).contains("<script>alert"));
    }
    let log = format!("[{name}] {name}");
    assert!(
        viewer
            .timeline("proc")
            .iter()
            .any(|event| event["name"] == log)
    );
    assert!(
        perfetto_events(&saved.path)
            .iter()
            .any(|(_, event)| event.name() == log)
    );
}

#[test]
fn a_log_as_terminals_save_it_gives_the_same_trace() {
    let clean = ping_pong("work", 20);
    let expected = fs::read(&collect(&clean).path).unwrap();
    let stamped: String = clean
        .lines()
        .map(|line| format!("[12:00:01.5] {line}  \r\n"))
        .collect();
    let logs = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.trim_end().into(),
        format!(
            "\u{feff}U-Boot 2023.01\r\n\0\x1b[2J=> booti\r\n{}",
            clean.replace('\n', "\nticking... ")
        ),
        stamped,
    ];
    for log in logs {
        let saved = collect(&log);
        assert_eq!(fs::read(&saved.path).unwrap(), expected, "{log}");
    }
}

#[test]
fn damage_is_counted_and_the_file_still_opens() {
    let clean = ping_pong("work", 20);
    let whole = collect(&clean).report.events;
    let mut lines: Vec<String> = clean.lines().map(String::from).collect();
    lines.remove(0);
    lines[10].pop();
    lines[20].insert(MARKER.len() + 6, 'x');
    let saved = collect(&lines.join("\n"));
    let report = &saved.report;
    assert_eq!(
        (report.damaged_frames, report.events + report.damaged_events),
        (3, whole)
    );
    assert!(report.to_string().contains(&format!(
        "3 frames damaged or missing, with {} events",
        report.damaged_events
    )));
    assert!(!report.cut_short);
    go::validate(&saved.path);

    let saved = collect(&clean[..clean.len() / 2]);
    assert!(
        saved
            .report
            .to_string()
            .contains("ends before the trace does")
    );
    go::validate(&saved.path);
}

#[test]
fn each_trace_of_a_log_gets_a_file_and_a_repeated_frame_counts_once() {
    let console = ping_pong("work", 3);
    let lines: Vec<_> = console.split_inclusive('\n').collect();
    let (reset_early, repeated) = (
        lines[..5].concat(),
        lines[..5].concat() + &lines[3..].concat(),
    );
    let folder = TempDir::new().unwrap();
    let (reports, shown) = try_collect(
        &format!("{console}one\n{reset_early}two\n{repeated}"),
        folder.path(),
    )
    .unwrap();
    assert_eq!(shown, "one\ntwo\n");
    let files = reports.iter().map(|report| {
        (
            report.path.file_name().unwrap().to_str().unwrap(),
            report.cut_short,
        )
    });
    assert_eq!(
        Vec::from_iter(files),
        [
            ("trace.out", false),
            ("trace.2.out", true),
            ("trace.3.out", false)
        ]
    );
    assert_eq!(
        fs::read(&reports[0].path).unwrap(),
        fs::read(&reports[2].path).unwrap()
    );
}

#[test]
fn an_unreadable_log_names_the_cause_and_leaves_the_old_file() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("trace.out"), "old").unwrap();
    let console = ping_pong("work", 1);
    let error = |log: &str| try_collect(log, folder.path()).unwrap_err().to_string();
    assert!(error(&console.replace(":1:", ":2:")).contains("format version 2"));
    let cut: String = console
        .lines()
        .map(|line| format!("{}\n", &line[..24]))
        .collect();
    assert!(error(&cut).contains("all damaged"));
    assert_eq!(fs::read(folder.path().join("trace.out")).unwrap(), b"old");
    let nowhere = try_collect(&console, &folder.path().join("missing")).unwrap_err();
    assert!(nowhere.to_string().contains("cannot write"));
}

#[test]
fn a_file_that_is_not_a_whole_trace_is_refused() {
    let console = ping_pong("work", 1);
    let saved = collect(&console);
    let whole = fs::read(&saved.path).unwrap();
    let out = saved.path.with_extension("pftrace");
    let convert = |out: &Path| {
        finish(
            gobare()
                .arg("trace")
                .arg(&saved.path)
                .arg("--perfetto")
                .arg(out),
        )
    };
    convert(&saved.path)
        .exits(1)
        .complains("is the trace itself");

    let mut newer = whole.clone();
    let signature = newer
        .windows(14)
        .position(|bytes| bytes == b"gobare trace 1")
        .unwrap();
    newer[signature + 13] = b'2';
    let cases: [(&[u8], &str); 5] = [
        (console.as_bytes(), "gobare monitor"),
        (b"go 1.26 trace\0\0\0", "not one that gobare saved"),
        (&whole[..whole.len() - 1], "cut short"),
        (&whole[..16], "cut short"),
        (&newer, "format version 2"),
    ];
    for (contents, cause) in cases {
        fs::write(&saved.path, contents).unwrap();
        convert(&out).exits(1).complains(cause);
        assert!(!out.exists());
    }
}

#[test]
fn a_wake_in_the_tick_of_its_park_or_start_keeps_its_order() {
    let mut guest = Guest::new();
    guest.plain(2, &[Start { g: 1 }]);
    for (core, event) in [
        (2, Block { g: 1 }),
        (1, Unblock { g: 1 }),
        (0, Start { g: 1 }),
    ] {
        guest.time = 10;
        guest.plain(core, &[event]);
    }
    assert_eq!(collect(&guest.finish()).report.inferred, 0);
}

#[test]
fn any_sequence_of_events_opens_in_every_view() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut guest = Guest::new();
        for _ in 0..10_000 {
            // Every kind but `Overwritten`, which hides what came before it.
            let event =
                Event::read(random.u8(1..27), || Some(random.u64(0..3 + 2 * seed))).unwrap();
            let texts = [(); 3].map(|()| ["", "a", "chan send"][random.usize(..3)]);
            let stack = [random.u64(..6), random.u64(..6)];
            guest.record(
                random.u8(..=seed as u8),
                event,
                &texts,
                &stack[..random.usize(..3)],
            );
        }
        let saved = collect(&guest.finish());
        go::validate(&saved.path);
        let viewer = Viewer::open(&saved.path);
        for view in ["proc", "thread"] {
            assert!(
                viewer
                    .page(&format!("/jsontrace?view={view}&start=0&end=50"))
                    .contains("traceEvents")
            );
        }
        for path in [
            "/goroutines",
            "/usertasks",
            "/userregions",
            "/mmu?mode=plot",
        ] {
            viewer.page(path);
        }
        perfetto_events(&saved.path);
    }
}

#[test]
fn a_flight_recording_opens_where_every_core_has_events() {
    let mut guest = Guest::new();
    guest.record(
        0,
        Create {
            g: 2,
            parent: 1,
            line: 9,
        },
        &["older", "src/main.rs"],
        &[],
    );
    guest.record(0, Log { g: 1, task: 0 }, &["too", "early"], &[]);
    guest.plain(1, &[Overwritten {}, Yield { g: 1 }]);
    guest.plain(
        2,
        &[Sample { g: 2 }, ProcStart { p: 2 }, BlockingExit { g: 2 }],
    );
    let saved = collect(&guest.finish());
    assert_eq!(saved.report.inferred, 0);
    let parsed = go::parsed(&saved.path);
    assert!(
        parsed.contains("older")
            && parsed.contains("GoID=2 Syscall->")
            && !parsed.contains("early")
    );
}
