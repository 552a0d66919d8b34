//! The program's own events. They never block or allocate, so handlers may record them too.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::cpu::Guard;
use crate::cpu::events::{self, Event};
use crate::sched::trace::{current_id, record_here};

/// The parent of annotations outside any task: Go's background task.
const BACKGROUND: &Task = &Task { id: 0 };

/// A piece of work that may span goroutines, such as one request. It ends when it is dropped.
#[derive(Debug)]
#[must_use = "a task ends when it is dropped"]
pub struct Task {
    id: u64,
}

/// Begins a task. The viewer groups tasks by name, so a name should stand for a kind of work.
pub fn task(name: &str) -> Task {
    BACKGROUND.subtask(name)
}

/// Runs `f` as a region: a stretch of one goroutine's time. Regions nest.
#[inline]
pub fn region<T>(name: &str, f: impl FnOnce() -> T) -> T {
    BACKGROUND.region(name, f)
}

/// Puts a message on the timeline. A trace keeps the first 1,024 bytes of any text.
#[inline]
pub fn log(category: &str, message: &str) {
    BACKGROUND.log(category, message);
}

impl Task {
    /// Begins a task within this one.
    pub fn subtask(&self, name: &str) -> Task {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let (task, parent) = (LAST_ID.fetch_add(1, Relaxed) + 1, self.id);
        annotate(|g| Event::TaskBegin { g, task, parent }, [name]);
        Task { id: task }
    }

    /// Like [`region`], within this task.
    #[inline]
    pub fn region<T>(&self, name: &str, f: impl FnOnce() -> T) -> T {
        let task = self.id;
        annotate(|g| Event::RegionBegin { g, task }, [name]);
        let result = f();
        annotate(|g| Event::RegionEnd { g, task }, [name]);
        result
    }

    /// Like [`log()`], within this task.
    #[inline]
    pub fn log(&self, category: &str, message: &str) {
        annotate(|g| Event::Log { g, task: self.id }, [category, message]);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        annotate(|g| Event::TaskEnd { g, task: self.id }, []);
    }
}

#[inline(always)]
fn annotate<const TEXTS: usize>(event: impl FnOnce(u64) -> Event, texts: [&str; TEXTS]) {
    #[cold]
    #[inline(never)]
    fn record<const TEXTS: usize>(event: impl FnOnce(u64) -> Event, texts: [&str; TEXTS]) {
        let guard = &Guard::enter();
        record_here(guard, event(current_id(guard)), texts);
    }
    if events::is_on() {
        record(event, texts);
    }
}
