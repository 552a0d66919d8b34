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

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::pin::Pin;
use core::time::Duration;

use super::handler::Action;
use super::{Error, table};
use crate::chan::Sender;
use crate::cpu::{Guard, GuardToken, ONLINE, SpinLock, clock, num_online};
use crate::machine::{self, Controller, Trigger};
use crate::sched::reserved_cores;
use crate::timer::{Callback, Timer};

const MAX_MASKED: Duration = Duration::from_millis(1);

/// Serialises trigger changes, since neighbouring lines share a configuration register.
static CONFIGURING: SpinLock<()> = SpinLock::new(());

/// Created at its first claim, and never freed.
pub struct Line {
    unmask_timer: Timer<ForceUnmask>,
    controller: &'static Controller,
    pub number: u32,
    state: SpinLock<State>,
}

struct State {
    trigger: Trigger,
    masked: bool,
    last_id: u64,
    waiters: Vec<Waiter>,
    /// Replaced as a whole, so that they can run outside the lock.
    handlers: Option<Arc<[Arc<Action>]>>,
    /// Each sharer's id, and its affinity: the core that it asked for, if any.
    sharers: Vec<(u64, Option<usize>)>,
}

struct Waiter {
    id: u64,
    signal: Sender<()>,
    needs_ack: bool,
}

/// One share of a line. Dropping it gives the share up.
pub struct Claim {
    pub line: &'static Line,
    id: u64,
}

impl Line {
    pub fn new(controller: &'static Controller, number: u32) -> Self {
        Self {
            unmask_timer: Timer::new(ForceUnmask(number), ()),
            controller,
            number,
            state: SpinLock::new(State {
                trigger: Trigger::Level,
                masked: true,
                last_id: 0,
                waiters: Vec::new(),
                handlers: None,
                sharers: Vec::new(),
            }),
        }
    }

    /// Adds a sharer that is told of interrupts through `signal`.
    pub fn claim(&'static self, trigger: Trigger, signal: Sender<()>) -> Result<Claim, Error> {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.sharers.is_empty() {
            let _configuring = CONFIGURING.lock(&guard);
            let number = self.number;
            self.controller.configure(machine::Line { number, trigger });
            state.trigger = trigger;
        } else if state.trigger != trigger {
            return Err(Error::OtherTrigger(self.number));
        }
        state.last_id += 1;
        let (id, needs_ack) = (state.last_id, false);
        state.sharers.push((id, None));
        state.waiters.push(Waiter {
            id,
            signal,
            needs_ack,
        });
        self.route(&state);
        self.unmask_if_acked(&mut state);
        Ok(Claim { line: self, id })
    }

    /// Tells every sharer that the line has fired.
    #[inline(always)]
    pub fn handle(&'static self, guard: &Guard) {
        let mut state = self.state.lock(guard);
        if state.waiters.len() == 1 && state.handlers.is_none() {
            self.signal_waiters(&mut state);
        } else {
            drop(state);
            self.handle_shared(guard.token());
        }
    }

    #[inline(never)]
    fn handle_shared(&'static self, token: GuardToken) {
        let guard = &token.guard();
        let mut state = self.state.lock(guard);
        let masked = self.signal_waiters(&mut state);
        if let Some(handlers) = state.handlers.clone() {
            drop(state);
            handlers.iter().for_each(|handler| handler.run(guard));
            if masked {
                self.start_unmask_timer(guard);
            }
        }
    }

    /// Signals every waiter. Returns whether the line was masked until they acknowledge.
    #[inline(always)]
    fn signal_waiters(&self, state: &mut State) -> bool {
        let waiters = state.waiters.as_mut_slice();
        let must_mask = state.trigger == Trigger::Level && !waiters.is_empty();
        if must_mask {
            state.masked = true;
            self.controller.disable_shared(self.number);
        }
        for waiter in waiters {
            waiter.needs_ack = must_mask;
            let _ = waiter.signal.try_send(());
        }
        must_mask
    }

    /// Sends the line to the core that a sharer asked for, or else to one that is not reserved.
    fn route(&self, state: &State) {
        let unreserved = || (ONLINE.get() - reserved_cores()).next_from(0);
        if let Some(core) = state
            .sharers
            .iter()
            .find_map(|sharer| sharer.1)
            .or_else(unreserved)
        {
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
        if state.masked && !state.waiters.iter().any(|waiter| waiter.needs_ack) {
            state.masked = false;
            self.controller.enable(self.number);
        }
        !state.masked
    }

    /// Ensures that the line is unmasked within [`MAX_MASKED`].
    #[cold]
    fn start_unmask_timer(&'static self, guard: &Guard) {
        // The caller has released the line's lock, which comes after the timers' in the lock order.
        Pin::static_ref(&self.unmask_timer).start_unless_pending(guard, clock::after(MAX_MASKED));
    }
}

/// Unmasks the line with this number.
struct ForceUnmask(u32);

impl Callback for ForceUnmask {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), guard: &Guard, _now: u64) -> Option<u64> {
        let line = table::line(self.0)?;
        let mut state = line.state.lock(guard);
        if !state.sharers.is_empty() {
            state
                .waiters
                .iter_mut()
                .for_each(|waiter| waiter.needs_ack = false);
            line.unmask_if_acked(&mut state);
        }
        None
    }
}

impl Claim {
    /// Acknowledges the last interrupt, unless its signal has yet to be received.
    #[inline]
    pub fn ack(&self) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        if !state.masked {
            return;
        }
        match state.waiters.iter_mut().find(|waiter| waiter.id == self.id) {
            Some(waiter) if waiter.signal.is_empty() => waiter.needs_ack = false,
            _ => return,
        }
        if !self.line.unmask_if_acked(&mut state) {
            drop(state);
            self.line.start_unmask_timer(&guard);
        }
    }

    pub fn set_affinity(&self, core: usize) -> Result<(), Error> {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let (line, id) = (self.line.number, self.id);
        let conflicts =
            |sharer: &(u64, Option<usize>)| sharer.0 != id && sharer.1.is_some_and(|c| c != core);
        if state.sharers.iter().any(conflicts) {
            return Err(Error::OtherCore(line));
        }
        if core >= num_online() || !self.line.controller.route(line, core) {
            return Err(Error::CannotAim { line, core });
        }
        state.sharers.retain(|sharer| sharer.0 != id);
        state.sharers.push((id, Some(core)));
        Ok(())
    }

    /// Turns this sharer from a waiter into a handler.
    pub fn attach(&self, action: Arc<Action>) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let is_mine = |waiter: &mut Waiter| waiter.id == self.id;
        let waiter = state.waiters.extract_if(.., is_mine).next();
        let others = state.handlers.as_deref().unwrap_or_default();
        state.handlers = Some(others.iter().cloned().chain([action]).collect());
        // Raise an unreceived interrupt again, so that the handler gets it.
        if waiter.is_some_and(|old| !old.signal.is_empty()) {
            self.line.raise();
        }
        if !self.line.unmask_if_acked(&mut state) {
            drop(state);
            self.line.start_unmask_timer(&guard);
        }
    }

    /// The caller keeps `action` alive, so no destructor of the program's runs under the lock.
    pub fn detach(&self, action: &Arc<Action>) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let all = state.handlers.take().unwrap_or_default();
        let others = all.iter().filter(|other| !Arc::ptr_eq(other, action));
        state.handlers = Some(others.cloned().collect()).filter(|rest: &Arc<[_]>| !rest.is_empty());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        state.sharers.retain(|sharer| sharer.0 != self.id);
        state.waiters.retain(|waiter| waiter.id != self.id);
        if state.sharers.is_empty() {
            state.masked = true;
            self.line.controller.disable(self.line.number);
        } else {
            self.line.route(&state);
            self.line.unmask_if_acked(&mut state);
        }
    }
}
