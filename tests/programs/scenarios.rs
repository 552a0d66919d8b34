//! A guest for the end-to-end tests: a word among its boot arguments says what it does.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::hint::black_box;

use gobare::time::{Duration, sleep};
use gobare::{Builder, chan, platform, print, println, runtime};

#[gobare::main(max_stack = 256 << 10)]
fn main() -> Result<(), &'static str> {
    for word in runtime::boot_args().split_whitespace() {
        match word {
            "describe" => describe(),
            "exit" => gobare::exit(42),
            "error" => return Err("the sensor is unplugged"),
            "idle" => idle(),
            "keys" => show_keys(),
            "chatter" => chatter(),
            "panic" => panic_in_a_goroutine(),
            "exception" => read_unmapped_memory(),
            "overflow" => _ = recurse(0),
            "deadlock" => wait_for_nobody(),
            _ => {}
        }
    }
    Ok(())
}

fn describe() {
    let (cores, procs) = (runtime::num_cpu(), runtime::gomaxprocs());
    let mebibytes = runtime::mem_stats().total.next_power_of_two() >> 20;
    println!("{cores} cores, {procs} procs, up to {mebibytes} MiB"); // the println
}

fn idle() {
    println!("idle");
    sleep(Duration::from_secs(3600));
}

fn show_keys() {
    let console = platform::console();
    console.set_raw(true);
    print!("ready");
    let mut key = [0];
    while console.read_timeout(&mut key, Duration::from_secs(3600)) > 0 {
        print!("{:02x} ", key[0]);
    }
}

/// Every core prints lines that are formatted in many pieces.
fn chatter() {
    let start = |core| {
        let print = move || {
            for line in 0..250 {
                println!("core {core} line {line} {:?}", [core; 20]);
            }
        };
        Builder::new().core(core).go(print).unwrap()
    };
    let printers = Vec::from_iter((0..runtime::num_cpu()).map(start));
    printers.into_iter().for_each(|printer| printer.join());
}

fn panic_in_a_goroutine() {
    let worker = Builder::new().name("valve").go(|| open_valve(black_box(7)));
    worker.unwrap().join();
}

#[inline(never)]
fn open_valve(valve: u32) {
    check_valve(valve); // the inlined call
}

#[inline(always)]
fn check_valve(valve: u32) {
    assert!(valve < 4, "there is no valve {valve}"); // the panic
}

#[inline(never)]
fn read_unmapped_memory() {
    // SAFETY: page zero is never mapped, so the load faults and the program ends in a report.
    unsafe { core::arch::asm!("ldr xzr, [{}]", in(reg) 0x128_usize) }; // the fault
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    match black_box(true) {
        true => black_box(recurse(depth + 1)),
        false => depth,
    }
}

fn wait_for_nobody() {
    let (_sender, receiver) = chan::bounded::<()>(0);
    receiver.recv().unwrap();
}
