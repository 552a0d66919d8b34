//! A million goroutines block on one channel, in a machine with 1 GiB of RAM.
//!
//! At a page and a page table each their stacks would need 8 GiB, so the runtime packs them as
//! memory runs low. The boot argument `goroutines=N` chooses another number.
#![no_std]
#![no_main]

use core::hint::black_box;
use core::num::ParseIntError;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::runtime::{boot_args, mem_stats, without_interrupts};
use gobare::sync::WaitGroup;
use gobare::time::{Duration, Instant, sleep};
use gobare::{chan, go, println};

static STARTED: WaitGroup = WaitGroup::new();
static FINISHED: WaitGroup = WaitGroup::new();
static INTACT: AtomicUsize = AtomicUsize::new(0);

#[gobare::main]
fn main() -> Result<(), ParseIntError> {
    let count = boot_args()
        .split_whitespace()
        .find_map(|word| word.strip_prefix("goroutines="))
        .map_or(Ok(1_000_000), str::parse)?;
    let before = mem_stats();
    let (release, gate) = chan::bounded::<()>(0);

    let start = Instant::now();
    STARTED.add(count);
    FINISHED.add(count);
    for id in 0..count {
        let gate = gate.clone();
        go(move || wait_at(&gate, id));
    }
    STARTED.wait();
    report("started and blocked", count, start);

    // Long enough for the stacks that still fit unpacked to be packed too.
    sleep(Duration::from_secs(2));
    let held = before.free - mem_stats().free;
    println!(
        "they hold {} MiB, {} bytes each",
        held >> 20,
        held / count.max(1)
    );

    // Unmasked, this would be preempted by the goroutines that it wakes, and timed with them.
    let woken = without_interrupts(|| {
        let start = Instant::now();
        drop(release);
        report("woke", count, start);
        Instant::now()
    });
    FINISHED.wait();
    report("ran and ended", count, woken);
    println!("{} found their locals intact", INTACT.load(Relaxed));
    assert_eq!(INTACT.load(Relaxed), count);

    sleep(Duration::from_secs(1));
    let kept = before.free.saturating_sub(mem_stats().free);
    println!(
        "{} KiB more in use than at the start, of {} MiB",
        kept >> 10,
        before.total >> 20
    );
    assert!(kept <= before.total / 50);
    Ok(())
}

fn wait_at(gate: &chan::Receiver<()>, id: usize) {
    let locals = [id, !id, id * 3, id ^ 0x5555];
    // With its address taken, the array has to stay on the stack.
    let on_stack = black_box(&locals);
    STARTED.done();
    gate.recv().expect_err("the gate is only ever closed");
    if *on_stack == [id, !id, id * 3, id ^ 0x5555] {
        INTACT.fetch_add(1, Relaxed);
    }
    FINISHED.done();
}

fn report(what: &str, count: usize, start: Instant) {
    let elapsed = start.elapsed();
    let each = elapsed.as_nanos() / count.max(1) as u128;
    println!("{what} {count} goroutines in {elapsed:.2?}, {each} ns each");
}
