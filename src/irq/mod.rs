//! Device interrupts. A driver is a goroutine that waits for its [`Interrupt`].
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::{irq::Interrupt, platform};
//!
//! # #[gobare::main]
//! # fn main() {
//! let clock = platform::find_device("arm,pl031").unwrap();
//! let alarm = Interrupt::claim(clock, 0).unwrap();
//! alarm.raise();
//! alarm.wait();
//! # }
//! ```

mod error;
mod handler;
mod line;
mod table;
mod waiters;

use alloc::boxed::Box;
use core::fmt;
use core::ops::Deref;
use core::time::Duration;

pub use error::Error;
pub use handler::Handler;
use line::Claim;
pub(crate) use table::{handle, migrate_from_reserved_cores};

use crate::chan::{self, Receiver};
use crate::cpu::clock::{self, Instant};
use crate::machine::Node;
pub use crate::machine::{Line, Trigger};
use crate::sched::WaitReason;
use crate::wait::WakeSource;

/// A share of one interrupt line. Dropping the last share disables the line.
///
/// No interrupt is lost between two waits, but several may count as one. Every sharer of a line
/// gets all its interrupts, so ask the device what has happened, if anything.
///
/// A level-triggered line is masked from the moment it fires until each of its waiters waits again:
/// clear the device's interrupt in between. A sharer that does not wait again delays the others by
/// at most 1 ms after each interrupt.
///
/// The interrupt wakes the two most urgent waiters, and the others follow at two every 5 µs.
pub struct Interrupt {
    claim: Claim,
    signals: Receiver<()>,
}

impl Interrupt {
    /// Claims entry `index` of the node's `interrupts`.
    pub fn claim(node: Node<'static>, index: usize) -> Result<Self, Error> {
        let Line { number, trigger } = node.interrupt(index)?;
        Self::claim_number(number, trigger)
    }

    /// Claims a line by its [number](Line::number).
    pub fn claim_number(number: u32, trigger: Trigger) -> Result<Self, Error> {
        let line = table::line(number).ok_or(Error::NoSuchLine(number))?;
        let (signal, signals) = chan::bounded(1);
        let claim = line.claim(trigger, signal)?;
        Ok(Self { claim, signals })
    }

    /// The line's [number](Line::number).
    pub fn number(&self) -> u32 {
        self.claim.line.number
    }

    /// Parks the goroutine until the line has fired.
    #[inline]
    pub fn wait(&self) {
        self.next().recv_as(WaitReason::Interrupt, None);
    }

    /// Waits for at most `timeout`, and returns whether the line has fired.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_by(clock::after(timeout))
    }

    /// Waits until `deadline` at the latest, and returns whether the line has fired.
    #[must_use]
    pub fn wait_deadline(&self, deadline: Instant) -> bool {
        self.wait_by(deadline.deadline())
    }

    fn wait_by(&self, deadline: u64) -> bool {
        let fired = self.next().recv_as(WaitReason::Interrupt, Some(deadline));
        fired.is_some()
    }

    /// The next interrupt, as a case of a select. Call it anew for each select.
    ///
    /// ```
    /// # #![no_std]
    /// # #![no_main]
    /// # use gobare::{chan, irq::Interrupt, platform, select};
    /// # #[gobare::main]
    /// # fn main() {
    /// # let alarm = Interrupt::claim(platform::find_device("arm,pl031").unwrap(), 0).unwrap();
    /// # let stop = chan::never::<()>();
    /// # alarm.raise();
    /// select! {
    ///     recv(alarm.next()) -> _ => gobare::println!("ring"),
    ///     recv(stop) -> _ => return,
    /// }
    /// # }
    /// ```
    #[inline]
    pub fn next(&self) -> Next<'_> {
        self.claim.ack();
        Next {
            signals: &self.signals,
            _wake_source: WakeSource::new(),
        }
    }

    /// Has `handler` run in the interrupt itself, each time that the line fires.
    ///
    /// It must be short, and must clear a level-triggered device's interrupt before it returns. It
    /// may allocate, print and wake goroutines, as with `try_send`. Blocking is a fatal error.
    pub fn attach(self, handler: impl FnMut() + Send + 'static) -> Handler {
        Handler::new(self.claim, Box::new(handler), Some(WakeSource::new()))
    }

    /// As [`attach`](Self::attach), but ignored by deadlock detection. It is for a driver whose
    /// callers hold a [`WakeSource`] while they wait for the device.
    pub fn attach_in_background(self, handler: impl FnMut() + Send + 'static) -> Handler {
        Handler::new(self.claim, Box::new(handler), None)
    }

    /// Sends the line to `core`, even a reserved one, for as long as this share lasts. A line that
    /// nobody has aimed goes to the first core that is not reserved. On a Pi 3 every line stays
    /// with core 0.
    pub fn aim_at(&self, core: usize) -> Result<(), Error> {
        self.claim.set_affinity(core)
    }

    /// Raises the line once at the controller, as its device would: a way to test a driver.
    #[inline]
    pub fn raise(&self) {
        self.claim.line.raise();
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Interrupt").field(&self.number()).finish()
    }
}

/// The receiver of one interrupt: see [`Interrupt::next`]. No deadlock is reported while it exists.
#[derive(Debug)]
#[must_use = "receive from it, or call `wait`"]
pub struct Next<'a> {
    signals: &'a Receiver<()>,
    _wake_source: WakeSource,
}

impl Deref for Next<'_> {
    type Target = Receiver<()>;

    #[inline(always)]
    fn deref(&self) -> &Receiver<()> {
        self.signals
    }
}
