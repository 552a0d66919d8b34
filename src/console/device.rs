//! Moving bytes between the buffers and the UART, a bounded step at a time.
//!
//! Whoever prints or reads takes a step, and so does the UART's handler. A step ends when the UART
//! is full or empty, and its interrupt brings the next. An emulated UART is never full, and would
//! interrupt without pause; so a step that runs out of budget is followed up by a timer instead. The
//! same timer polls a UART that has no interrupt.

use core::pin::Pin;
use core::time::Duration;

use super::backlog::Backlog;
use crate::cpu::{Guard, clock};
use crate::irq::{Handler, Interrupt};
use crate::machine::{Line, Uart};
use crate::timer::{Callback, Timer};
use crate::wait::{Locked, WaitLock};

/// The most bytes that a step sends, and receives.
pub const SEND_STEP: usize = 64;
const RECEIVE_STEP: usize = 32;
/// The most goroutines that a step wakes of each kind. Each takes a step in its turn.
const WAKE_STEP: usize = 4;

const FOLLOW_UP: Duration = Duration::from_micros(50);
/// Shorter than a FIFO of 16 bytes takes to fill at 115,200 baud.
const POLL: Duration = Duration::from_millis(1);

/// Ctrl-\.
const QUIT: u8 = 0x1c;

/// The wait queues of [`DEVICE`].
pub const WRITERS: usize = 0;
pub const READERS: usize = 1;

pub type LockedDevice = Locked<'static, Device, 2>;

pub static DEVICE: WaitLock<Device, 2> = WaitLock::new(Device {
    uart: None,
    backlog: Backlog::new(),
    input: heapless::Deque::new(),
    raw: false,
    returned: false,
    mid_line: false,
    listening: (false, false),
    on_quit: None,
});

static HANDLER: spin::Once<Handler> = spin::Once::new();
static TIMER: Timer<Poll> = Timer::new(Poll, ());

pub struct Device {
    pub uart: Option<Uart>,
    pub backlog: Backlog,
    pub input: heapless::Deque<u8, 4096>,
    pub raw: bool,
    /// The carriage return has been sent for the line feed that comes next.
    returned: bool,
    /// The last byte sent was not a line feed.
    pub mid_line: bool,
    /// The interrupts that are on: for receiving and for sending.
    listening: (bool, bool),
    /// Set once there are interrupts and timers to take steps.
    on_quit: Option<fn()>,
}

/// Why bytes stopped moving in one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// There is nothing to send, or no room for input.
    Buffer,
    Uart,
    Budget,
}

/// The outcome of one step.
struct Transfer {
    wake_writers: bool,
    /// It ran out of budget.
    has_more: bool,
}

impl Device {
    /// Whether steps are taken in the background.
    pub fn is_driven(&self) -> bool {
        self.on_quit.is_some()
    }

    fn transfer(&mut self) -> Transfer {
        let (mut to_send, mut to_receive) = (SEND_STEP, RECEIVE_STEP);
        let halts = loop {
            let halts = (self.receive(&mut to_receive), self.send(&mut to_send));
            let wanted = (halts.0 == Halt::Uart, halts.1 == Halt::Uart);
            if wanted == self.listening || !HANDLER.is_completed() {
                break halts;
            }
            // Some UARTs report only what changes after this, so go round again.
            self.listening = wanted;
            self.listen();
        };
        Transfer {
            wake_writers: halts.1 == Halt::Buffer || to_send < SEND_STEP && self.backlog.is_low(),
            has_more: halts.0 == Halt::Budget || halts.1 == Halt::Budget,
        }
    }

    fn listen(&self) {
        if let Some(uart) = &self.uart {
            uart.listen(self.listening.0, self.listening.1);
        }
    }

    pub fn send(&mut self, budget: &mut usize) -> Halt {
        self.backlog.report_drops();
        loop {
            let front = self.backlog.front();
            let sent = match (&front[..front.len().min(*budget)], &self.uart) {
                ([], _) if front.is_empty() => return Halt::Buffer,
                ([], _) => return Halt::Budget,
                (&[byte @ b'\n', ..], _) | (&[byte, ..], None) => usize::from(self.try_put(byte)),
                (bytes, Some(uart)) => {
                    let sent = uart.try_write_line(bytes);
                    self.mid_line |= sent > 0;
                    sent
                }
            };
            if sent == 0 {
                return Halt::Uart;
            }
            self.backlog.advance(sent);
            *budget -= sent;
        }
    }

    /// Sends one byte, or the two that end a line. Without a UART everything is discarded.
    #[inline]
    pub fn try_put(&mut self, byte: u8) -> bool {
        let Some(uart) = &self.uart else { return true };
        if byte == b'\n' && !self.raw && !self.returned {
            self.returned = uart.try_write(b'\r');
            if !self.returned {
                return false;
            }
        }
        let sent = uart.try_write(byte);
        if sent {
            (self.returned, self.mid_line) = (false, byte != b'\n');
        }
        sent
    }

    /// Leaves bytes in the UART while the buffer is full, which holds a sender with flow control back.
    fn receive(&mut self, budget: &mut usize) -> Halt {
        let (Some(uart), Some(on_quit)) = (&self.uart, self.on_quit) else {
            return Halt::Buffer;
        };
        while !self.input.is_full() {
            if *budget == 0 {
                return Halt::Budget;
            }
            match uart.try_read() {
                None => return Halt::Uart,
                Some(QUIT) if !self.raw => on_quit(),
                Some(byte) => _ = self.input.push_back(byte),
            }
            *budget -= 1;
        }
        Halt::Buffer
    }
}

/// Moves some bytes each way, and wakes those who wait for that. Returns whether there is more to do,
/// of which no interrupt will tell.
#[must_use]
pub fn step(device: &mut LockedDevice) -> bool {
    let step = device.transfer();
    if step.wake_writers {
        device.wake_some(WRITERS, WAKE_STEP);
    }
    if !device.input.is_empty() {
        device.wake_some(READERS, WAKE_STEP);
    }
    step.has_more
}

/// Has steps taken in the background from now on. `on_quit` is called for each Ctrl-\, like an
/// interrupt handler and under the console's lock.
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

/// Leaves what a step has not finished to the background.
pub fn hand_over() {
    // The caller may be a timer, which must not start one.
    if let Some(handler) = HANDLER.get() {
        handler.raise();
    }
}

fn on_interrupt() {
    let mut device = DEVICE.lock();
    device.listen();
    let needs_timer = step(&mut device) || !HANDLER.is_completed();
    // The timers' lock comes before the console's.
    drop(device);
    if needs_timer {
        Pin::static_ref(&TIMER).start_unless_pending(&Guard::enter(), clock::after(FOLLOW_UP));
    }
}

/// Takes the steps that no interrupt brings.
struct Poll;

impl Callback for Poll {
    const BACKGROUND: bool = true;

    fn expire(&self, (): &mut (), _: &Guard, _now: u64) -> Option<u64> {
        let mut device = DEVICE.lock();
        let pause = match (step(&mut device), HANDLER.is_completed()) {
            (true, _) => Some(FOLLOW_UP),
            (false, true) => None,
            (false, false) if !device.backlog.front().is_empty() => Some(FOLLOW_UP),
            (false, false) => Some(POLL),
        };
        pause.map(clock::after)
    }
}
