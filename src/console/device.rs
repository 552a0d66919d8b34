//! Moving bytes between the buffers and the UART, a bounded step at a time.
//!
//! Every UART interrupt, and a goroutine's every print and read, runs one [`step`], which has a
//! budget like a NAPI poll in Linux. A step normally ends when the UART's FIFO is full or empty, and
//! the UART's interrupt runs the next. An emulated UART is never full and would interrupt
//! continuously, so a step that exhausts its budget is continued by a timer instead. The same timer
//! polls a UART that has no interrupt.

#![forbid(unsafe_code)]

use core::pin::Pin;
use core::time::Duration;

use super::tx_buffer::TxBuffer;
use crate::cpu::{Guard, clock};
use crate::irq::{Handler, Interrupt};
use crate::machine::{Line, Uart};
use crate::timer::{Callback, Timer};
use crate::wait::{Locked, WaitLock};

/// The most bytes that a step sends, and receives.
const SEND_STEP: usize = 64;
const RECEIVE_STEP: usize = 32;
/// Ending a line and starting the next takes as long as sending this many bytes.
const LINE_COST: usize = 8;
/// The most readers, and writers, that a step wakes. Each of them then runs a step of its own.
const WAKE_STEP: usize = 2;

const RESUME_DELAY: Duration = Duration::from_micros(50);
/// Shorter than a FIFO of 16 bytes takes to fill at 115,200 baud.
const POLL_PERIOD: Duration = Duration::from_millis(1);

/// Ctrl-\.
const QUIT: u8 = 0x1c;

/// The wait queues of [`DEVICE`].
pub const WRITERS: usize = 0;
pub const READERS: usize = 1;

pub type LockedDevice = Locked<'static, Device, 2>;

pub static DEVICE: WaitLock<Device, 2> = WaitLock::new(Device {
    uart: None,
    tx_buffer: TxBuffer::new(),
    input: heapless::Deque::new(),
    raw: false,
    cr_sent: false,
    mid_line: false,
    irqs_enabled: (false, false),
    on_quit: None,
});

static HANDLER: spin::Once<Handler> = spin::Once::new();
static TIMER: Timer<Poll> = Timer::new(Poll, ());

pub struct Device {
    pub uart: Option<Uart>,
    pub tx_buffer: TxBuffer,
    pub input: heapless::Deque<u8, 4096>,
    pub raw: bool,
    /// The carriage return has been sent for the line feed that comes next.
    cr_sent: bool,
    /// The last byte sent was not a line feed.
    pub mid_line: bool,
    /// Whether the UART's receive and transmit interrupts are enabled.
    irqs_enabled: (bool, bool),
    /// The handler for Ctrl-\. Set by [`start`], once interrupts and timers work.
    on_quit: Option<fn()>,
}

/// Why bytes stopped moving in one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StopReason {
    /// There is nothing to send, or no room for input.
    Buffer,
    /// The UART's FIFO is full, or empty.
    Uart,
    /// The step's budget is used up.
    Budget,
}

/// The outcome of one step.
struct Transfer {
    wake_writers: bool,
    /// It ran out of budget.
    has_more: bool,
}

impl Device {
    /// Whether [`start`] has run, so that an interrupt or a timer will send buffered output.
    pub fn is_started(&self) -> bool {
        self.on_quit.is_some()
    }

    fn transfer(&mut self) -> Transfer {
        let (mut to_send, mut to_receive) = (SEND_STEP, RECEIVE_STEP);
        let stopped = loop {
            let stopped = (self.receive(&mut to_receive), self.send(&mut to_send));
            let wanted = (stopped.0 == StopReason::Uart, stopped.1 == StopReason::Uart);
            if wanted == self.irqs_enabled || !HANDLER.is_completed() {
                break stopped;
            }
            // Some UARTs interrupt only for changes after the enable, so poll once more.
            self.irqs_enabled = wanted;
            self.apply_irqs_enabled();
        };
        Transfer {
            wake_writers: stopped.1 == StopReason::Buffer
                || to_send < SEND_STEP && self.tx_buffer.is_low(),
            has_more: stopped.0 == StopReason::Budget || stopped.1 == StopReason::Budget,
        }
    }

    fn apply_irqs_enabled(&self) {
        if let Some(uart) = &self.uart {
            uart.listen(self.irqs_enabled.0, self.irqs_enabled.1);
        }
    }

    fn send(&mut self, budget: &mut usize) -> StopReason {
        self.tx_buffer.report_drops();
        loop {
            let front = self.tx_buffer.front();
            let sent = match (&front[..front.len().min(*budget)], &self.uart) {
                ([], _) if front.is_empty() => return StopReason::Buffer,
                ([], _) => return StopReason::Budget,
                (&[byte @ b'\n', ..], _) | (&[byte, ..], None) => usize::from(self.try_put(byte)),
                (bytes, Some(uart)) => {
                    let sent = uart.try_write_line(bytes);
                    self.mid_line |= sent > 0;
                    sent
                }
            };
            if sent == 0 {
                return StopReason::Uart;
            }
            self.tx_buffer.advance(sent);
            *budget = budget.saturating_sub(if self.mid_line { sent } else { LINE_COST });
        }
    }

    /// Sends one byte, or the two that end a line. Without a UART everything is discarded.
    #[inline]
    pub fn try_put(&mut self, byte: u8) -> bool {
        let Some(uart) = &self.uart else { return true };
        if byte == b'\n' && !self.raw && !self.cr_sent {
            self.cr_sent = uart.try_write(b'\r');
            if !self.cr_sent {
                return false;
            }
        }
        let sent = uart.try_write(byte);
        if sent {
            (self.cr_sent, self.mid_line) = (false, byte != b'\n');
        }
        sent
    }

    /// Leaves bytes in the UART while the buffer is full, which holds a sender with flow control back.
    fn receive(&mut self, budget: &mut usize) -> StopReason {
        let (Some(uart), Some(on_quit)) = (&self.uart, self.on_quit) else {
            return StopReason::Buffer;
        };
        while !self.input.is_full() {
            if *budget == 0 {
                return StopReason::Budget;
            }
            match uart.try_read() {
                None => return StopReason::Uart,
                Some(QUIT) if !self.raw => {
                    on_quit();
                    // Starting a goroutine is enough for one step.
                    *budget = 1;
                }
                Some(byte) => _ = self.input.push_back(byte),
            }
            *budget -= 1;
        }
        StopReason::Buffer
    }
}

/// Moves some bytes each way, and wakes readers and writers. Returns true if the budget ran out: no
/// interrupt will come for the rest, so the caller must see that another step runs.
#[must_use]
pub fn step(device: &mut LockedDevice) -> bool {
    let step = device.transfer();
    let has_input = !device.input.is_empty();
    let mut meets_stale = |queue| device.wake_some(queue, WAKE_STEP).is_err();
    step.has_more
        | (step.wake_writers && meets_stale(WRITERS))
        | (has_input && meets_stale(READERS))
}

/// Starts interrupt-driven operation. `on_quit` is called for each Ctrl-\, in interrupt context and
/// under the console's lock.
pub fn start(on_quit: fn()) {
    let Some(uart) = DEVICE.lock().uart else {
        return;
    };
    let claim = |Line { number, trigger }| Interrupt::claim_number(number, trigger).ok();
    if let Some(interrupt) = uart.interrupt().and_then(claim) {
        HANDLER.call_once(|| interrupt.attach_in_background(on_interrupt));
    }
    DEVICE.lock().on_quit = Some(on_quit);
    on_interrupt();
}

/// Has the interrupt handler continue an unfinished step.
pub fn defer_to_interrupt() {
    // The caller holds the console's lock, which comes after the timer's.
    if let Some(handler) = HANDLER.get() {
        handler.raise();
    }
}

fn on_interrupt() {
    let mut device = DEVICE.lock();
    device.apply_irqs_enabled();
    let needs_timer = step(&mut device) || !HANDLER.is_completed();
    drop(device);
    if needs_timer {
        defer_to_timer();
    }
}

/// Has the timer take a step soon. The caller does not hold the console's lock.
pub fn defer_to_timer() {
    Pin::static_ref(&TIMER).start_unless_pending(&Guard::enter(), clock::after(RESUME_DELAY));
}

/// Continues steps that ran out of budget, and polls a UART without an interrupt.
struct Poll;

impl Callback for Poll {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), _: &Guard, _now: u64) -> Option<u64> {
        let mut device = DEVICE.lock();
        let pause = match (step(&mut device), HANDLER.is_completed()) {
            (true, _) => Some(RESUME_DELAY),
            (false, true) => None,
            (false, false) if !device.tx_buffer.front().is_empty() => Some(RESUME_DELAY),
            (false, false) => Some(POLL_PERIOD),
        };
        pause.map(clock::after)
    }
}
