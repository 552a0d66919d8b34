//! Memory statistics.

#![forbid(unsafe_code)]

use core::fmt;

use super::{cache, central};
use crate::vm::{self, Usage};

/// How the machine's memory is used, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemStats {
    /// All of RAM, with the program's image and what firmware has reserved.
    pub total: usize,
    /// Every page that is not in use. The runtime's own tables and caches count as used.
    pub free: usize,
    /// The blocks that are allocated, each rounded up to its size class or to whole pages.
    pub heap_in_use: usize,
    /// The pages that are mapped in stacks.
    pub stack_in_use: usize,
    /// The pages that hold the live bytes of packed stacks.
    pub stack_packed: usize,
}

/// How the machine's memory is used. While other cores allocate, `heap_in_use` is approximate.
pub fn stats() -> MemStats {
    let usage = vm::usage();
    MemStats {
        total: usage.total,
        free: usage.free,
        heap_in_use: heap_in_use(&usage),
        stack_in_use: usage.stacks,
        stack_packed: usage.packed,
    }
}

fn heap_in_use(usage: &Usage) -> usize {
    usage.regions + central::allocated_bytes().saturating_sub(cache::cached_bytes())
}

/// Displays a table of memory use for a fatal report. It does not block on a stopped core.
pub struct Report;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(usage) = vm::try_usage() else {
            return write!(
                f,
                "memory: not known, since a core stopped while changing it"
            );
        };
        let Usage {
            total,
            free,
            spans,
            regions,
            stacks,
            packed,
            tables,
        } = usage;
        let in_use = heap_in_use(&usage);
        let accounted = free + spans + regions + stacks + packed + tables;
        write!(f, "memory: {} KiB in all", total / 1024)?;
        for (bytes, what) in [
            (in_use, "heap in use"),
            (
                (spans + regions).saturating_sub(in_use),
                "heap in free blocks",
            ),
            (stacks, "stacks"),
            (packed, "packed stacks"),
            (tables, "page tables and stack records"),
            (
                total.saturating_sub(accounted),
                "program, firmware and fixed tables",
            ),
            (free, "free"),
        ] {
            write!(f, "\n{:>12} KiB {what}", bytes / 1024)?;
        }
        Ok(())
    }
}
