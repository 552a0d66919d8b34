//! A guest for the end-to-end tests: a word among its boot arguments says what it does.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::fmt;
use core::hint::black_box;

use gobare::time::{Duration, sleep};
use gobare::{Builder, Priority, chan, platform, print, println, runtime};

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
            "hook-prints" => runtime::on_fatal(|| println!("motor {}", black_box("off"))),
            "hook-panics" => runtime::on_fatal(|| panic!("the hook failed")),
            "hook-exits" => runtime::on_fatal(|| gobare::exit(7)),
            "hook-overflows" => runtime::on_fatal(|| _ = recurse(0)),
            "overflow-in-print" => overflow_in_a_print(),
            "masked-prints" => runtime::without_interrupts(print_masked),
            "refused" => print_after_a_refusal(),
            "hogs" => hog_the_core(),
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

/// The deepest frames of a print are those under the console's lock.
fn overflow_in_a_print() {
    #[inline(never)]
    fn descend(depth: u32) -> u32 {
        println!(".");
        match black_box(true) {
            true => black_box(descend(depth + 1)),
            false => depth,
        }
    }
    let small = Builder::new().max_stack(8192);
    small.go(|| descend(0)).unwrap().join();
}

fn print_masked() {
    let noisy = fmt::from_fn(|f| {
        println!("inner {}", black_box(1));
        f.write_str("middle")
    });
    println!("outer {noisy} end");
    println!("{:x<12000}", black_box(""));
    println!("{:y<20000}", black_box(""));
}

fn print_after_a_refusal() {
    let mut blocks = Vec::with_capacity(20_000);
    for size in [1 << 20]
        .into_iter()
        .chain((1..=256).rev().map(|step| step * 16))
    {
        blocks.extend(core::iter::from_fn(|| {
            let mut block = Vec::<u8>::new();
            block.try_reserve_exact(size).ok().map(|()| block)
        }));
    }
    println!("{:x<5000}", black_box(""));
    runtime::dump_goroutines();
    black_box(blocks);
}

/// Two High goroutines wake each other for ever.
fn hog_the_core() {
    let ((ping, pinged), (pong, ponged)) = (chan::bounded(0), chan::bounded(0));
    let high = || Builder::new().name("hog").priority(Priority::High);
    let serve = move || {
        println!("hogging");
        while ping.send(()).is_ok() && ponged.recv().is_ok() {}
    };
    high()
        .go(move || pinged.iter().try_for_each(|()| pong.send(())))
        .unwrap();
    high().go(serve).unwrap().join();
}
