//! A test's verdict, from its guest's exit status and console.

use super::spec::Test;
use crate::run::guest::Ending;

/// The status with which every fatal error ends a guest.
const FATAL: Ending = Ending::Exited(2);
// What `gobare::testing` exits with and prints.
const SKIPPED: Ending = Ending::Exited(77);
const SKIP_PREFIX: &str = "gobare-test: skipped: ";
const CUT_SHORT_PREFIX: &str = "gobare-test: cut short: ";

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// Passed, with the test's notes on what it left undone.
    CutShort(String),
    Failed(String),
    /// Not booted, for a reason that may be empty.
    Ignored(String),
    /// Booted, and then skipped by the test itself, for this reason.
    Skipped(String),
}

/// The exit status decides between passed, failed and skipped. The console only confirms it.
pub fn judge(test: &Test, ending: Ending, console: &str) -> Verdict {
    if ending == SKIPPED
        && let Some(reason) = notes(console, SKIP_PREFIX).last()
    {
        return Verdict::Skipped(reason.into());
    }
    if let Some(why) = failure(test, ending, console) {
        return Verdict::Failed(why);
    }
    let undone = Vec::from_iter(notes(console, CUT_SHORT_PREFIX));
    match undone.is_empty() {
        true => Verdict::Passed,
        false => Verdict::CutShort(undone.join(", ")),
    }
}

fn failure(test: &Test, ending: Ending, console: &str) -> Option<String> {
    Some(match (&test.should_panic, ending) {
        (None, Ending::Exited(0)) => return None,
        (Some(text), FATAL) if console.contains(text.as_str()) => return None,
        (Some(text), FATAL) => format!("the report did not contain the expected text {text:?}"),
        (Some(_), Ending::Exited(0)) => "test did not panic as expected".into(),
        (_, ending) => format!("the guest {ending}"),
    })
}

/// What follows `prefix` in each line that has it. An unfinished `print!` may come before it.
fn notes<'a>(console: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    (console.lines()).filter_map(move |line| Some(line.split_once(prefix)?.1))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HUNG: Ending = Ending::TimedOut(Duration::from_secs(60));

    fn expecting_a_panic() -> Test {
        Test {
            should_panic: Some("boom".into()),
            ..Test::default()
        }
    }

    fn fails(test: &Test, ending: Ending, console: &str) -> bool {
        matches!(judge(test, ending, console), Verdict::Failed(_))
    }

    #[test]
    fn should_panic_needs_the_fatal_status_and_the_text() {
        let test = expecting_a_panic();
        assert_eq!(judge(&test, FATAL, "panic: boom"), Verdict::Passed);
        assert!(fails(&test, FATAL, "panic: other"));
        for ending in [Ending::Exited(0), Ending::Exited(1), HUNG] {
            assert!(fails(&test, ending, "panic: boom"));
        }
    }

    #[test]
    fn a_skip_needs_the_status_and_the_reason() {
        let console = "probing... gobare-test: skipped: no disk\nanother core's line\n";
        for test in [Test::default(), expecting_a_panic()] {
            let skipped = Verdict::Skipped("no disk".into());
            assert_eq!(judge(&test, SKIPPED, console), skipped);
            assert!(fails(&test, SKIPPED, "no disk\n"));
            for ending in [Ending::Exited(1), FATAL, HUNG] {
                assert!(fails(&test, ending, console));
            }
        }
    }

    #[test]
    fn a_pass_keeps_every_note_and_a_note_excuses_no_failure() {
        let console = "gobare-test: cut short: 1 of 9\ngobare-test: cut short: 2 of 9\nboom\n";
        let cut_short = Verdict::CutShort("1 of 9, 2 of 9".into());
        assert_eq!(
            judge(&Test::default(), Ending::Exited(0), console),
            cut_short
        );
        assert_eq!(judge(&expecting_a_panic(), FATAL, console), cut_short);
        assert!(fails(&Test::default(), FATAL, console));
    }
}
