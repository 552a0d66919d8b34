//! A driver for the alarm of QEMU's PL031 real-time clock: a goroutine that selects between its
//! clients and its interrupt.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, vec::Vec};
use core::error::Error;

use gobare::chan::{self, Receiver, Sender};
use gobare::irq::Interrupt;
use gobare::platform::{self, Registers};
use gobare::{Builder, Priority, println, scope, select};

const SECONDS: usize = 0x00;
const MATCH: usize = 0x04;
const INTERRUPT_ENABLE: usize = 0x10;
const INTERRUPT_CLEAR: usize = 0x1c;

/// Asks to be told the time once it is `due`, in seconds since 1970.
struct Request {
    due: u32,
    reply: Sender<u32>,
}

/// The driver stops when this is dropped.
struct Clock {
    registers: Registers<0x20>,
    requests: Sender<Request>,
}

impl Clock {
    fn open() -> Result<Self, Box<dyn Error>> {
        let node = platform::find_device("arm,pl031")?;
        // SAFETY: a real-time clock cannot touch memory.
        let registers = unsafe { platform::map_device(node, 0) }?;
        let alarm = Interrupt::claim(node, 0)?;
        let (requests, inbox) = chan::bounded(0);
        let driver = Builder::new().name("pl031").priority(Priority::High);
        driver.go(move || serve(registers, &alarm, &inbox))?;
        Ok(Self {
            registers,
            requests,
        })
    }

    fn now(&self) -> u32 {
        self.registers.read(SECONDS)
    }

    /// Parks until the clock shows `due`, and returns what it shows.
    fn wait_until(&self, due: u32) -> u32 {
        let (reply, replies) = chan::bounded(1);
        self.requests
            .send(Request { due, reply })
            .expect("the driver is running");
        replies.recv().expect("the driver answers every request")
    }
}

fn serve(registers: Registers<0x20>, alarm: &Interrupt, inbox: &Receiver<Request>) {
    let mut waiting: Vec<Request> = Vec::new();
    registers.write(INTERRUPT_ENABLE, 1);
    loop {
        select! {
            recv(alarm.next()) -> _ => registers.write(INTERRUPT_CLEAR, 1),
            recv(inbox) -> request => match request {
                Ok(request) => waiting.push(request),
                Err(_) => return registers.write(INTERRUPT_ENABLE, 0),
            },
        }
        // The time is read after the alarm is set, in case its second has just gone by.
        while let Some(first) = waiting.iter().map(|request| request.due).min() {
            registers.write(MATCH, first);
            let now = registers.read(SECONDS);
            if first > now {
                break;
            }
            for request in waiting.extract_if(.., |request| request.due <= now) {
                let _ = request.reply.send(now);
            }
        }
    }
}

#[gobare::main]
fn main() -> Result<(), Box<dyn Error>> {
    let clock = &Clock::open()?;
    let start = clock.now();
    println!("it is {start} seconds since 1970");
    scope(|scope| {
        for seconds in [2, 1, 0] {
            scope.go(move || {
                let waited = clock.wait_until(start + seconds) - start;
                println!("the alarm for {seconds} s rang after {waited} s");
            });
        }
    });
    Ok(())
}
