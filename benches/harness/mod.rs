//! What the benchmark guests share: choosing workloads, timing them and reporting.
//!
//! Each result is one line, `BENCH <name> <value> <unit>`. The boot argument `only=a,b` chooses
//! rows by name, where `a` stands for every row `a/...` too. `verbose=1` adds the totals behind each
//! figure.

use alloc::{format, string::String, vec::Vec};
use core::fmt::Display;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use gobare::time::{Duration, Instant, sleep};
use gobare::{println, runtime, scope};

/// The names that choose a workload in `only=`, and the function that reports its rows.
pub type Workload = (&'static [&'static str], fn());

static ROWS_REPORTED: AtomicUsize = AtomicUsize::new(0);

/// Runs the workloads that the boot arguments ask for, or all of them.
pub fn run(workloads: &[Workload]) -> Result<(), String> {
    let known: Vec<&str> = workloads
        .iter()
        .flat_map(|(names, _)| *names)
        .copied()
        .collect();
    let wanted = list_argument("only=");
    let is_known = |word: &str| known.iter().any(|name| is_within(word, name));
    if let Some(word) = wanted.iter().find(|word| !is_known(word)) {
        return Err(format!("only={word}: choose from {}", known.join(", ")));
    }
    for (names, workload) in workloads {
        let word = wanted
            .iter()
            .find(|word| names.iter().any(|name| is_within(word, name)));
        if wanted.is_empty() || word.is_some() {
            let before = ROWS_REPORTED.load(Relaxed);
            leaving_nothing_behind(workload);
            if let Some(word) = word.filter(|_| ROWS_REPORTED.load(Relaxed) == before) {
                return Err(format!("only={word}: no such row was reported"));
            }
        }
    }
    Ok(())
}

/// Whether `row` is `group` itself or one of the rows `group/...`.
fn is_within(row: &str, group: &str) -> bool {
    let rest = row.strip_prefix(group);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The comma-separated words of the boot argument that starts with `prefix`.
pub fn list_argument(prefix: &str) -> Vec<&'static str> {
    runtime::boot_args()
        .split_whitespace()
        .filter_map(|word| word.strip_prefix(prefix))
        .flat_map(|list| list.split(','))
        .filter(|name| !name.is_empty())
        .collect()
}

/// Reports the time of one of the `ops` operations of `work`, after a warm-up of the same size.
pub fn measure(name: &str, ops: usize, work: impl Fn(usize)) {
    let wanted = list_argument("only=");
    if wanted.is_empty() || wanted.iter().any(|word| is_within(name, word)) {
        leaving_nothing_behind(|| work(ops));
        leaving_nothing_behind(|| time_once(name, ops, &mut || work(ops)));
    }
}

/// Reports the time of one of the `ops` operations of `work`, with no warm-up.
// Out of line, like `report`, so that a profiler can tell where the timed part starts and ends.
#[inline(never)]
pub fn time_once(name: &str, ops: usize, work: &mut dyn FnMut()) {
    let nanoseconds = duration(work).as_nanos() as usize;
    report(name, (nanoseconds + ops / 2) / ops, "ns/op");
    if list_argument("verbose=") == ["1"] {
        println!("{name}: {ops} operations in {nanoseconds} ns");
    }
}

/// How long `work` takes.
pub fn duration(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Prints one result.
#[inline(never)]
pub fn report(name: &str, value: impl Display, unit: &str) {
    println!("BENCH {name} {value} {unit}");
    ROWS_REPORTED.fetch_add(1, Relaxed);
}

/// Runs `work(0)` to `work(count - 1)`, each on its own goroutine, and waits for them all.
pub fn fan_out(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    scope(|scope| {
        for index in 0..count {
            scope.go(move || work(index));
        }
    });
}

/// Waits out the goroutines that `work` leaves running, so that the next row is not charged for them.
fn leaving_nothing_behind(work: impl FnOnce()) {
    let before = runtime::num_goroutine();
    work();
    while runtime::num_goroutine() > before {
        sleep(Duration::from_millis(1));
    }
}
