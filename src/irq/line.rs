//! One line of the interrupt controller and its sharers, like Linux's `irq_desc`.
//!
//! An edge-triggered line stays enabled, and each waiter's channel buffers one edge. A
//! level-triggered line would keep interrupting until its driver goroutine ran. So, as with Linux's
//! `IRQF_ONESHOT`, it is masked when it fires, and unmasked once every waiter has acknowledged it
//! by waiting again.
//!
//! One slow waiter must not block the other sharers. Nor can it be ignored: its device may be the
//! one asserting the line, which would cause an interrupt storm. So once any sharer is ready, a
//! timer unmasks the line after [`MAX_MASKED`] regardless.
//!
//! A line may have any number of sharers, so nothing here visits them all under the lock, or
//! allocates there. The interrupt signals the most urgent waiters, and a timer the rest.

#![forbid(unsafe_code)]

use alloc::sync::Arc;
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use intrusive_collections::{Bound, RBTree};

use super::handler::{Action, ByOrder};
use super::waiters::{Waiter, Waiters};
use super::{Error, table};
use crate::chan::Sender;
use crate::cpu::{Guard, GuardToken, ONLINE, SpinLock, SpinLockGuard, clock, num_online};
use crate::machine::{self, Controller, Trigger};
use crate::sched::{self, G, reserved_cores};
use crate::timer::{Callback, Timer};

const MAX_MASKED: Duration = Duration::from_millis(1);
/// The most waiters that one step signals, and the time for goroutines between two steps.
const SIGNAL_STEP: usize = 2;
const SIGNAL_PAUSE: Duration = Duration::from_micros(5);

/// Serialises trigger changes, since neighbouring lines share a configuration register.
static CONFIGURING: SpinLock<()> = SpinLock::new(());

/// Created at its first claim, and never freed.
pub struct Line {
    unmask_timer: Timer<FollowUp>,
    signal_timer: Timer<FollowUp>,
    controller: &'static Controller,
    pub number: u32,
    state: SpinLock<State>,
}

struct State {
    trigger: Trigger,
    masked: bool,
    /// The line's only sharer, if that is a waiter.
    sole_waiter: Option<Arc<Waiter>>,
    /// The number of the latest interrupt that masked the line.
    masked_by: u64,
    /// How many waiters must yet acknowledge that one.
    acks_needed: usize,
    waiters: Waiters,
    handlers: RBTree<ByOrder>,
    last_order: u64,
    sharers: usize,
    /// How many sharers have asked for a core, and which that is.
    aimers: usize,
    affinity: usize,
}

impl State {
    fn update_sole_waiter(&mut self) {
        self.sole_waiter = self.waiters.only().filter(|_| self.handlers.is_empty());
    }

    #[inline]
    fn ack(&mut self, waiter: &Waiter) {
        if waiter.acked.load(Relaxed) != self.masked_by {
            waiter.acked.store(self.masked_by, Relaxed);
            self.acks_needed = self.acks_needed.saturating_sub(1);
        }
    }
}

/// One share of a line. Dropping it gives the share up.
pub struct Claim {
    pub line: &'static Line,
    role: Role,
    /// It counts among the line's `aimers`. Used only under the line's lock.
    has_aimed: AtomicBool,
}

/// It keeps what it names alive, so no destructor runs under the line's lock.
enum Role {
    Waiter(Arc<Waiter>),
    Handler(Arc<Action>),
}

impl Line {
    pub fn new(controller: &'static Controller, number: u32) -> Self {
        let timer = |job| Timer::new(FollowUp { number, job }, ());
        Self {
            unmask_timer: timer(Self::force_unmask),
            signal_timer: timer(Self::signal_more),
            controller,
            number,
            state: SpinLock::new(State {
                trigger: Trigger::Level,
                masked: true,
                sole_waiter: None,
                masked_by: 0,
                acks_needed: 0,
                waiters: Waiters::new(),
                handlers: RBTree::new(ByOrder::NEW),
                last_order: 0,
                sharers: 0,
                aimers: 0,
                affinity: 0,
            }),
        }
    }

    /// Adds a sharer that is told of interrupts through `signal`.
    pub fn claim(&'static self, trigger: Trigger, signal: Sender<()>) -> Result<Claim, Error> {
        let waiter = Arc::new(Waiter::new(signal));
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.sharers == 0 {
            let _configuring = CONFIGURING.lock(&guard);
            let number = self.number;
            self.controller.configure(machine::Line { number, trigger });
            state.trigger = trigger;
        } else if state.trigger != trigger {
            return Err(Error::OtherTrigger(self.number));
        }
        state.sharers += 1;
        waiter.acked.store(state.masked_by, Relaxed);
        state.waiters.add(waiter.clone());
        state.update_sole_waiter();
        self.route(&state);
        self.unmask_if_acked(&mut state);
        Ok(Claim {
            line: self,
            role: Role::Waiter(waiter),
            has_aimed: AtomicBool::new(false),
        })
    }

    /// Tells every sharer that the line has fired.
    #[inline(always)]
    pub fn handle(&'static self, guard: &Guard) {
        let mut state = self.state.lock(guard);
        if state.sole_waiter.is_none() {
            drop(state);
            return sched::in_handler(guard, || self.handle_shared(guard.token()));
        }
        if state.trigger == Trigger::Level {
            self.mask_until_acked(&mut state, 1);
        }
        if let Some(waiter) = &state.sole_waiter {
            waiter.signal.send_from_interrupt(guard, ());
        }
    }

    #[inline(never)]
    fn handle_shared(&'static self, token: GuardToken) {
        let guard = &token.guard();
        let mut state = self.state.lock(guard);
        let waiters = state.waiters.len();
        let must_mask = state.trigger == Trigger::Level && waiters > 0;
        if must_mask {
            self.mask_until_acked(&mut state, waiters);
        }
        state.waiters.make_all_due();
        let more_are_due = waiters > 0 && state.waiters.signal_some(SIGNAL_STEP);
        let has_handlers = !state.handlers.is_empty();
        self.run_handlers(guard, state);
        if more_are_due {
            let next_step = clock::after(SIGNAL_PAUSE);
            Pin::static_ref(&self.signal_timer).start_unless_pending(guard, next_step);
        }
        if must_mask && has_handlers {
            self.start_unmask_timer(guard);
        }
    }

    /// Runs each handler outside the lock, in the order that they were attached.
    fn run_handlers<'a>(&'a self, guard: &'a Guard, state: SpinLockGuard<'a, State>) {
        let last = state.handlers.back().get().map_or(0, Action::order);
        let mut next = state.handlers.front().clone_pointer();
        drop(state);
        while let Some(action) = next.filter(|action| action.order() <= last) {
            action.run(guard);
            if action.order() == last {
                return;
            }
            let handlers = &self.state.lock(guard).handlers;
            next = (handlers.lower_bound(Bound::Excluded(&action.order()))).clone_pointer();
        }
    }

    #[inline(always)]
    fn mask_until_acked(&self, state: &mut State, waiters: usize) {
        (state.masked, state.acks_needed) = (true, waiters);
        state.masked_by += 1;
        self.controller.disable_shared(self.number);
    }

    /// Sends the line to the core that a sharer asked for, or else to one that is not reserved.
    fn route(&self, state: &State) {
        let unreserved = || (ONLINE.get() - reserved_cores()).next_from(0);
        let aimed = (state.aimers > 0).then_some(state.affinity);
        if let Some(core) = aimed.or_else(unreserved) {
            self.controller.route(self.number, core);
        }
    }

    /// Makes the line pending at the controller, as its device would.
    #[inline]
    pub fn raise(&self) {
        self.controller.set_pending(self.number);
    }

    pub fn reroute(&self) {
        self.route(&self.state.lock(&Guard::enter()));
    }

    /// Returns whether the line is now unmasked.
    #[inline(always)]
    fn unmask_if_acked(&self, state: &mut State) -> bool {
        if state.masked && state.acks_needed == 0 {
            state.masked = false;
            self.controller.enable(self.number);
        }
        !state.masked
    }

    /// Ensures that the line is unmasked within [`MAX_MASKED`].
    #[cold]
    fn start_unmask_timer(&'static self, guard: &Guard) {
        // The caller has released the line's lock, which comes after the timer's in the lock order.
        Pin::static_ref(&self.unmask_timer).start_unless_pending(guard, clock::after(MAX_MASKED));
    }

    fn force_unmask(&self, state: &mut State) -> Option<u64> {
        if state.sharers > 0 {
            state.acks_needed = 0;
            self.unmask_if_acked(state);
        }
        None
    }

    fn signal_more(&self, state: &mut State) -> Option<u64> {
        let more_are_due = state.waiters.signal_some(SIGNAL_STEP);
        more_are_due.then(|| clock::after(SIGNAL_PAUSE))
    }
}

/// Does a job for the line with this number. The job returns when it is to run again.
struct FollowUp {
    number: u32,
    job: fn(&Line, &mut State) -> Option<u64>,
}

impl Callback for FollowUp {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), guard: &Guard, _now: u64) -> Option<u64> {
        let line = table::line(self.number)?;
        (self.job)(line, &mut line.state.lock(guard))
    }
}

impl Claim {
    /// Acknowledges the last interrupt, unless its signal has yet to be received.
    #[inline]
    pub fn ack(&self) {
        let Role::Waiter(waiter) = &self.role else {
            return;
        };
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let priority = G::current(&guard).base_priority();
        state.waiters.prepare_wait(waiter, priority);
        if !state.masked || !waiter.signal.is_empty() {
            return;
        }
        state.ack(waiter);
        if !self.line.unmask_if_acked(&mut state) {
            drop(state);
            self.line.start_unmask_timer(&guard);
        }
    }

    pub fn set_affinity(&self, core: usize) -> Result<(), Error> {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let line = self.line.number;
        let other_aimers = state.aimers - usize::from(self.has_aimed.load(Relaxed));
        if other_aimers > 0 && state.affinity != core {
            return Err(Error::OtherCore(line));
        }
        if core >= num_online() || !self.line.controller.route(line, core) {
            return Err(Error::CannotAim { line, core });
        }
        (state.aimers, state.affinity) = (other_aimers + 1, core);
        self.has_aimed.store(true, Relaxed);
        Ok(())
    }

    /// Turns this sharer from a waiter into a handler.
    pub fn attach(&mut self, action: Arc<Action>) {
        let Role::Waiter(waiter) =
            core::mem::replace(&mut self.role, Role::Handler(action.clone()))
        else {
            unreachable!("only an `Interrupt` attaches");
        };
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        // Raise an unreceived interrupt again, so that the handler gets it.
        if state.waiters.is_due(&waiter) || !waiter.signal.is_empty() {
            self.line.raise();
        }
        state.ack(&waiter);
        state.waiters.remove(&waiter);
        state.last_order += 1;
        action.set_order(state.last_order);
        state.handlers.insert(action);
        state.update_sole_waiter();
        if !self.line.unmask_if_acked(&mut state) {
            drop(state);
            self.line.start_unmask_timer(&guard);
        }
    }
}

impl Drop for Claim {
    /// A handler goes in the same step as its share. A level-triggered line that was left enabled
    /// without it would interrupt for ever.
    fn drop(&mut self) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        match &self.role {
            Role::Waiter(waiter) => {
                state.ack(waiter);
                state.waiters.remove(waiter);
            }
            Role::Handler(action) => _ = state.handlers.find_mut(&action.order()).remove(),
        }
        state.update_sole_waiter();
        state.sharers -= 1;
        state.aimers -= usize::from(*self.has_aimed.get_mut());
        if state.sharers == 0 {
            (state.masked, state.acks_needed) = (true, 0);
            self.line.controller.disable(self.line.number);
        } else {
            self.line.route(&state);
            self.line.unmask_if_acked(&mut state);
        }
    }
}
