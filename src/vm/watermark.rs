//! Reclaiming ahead of need, which is the job of Linux's `kswapd`.
//!
//! Many requests for frames cannot be interrupted: a fault under the guard, a spawn, or making or
//! unpacking a stack during a switch. So they must not reclaim, and must always find frames free.
//! A request that leaves too few starts a *refill*, and has its core *assist* with that before the
//! goroutine goes on. A request then reclaims for itself only if it is large, or if the last refill
//! found nothing.
//!
//! A refill is due once half of the headroom has been used, and tries to restore all of it. If it
//! cannot, what it reached counts as the headroom, so that futile scans are few.

#![forbid(unsafe_code)]

use super::packing::BATCH;
use super::reclaim::{DirectReclaim, ReclaimStatus};
use super::space::{AddressSpace, AllocPriority};

/// The free frames at which the program's requests fail. Headroom is counted from here.
const RESERVE: usize = AllocPriority::Program.reserve();
/// A few resident stacks are probably the busy ones, and packing those early would only thrash.
const HEADROOM_WITH_FEW_STACKS: usize = 64;
/// The fewest frames that are allocated between two refills.
const MIN_INTERVAL: usize = 16;

pub struct Watermark {
    /// With this many frames free, no refill is needed.
    high: usize,
    /// The most frames that have been seen free since the last refill.
    peak: usize,
    refill: Option<DirectReclaim>,
}

impl Watermark {
    pub const fn new() -> Self {
        Self {
            high: 0,
            peak: 0,
            refill: None,
        }
    }

    /// Notes how many frames the machine has.
    pub fn set_total(&mut self, frames: usize) {
        self.high = RESERVE + (frames / 16).min(1024);
    }
}

impl AddressSpace {
    /// Whether [`refill_if_due`](Self::refill_if_due) must follow a request.
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.free_frames() < self.watermark.high
    }

    /// Whether so little is left that even an urgent goroutine must make up for what it takes.
    pub fn is_critical(&self) -> bool {
        self.free_frames() < RESERVE + MIN_INTERVAL
    }

    /// Starts a refill if one is due, and returns whether one is under way.
    pub fn refill_if_due(&mut self) -> bool {
        let (free, watermark) = (self.free_frames(), &mut self.watermark);
        let target = match self.slots.residents() {
            BATCH.. => watermark.high,
            _ => watermark.high.min(RESERVE + HEADROOM_WITH_FEW_STACKS),
        };
        watermark.peak = watermark.peak.max(free);
        let peak = watermark.peak.min(target);
        let interval = (peak.saturating_sub(RESERVE) / 2).max(MIN_INTERVAL);
        if watermark.refill.is_none() && free + interval < peak {
            // Waiting for other cores can take long, so it is left until stacks are in danger.
            let may_wait = free < AllocPriority::Runtime.reserve();
            watermark.refill = Some(DirectReclaim::best_effort(target, may_wait));
        }
        watermark.refill.is_some()
    }

    /// Whether there is work that a core should do before its goroutine goes on.
    pub fn needs_assist(&self) -> bool {
        self.watermark.refill.is_some()
            || self.running.is_awaited()
            || self.dead.is_some()
            || self.regions.dead_pages() > 0
    }

    /// Takes a step of that work, for a goroutine that was interrupted with stack pointer `sp`.
    /// Returns false if this core has no part in what is left.
    pub fn assist(&mut self, sp: Option<usize>) -> bool {
        if self.running.is_awaited() && sp.is_some_and(|sp| self.shrink_own(sp)) {
            return true;
        }
        let Some(mut refill) = self.watermark.refill.take() else {
            return self.unmap_freed();
        };
        match self.reclaim(&mut refill, sp) {
            ReclaimStatus::InProgress => self.watermark.refill = Some(refill),
            _ => self.watermark.peak = self.free_frames(),
        }
        true
    }
}
