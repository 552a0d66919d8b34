//! The goroutines that exist when a trace is taken: events alone would not name the older ones.

use alloc::string::String;
use alloc::vec::Vec;
use core::panic::Location;

use gobare_trace_format::MAX_TEXT_BYTES;

use crate::cpu::events::{Event, Record};
use crate::sched::{G, WaitReason, gomaxprocs, registry};
use crate::vm::OutOfMemory;

pub struct Snapshot {
    pub gomaxprocs: usize,
    pub goroutines: Vec<GoroutineStatus<String>>,
}

impl Snapshot {
    pub fn take() -> Result<Self, OutOfMemory> {
        let (mut walk, mut goroutines) = (registry::Walk::new()?, Vec::new());
        goroutines
            .try_reserve(registry::count())
            .or(Err(OutOfMemory))?;
        let describe = |g: &G| {
            (
                GoroutineStatus::new(g, String::new()),
                g.name().map_or(0, str::len),
            )
        };
        while let Some((mut status, name_len)) = walk.next(describe) {
            let room = status.name.try_reserve_exact(name_len.min(MAX_TEXT_BYTES));
            room.and(goroutines.try_reserve(1)).or(Err(OutOfMemory))?;
            if name_len == 0 || walk.copy_name(&mut status.name) {
                goroutines.push(status);
            }
        }
        Ok(Self {
            gomaxprocs: gomaxprocs(),
            goroutines,
        })
    }
}

/// A goroutine's state in the snapshot, like Go's `GoStatus` event.
pub struct GoroutineStatus<Name> {
    id: u64,
    name: Name,
    spawned_at: &'static Location<'static>,
    waits_for: Option<WaitReason>,
}

impl<Name: AsRef<str>> GoroutineStatus<Name> {
    pub fn new(g: &G, name: Name) -> Self {
        Self {
            id: g.id,
            name,
            spawned_at: g.spawned_at,
            waits_for: g.wait_reason(),
        }
    }

    pub fn write_to(&self, record: &mut Record, time: u64) {
        let (g, line) = (self.id, self.spawned_at.line().into());
        record.reset(Event::Exists { g, line }, time);
        record.push_text(self.name.as_ref());
        record.push_text(self.spawned_at.file());
        record.push_text(self.waits_for.map_or("", WaitReason::text));
    }
}
