//! Which core has which P.
//!
//! Go's reader requires a P for every running goroutine and for most events. Where the guest had
//! none for a moment (in a handler, in a blocking call) the core borrows an idle one for that one
//! event. A reserved core runs goroutines without one, so it gets a spare that the guest never uses.

use super::{Model, SLOTS, State};
use crate::trace::go::{GoEvent, PROC_IDLE};

impl Model {
    pub fn acquire_p(&mut self, core: u8, p: u8) {
        if self.core(core).p == Some(p) {
            return;
        }
        let conflicting = [
            self.holders[usize::from(p)],
            self.core(core).p.map(|_| core),
        ];
        for holder in conflicting.into_iter().flatten() {
            self.inferred += 1;
            self.release_p(holder);
        }
        self.declare_ps(core, usize::from(p) + 1);
        let seq = self.next_p_seq(p);
        self.out
            .event(core, GoEvent::ProcStart { p: p.into(), seq });
        self.holders[usize::from(p)] = Some(core);
        self.core_mut(core).p = Some(p);
    }

    pub fn release_p(&mut self, core: u8) {
        if let Some(g) = self.goroutine_in(core, State::Running(core)) {
            self.preempt(core, g, "preempted", 0);
            self.core_mut(core).stopped_early = Some(g);
        }
        if let Some(p) = self.core_mut(core).p.take() {
            self.out.event(core, GoEvent::ProcStop {});
            self.holders[usize::from(p)] = None;
            self.core_mut(core).p_in_syscall = false;
            self.core_mut(core).p_is_spare = false;
        }
    }

    pub fn set_gomaxprocs(&mut self, core: u8, count: u64) {
        let count = count.clamp(1, SLOTS as u64);
        self.declare_ps(core, count as usize);
        self.annotate(core, 0, GoEvent::ProcsChange { count, stack: 0 });
    }

    /// Calls `write` with a P on the core, borrowing an idle one if need be. `write` must leave no
    /// goroutine running on a borrowed P.
    pub(super) fn with_p(&mut self, core: u8, write: impl FnOnce(&mut Self)) {
        let own = (usize::from(core) < self.p_seqs.len()).then_some(core);
        let borrowed = self.acquire_idle_p(core, own);
        write(self);
        if borrowed {
            self.release_p(core);
        }
    }

    pub(super) fn acquire_spare_p(&mut self, core: u8) {
        if self.acquire_idle_p(core, self.first_spare_p..=u8::MAX) {
            self.core_mut(core).p_is_spare = true;
        }
    }

    pub(super) fn release_spare_p(&mut self, core: u8) {
        if self.core(core).p_is_spare {
            self.release_p(core);
        }
    }

    /// Gives the core a P if it has none, and says whether it did.
    fn acquire_idle_p(&mut self, core: u8, preferred: impl IntoIterator<Item = u8>) -> bool {
        let lacks_one = self.core(core).p.is_none();
        if lacks_one {
            let mut candidates = preferred.into_iter().chain(0..=u8::MAX);
            let idle = candidates.find(|&p| self.holders[usize::from(p)].is_none());
            self.acquire_p(core, idle.expect("there are as many Ps as cores"));
        }
        lacks_one
    }

    fn declare_ps(&mut self, core: u8, count: usize) {
        for p in self.p_seqs.len() as u64..count as u64 {
            let status = PROC_IDLE;
            self.out.event(core, GoEvent::ProcStatus { p, status });
            self.p_seqs.push(0);
        }
    }

    pub(super) fn next_p_seq(&mut self, p: u8) -> u64 {
        self.p_seqs[usize::from(p)] += 1;
        self.p_seqs[usize::from(p)]
    }
}
