//! Logs, tasks, regions, samples and counters.
//!
//! Go's reader requires a running goroutine for most of them. If there was none, the core's G0 is
//! shown as running for that one event.

use super::Model;
use crate::symbols::Frame;
use crate::trace::go::{FIRST_G0, GoEvent};

impl Model {
    pub fn sample(&mut self, core: u8, g: u64, stack: u64) {
        self.ensure_on_core(core, g);
        self.out.sample(core, self.core(core).p, g, stack);
    }

    /// Logs something that the runtime did.
    pub fn log_runtime(&mut self, core: u8, topic: &str, message: &str) {
        let log = GoEvent::Log {
            task: 0,
            category: self.out.string(&format!("runtime.{topic}")),
            message: self.out.string(message),
            stack: 0,
        };
        self.annotate(core, 0, log);
    }

    /// Writes an event that changes no goroutine's state, for `g` or else the core's goroutine.
    pub fn annotate(&mut self, core: u8, g: u64, event: GoEvent) {
        self.ensure_on_core(core, g);
        self.with_p(core, |model| match model.core(core).g {
            Some(g) => model.write_annotation(core, g, event),
            None if matches!(event, GoEvent::HeapAlloc { .. }) => model.out.event(core, event),
            None => {
                let g0 = model.run_g0(core);
                model.write_annotation(core, g0, event);
                let reason = model.out.string("system goroutine wait");
                model.stop(core, g0, GoEvent::GoBlock { reason, stack: 0 });
            }
        });
    }

    fn write_annotation(&mut self, core: u8, g: u64, event: GoEvent) {
        match event {
            // A cycle of tasks would make Go's viewer loop forever.
            GoEvent::TaskBegin { task, parent, .. } if parent >= task => return,
            GoEvent::TaskBegin { task, .. } if !self.tasks.insert(task) => return,
            GoEvent::TaskEnd { task, .. } => drop(self.tasks.remove(&task)),
            GoEvent::RegionBegin { task, name, .. } => self.goroutine(g).regions.push((task, name)),
            GoEvent::RegionEnd { task, name, .. } => self.close_region(core, g, (task, name)),
            _ => {}
        }
        self.out.event(core, event);
    }

    /// Inner regions whose ends were lost end here too.
    fn close_region(&mut self, core: u8, g: u64, region: (u64, u64)) {
        while let Some((task, name)) = self
            .goroutine(g)
            .regions
            .pop()
            .filter(|&open| open != region)
        {
            self.inferred += 1;
            let stack = 0;
            self.out
                .event(core, GoEvent::RegionEnd { task, name, stack });
        }
    }

    fn run_g0(&mut self, core: u8) -> u64 {
        let g0 = FIRST_G0 + u64::from(core);
        if self.state(g0).is_none() {
            let entry = self.out.stack(&[Frame {
                function: "runtime.g0".into(),
                file: None,
                line: None,
            }]);
            self.create(core, 0, g0, entry, 0);
        } else {
            self.unblock(core, g0, 0);
        }
        let stopped_early = self.core(core).stopped_early;
        self.run(core, g0);
        self.core_mut(core).stopped_early = stopped_early;
        g0
    }
}
