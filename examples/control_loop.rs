//! A 1 kHz control loop on a core of its own, while the others are kept busy. It reports its jitter.
//!
//! Under QEMU the jitter is the host's.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, vec, vec::Vec};
use core::{error::Error, hint::black_box};

use gobare::time::{Duration, Instant, sleep, sleep_until};
use gobare::{Builder, go, println, runtime};

const PERIOD: Duration = Duration::from_millis(1);
const STEPS: u32 = 1000;
const TARGET_SPEED: f32 = 100.0;

/// A pretend motor, which nears the speed of its drive with a time constant of 50 ms.
#[derive(Default)]
struct Motor {
    speed: f32,
}

impl Motor {
    fn drive(&mut self, input: f32) {
        self.speed += (input - self.speed) * PERIOD.as_secs_f32() / 0.05;
    }
}

/// A PI controller. Returns the motor, and how late each step began.
fn control() -> (Motor, Vec<Duration>) {
    let (mut motor, mut integral) = (Motor::default(), 0.0);
    let mut lateness = Vec::with_capacity(STEPS as usize);
    let start = Instant::now();
    for step in 1..=STEPS {
        // Deadlines count from the start, so that lateness does not add up.
        let due = start + PERIOD * step;
        sleep_until(due);
        lateness.push(due.elapsed());

        let error = TARGET_SPEED - motor.speed;
        integral += error * PERIOD.as_secs_f32();
        motor.drive(2.0 * error + 40.0 * integral);
    }
    (motor, lateness)
}

fn make_noise() {
    loop {
        for size in 0..100 {
            go(move || black_box(vec![0u8; size * 100]));
        }
        sleep(PERIOD);
    }
}

#[gobare::main]
fn main() -> Result<(), Box<dyn Error>> {
    let core = runtime::num_cpu() - 1;
    if core == 0 {
        return Err("this needs at least two cores".into());
    }
    runtime::reserve_core(core);
    go(make_noise);

    let control = Builder::new().name("control").core(core).go(control)?;
    let (motor, mut lateness) = control.join();
    lateness.sort_unstable();
    let percentile = |rank: usize| lateness[(lateness.len() - 1) * rank / 100];
    println!(
        "{STEPS} steps on core {core} brought the speed to {:.1}",
        motor.speed
    );
    let [median, most, worst] = [50, 99, 100].map(percentile);
    println!("jitter: median {median:?}, 99th percentile {most:?}, worst {worst:?}");
    Ok(())
}
