//! An interrupt handler that sends messages, allocates and replies to the goroutine that raised it.

use alloc::sync::Arc;

use gobare::{
    chan::{self, Receiver},
    irq::{Error, Handler, Trigger},
    runtime,
    sync::Mutex,
};

use super::{priorities, shared::Shared};
use crate::{
    interrupts::spare,
    registers::hold_a_pattern,
    support::{Rng, can_route_interrupts},
};

pub struct Device {
    handler: Handler,
    /// Held from a raise to its answer, since two raises at once would count as one.
    answers: Mutex<Receiver<()>>,
}

impl Device {
    pub fn attach(shared: &Arc<Shared>, seed: u64) -> Self {
        let (shared, mut rng) = (shared.clone(), Rng::new(seed));
        let (answer, answers) = chan::bounded(1);
        let handler = spare(Trigger::Edge).attach(move || {
            hold_a_pattern(&mut rng, 1);
            shared.send_in_a_critical_section(&mut rng);
            answer.try_send(()).expect("one run for each raise");
            priorities::note_unmasking();
        });
        let answers = Mutex::new(answers);
        Self { handler, answers }
    }

    /// Has the handler run once, unless another goroutine is doing so.
    pub fn interrupt(&self, turn: usize) {
        if let Some(answers) = self.answers.try_lock() {
            match self.handler.aim_at(turn % runtime::num_cpu()) {
                Err(Error::CannotAim { .. }) => assert!(!can_route_interrupts()),
                aimed => aimed.unwrap(),
            }
            self.handler.raise();
            answers.recv().unwrap();
        }
    }
}
