//! One line of the interrupt controller, and those who share it.
//!
//! An edge-triggered line stays enabled, and each waiter's channel remembers one edge. A
//! level-triggered line would interrupt for ever, since its driver has yet to run. So it is masked
//! when it fires, and every waiter then *owes* it a visit: the last to come back unmasks it.
//!
//! A waiter that stays away must not silence the others. Nor can it be left out, for it may be its
//! device that holds the line, and the others would spin. So while anyone listens, a [`GRACE`]
//! period unmasks the line regardless.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::pin::Pin;
use core::time::Duration;

use super::handler::Routine;
use super::{Error, table};
use crate::chan::Sender;
use crate::cpu::{Guard, GuardToken, ONLINE, SpinLock, clock, num_online};
use crate::machine::interrupt::controller;
use crate::machine::{self, Trigger};
use crate::sched::reserved_cores;
use crate::timer::{Callback, Timer};

const GRACE: Duration = Duration::from_millis(1);

/// Neighbouring lines keep their triggers in one register.
static CONFIGURING: SpinLock<()> = SpinLock::new(());

/// It is made when it is first claimed, and lasts for good.
pub struct Line {
    grace: Timer<EndGrace>,
    pub number: u32,
    state: SpinLock<State>,
}

struct State {
    trigger: Trigger,
    masked: bool,
    last_id: u64,
    waiters: Vec<Waiter>,
    /// Replaced as a whole, so that they can run outside the lock.
    handlers: Option<Arc<[Arc<Routine>]>>,
    /// Each sharer, with the core that it asked for.
    aims: Vec<(u64, Option<usize>)>,
}

struct Waiter {
    id: u64,
    signal: Sender<()>,
    owes: bool,
}

/// One share of a line. Dropping it gives the share up.
pub struct Claim {
    pub line: &'static Line,
    id: u64,
}

impl Line {
    pub fn new(number: u32) -> Self {
        Self {
            grace: Timer::new(EndGrace(number), ()),
            number,
            state: SpinLock::new(State {
                trigger: Trigger::Level,
                masked: true,
                last_id: 0,
                waiters: Vec::new(),
                handlers: None,
                aims: Vec::new(),
            }),
        }
    }

    /// Adds a sharer that is told of interrupts through `signal`.
    pub fn claim(&'static self, trigger: Trigger, signal: Sender<()>) -> Result<Claim, Error> {
        let guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if state.aims.is_empty() {
            let _turn = CONFIGURING.lock(&guard);
            let number = self.number;
            controller().configure(machine::Line { number, trigger });
            state.trigger = trigger;
        } else if state.trigger != trigger {
            return Err(Error::OtherTrigger(self.number));
        }
        state.last_id += 1;
        let (id, owes) = (state.last_id, false);
        state.aims.push((id, None));
        state.waiters.push(Waiter { id, signal, owes });
        self.route(&state);
        self.unmask_if_settled(&mut state);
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
                self.limit_masking(guard);
            }
        }
    }

    /// Returns whether the line is now masked for them.
    #[inline(always)]
    fn signal_waiters(&self, state: &mut State) -> bool {
        let waiters = state.waiters.as_mut_slice();
        let holds = state.trigger == Trigger::Level && !waiters.is_empty();
        if holds {
            state.masked = true;
            controller().disable_shared(self.number);
        }
        for waiter in waiters {
            waiter.owes = holds;
            let _ = waiter.signal.try_send(());
        }
        holds
    }

    /// Sends the line to the core that a sharer asked for, or else to one that is not reserved.
    fn route(&self, state: &State) {
        let unreserved = || (ONLINE.get() - reserved_cores()).next_from(0);
        if let Some(core) = state.aims.iter().find_map(|aim| aim.1).or_else(unreserved) {
            controller().route(self.number, core);
        }
    }

    pub fn reroute(&self) {
        self.route(&self.state.lock(&Guard::enter()));
    }

    /// Returns whether the line is now unmasked.
    #[inline(always)]
    fn unmask_if_settled(&self, state: &mut State) -> bool {
        if state.masked && !state.waiters.iter().any(|waiter| waiter.owes) {
            state.masked = false;
            controller().enable(self.number);
        }
        !state.masked
    }

    /// Sees that the line is unmasked within [`GRACE`].
    #[cold]
    fn limit_masking(&'static self, guard: &Guard) {
        // The caller has released the line's lock, which comes after the timers' in the lock order.
        Pin::static_ref(&self.grace).start_unless_pending(guard, clock::after(GRACE));
    }
}

/// Unmasks the line with this number.
struct EndGrace(u32);

impl Callback for EndGrace {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), guard: &Guard, _now: u64) -> Option<u64> {
        let line = table::line(self.0)?;
        let mut state = line.state.lock(guard);
        if !state.aims.is_empty() {
            state
                .waiters
                .iter_mut()
                .for_each(|waiter| waiter.owes = false);
            line.unmask_if_settled(&mut state);
        }
        None
    }
}

impl Claim {
    /// Says that the device has been served, unless a signal has yet to be received.
    #[inline]
    pub fn listen(&self) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        if !state.masked {
            return;
        }
        match state.waiters.iter_mut().find(|waiter| waiter.id == self.id) {
            Some(waiter) if waiter.signal.is_empty() => waiter.owes = false,
            _ => return,
        }
        if !self.line.unmask_if_settled(&mut state) {
            drop(state);
            self.line.limit_masking(&guard);
        }
    }

    pub fn aim(&self, core: usize) -> Result<(), Error> {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let (line, id) = (self.line.number, self.id);
        let objects = |aim: &(u64, Option<usize>)| aim.0 != id && aim.1.is_some_and(|c| c != core);
        if state.aims.iter().any(objects) {
            return Err(Error::OtherCore(line));
        }
        if core >= num_online() || !controller().route(line, core) {
            return Err(Error::CannotAim { line, core });
        }
        state.aims.retain(|aim| aim.0 != id);
        state.aims.push((id, Some(core)));
        Ok(())
    }

    /// Makes this share a handler's instead of a waiter's.
    pub fn attach(&self, routine: Arc<Routine>) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let is_mine = |waiter: &mut Waiter| waiter.id == self.id;
        let waiter = state.waiters.extract_if(.., is_mine).next();
        let others = state.handlers.as_deref().unwrap_or_default();
        state.handlers = Some(others.iter().cloned().chain([routine]).collect());
        // An interrupt that came before this is not lost.
        if waiter.is_some_and(|old| !old.signal.is_empty()) {
            controller().set_pending(self.line.number);
        }
        if !self.line.unmask_if_settled(&mut state) {
            drop(state);
            self.line.limit_masking(&guard);
        }
    }

    /// The caller keeps `routine` alive, so no destructor of the program's runs under the lock.
    pub fn detach(&self, routine: &Arc<Routine>) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        let all = state.handlers.take().unwrap_or_default();
        let others = all.iter().filter(|other| !Arc::ptr_eq(other, routine));
        state.handlers = Some(others.cloned().collect()).filter(|rest: &Arc<[_]>| !rest.is_empty());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let guard = Guard::enter();
        let mut state = self.line.state.lock(&guard);
        state.aims.retain(|aim| aim.0 != self.id);
        state.waiters.retain(|waiter| waiter.id != self.id);
        if state.aims.is_empty() {
            state.masked = true;
            controller().disable(self.line.number);
        } else {
            self.line.route(&state);
            self.line.unmask_if_settled(&mut state);
        }
    }
}
