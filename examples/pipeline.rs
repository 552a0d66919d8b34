//! A pool of workers between a producer and a consumer, with a time-out and cancellation.
#![no_std]
#![no_main]

use gobare::{
    chan::{self, Receiver, Sender},
    context::Context,
    println, scope, select,
    time::{Duration, sleep},
};

const WORKERS: usize = 4;
const WANTED: usize = 20;

/// Offers sensor numbers until it is cancelled.
fn produce(context: &Context, jobs: Sender<u32>) {
    for sensor in 1.. {
        select! {
            send(jobs, sensor) -> _ => {}
            recv(context.done()) -> _ => return,
        }
    }
}

/// Asks a pretend sensor for a reading. Every seventh sensor is dead and never answers.
fn ask(sensor: u32) -> Receiver<u32> {
    if sensor.is_multiple_of(7) {
        return chan::never();
    }
    sleep(Duration::from_millis(10));
    let (answer, answered) = chan::bounded(1);
    answer.send(sensor * sensor).unwrap();
    answered
}

/// Works until the producer has dropped its end of `jobs`.
fn work(jobs: Receiver<u32>, readings: Sender<(u32, Option<u32>)>) {
    for sensor in jobs {
        let reading = select! {
            recv(ask(sensor)) -> reading => reading.ok(),
            default(Duration::from_millis(50)) => None,
        };
        readings.send((sensor, reading)).unwrap();
    }
}

#[gobare::main]
fn main() {
    let (context, cancel) = Context::background().with_cancel();
    let (submit, jobs) = chan::bounded(0);
    let (report, readings) = chan::bounded(WORKERS);

    scope(|scope| {
        scope.go(|| produce(&context, submit));
        for _ in 0..WORKERS {
            let (jobs, report) = (jobs.clone(), report.clone());
            scope.go(|| work(jobs, report));
        }
        // The loop below ends when the last sender is gone, so main must not keep one.
        drop(report);

        for (count, (sensor, reading)) in (1..).zip(readings) {
            match reading {
                Some(value) => println!("sensor {sensor} reads {value}"),
                None => println!("sensor {sensor} timed out"),
            }
            if count == WANTED {
                println!("enough: cancelling");
                cancel.cancel();
            }
        }
    });
    println!("every stage has stopped");
}
