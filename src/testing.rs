//! Lets a `#[gobare::test]` tell the runner that it was skipped or did only part of its work.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::{platform, testing};
//!
//! fn require_a_clock() {
//!     if platform::find_device("arm,pl031").is_err() {
//!         testing::skip("this board has no PL031");
//!     }
//! }
//! # #[gobare::main]
//! # fn main() { require_a_clock() }
//! ```
#![forbid(unsafe_code)]

use core::fmt::Display;

// `gobare run` looks for this status and the two prefixes below. The status is Automake's.
const SKIPPED_STATUS: i32 = 77;

/// Ends the test, which the runner reports as `ignored, <reason>`. Go's `t.Skip`.
///
/// Any goroutine may call it. It prints the reason, which should be one line, and calls
/// [`exit`](crate::exit) with status 77. The runner needs both, so printed text alone never turns a
/// failure into a skip.
pub fn skip(reason: impl Display) -> ! {
    crate::println!("gobare-test: skipped: {reason}");
    crate::exit(SKIPPED_STATUS)
}

/// Notes that the test does less than all its work, such as a race test that ran out of time.
///
/// The test goes on. If it passes, the runner reports `ok (cut short: <note>)` and counts it in the
/// summary. The note should be one line.
pub fn cut_short(note: impl Display) {
    crate::println!("gobare-test: cut short: {note}");
}
