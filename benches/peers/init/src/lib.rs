//! What a peer needs to run as the only process of a Linux guest.

use std::time::Instant;

/// One row of the comparison. Its workload runs twice, and the second run is timed.
pub struct Row {
    name: &'static str,
    ops: usize,
    run_began: Option<Instant>,
    runs_left: u8,
}

/// Yields `ops` for each run of the workload, and reports when the last one is over.
///
/// Yields nothing unless the boot argument `only=a,b` is absent or names the row.
pub fn runs(name: &'static str, ops: usize) -> Row {
    // Linux passes the boot arguments that it does not know in the environment.
    let only = std::env::var("only").unwrap_or_default();
    let chosen = only.is_empty() || only.split(',').any(|row| row == name);
    Row {
        name,
        ops,
        run_began: None,
        runs_left: if chosen { 2 } else { 0 },
    }
}

impl Iterator for Row {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.runs_left > 0 {
            self.runs_left -= 1;
            self.run_began = Some(Instant::now());
            return Some(self.ops);
        }
        let nanoseconds = self.run_began.take()?.elapsed().as_nanos() as f64;
        let each = nanoseconds / self.ops as f64;
        println!("BENCH {} {each:.0} ns/op", self.name);
        None
    }
}

/// Powers the guest off. Does nothing when the peer runs as an ordinary process.
pub fn finish() {
    if std::process::id() == 1 {
        // SAFETY: takes no pointers.
        unsafe { libc::reboot(libc::RB_POWER_OFF) };
    }
}
