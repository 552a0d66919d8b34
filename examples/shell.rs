//! A serial shell that looks inside the runtime. Ctrl-\ prints every goroutine's backtrace.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::cmp::Reverse;

use gobare::time::{Duration, Instant, sleep};
use gobare::{Builder, platform, print, println, runtime};

const HELP: &str = "\
ps              list the goroutines
top             show who uses the cores, over a quarter of a second
mem             show where the memory is
gomaxprocs [N]  show or set how many goroutines may run at once
spin            start a goroutine that never yields
sum             count and hash the lines that follow, up to Ctrl-D
reboot          restart the machine
exit            switch it off";

#[gobare::main]
fn main() {
    println!("gobare shell: `help` lists the commands");
    loop {
        print!("> ");
        let Some(line) = platform::console().read_line() else {
            return println!();
        };
        if let Err(problem) = run(&line) {
            println!("error: {problem}");
        }
    }
}

fn run(line: &str) -> Result<(), String> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {}
        ["help"] => println!("{HELP}"),
        ["ps"] => ps(),
        ["top"] => top(),
        ["mem"] => mem(),
        ["gomaxprocs"] => println!("GOMAXPROCS is {}", runtime::gomaxprocs()),
        ["gomaxprocs", count] => set_gomaxprocs(count)?,
        ["spin"] => spin()?,
        ["sum"] => sum(),
        ["reboot"] => platform::reboot(),
        ["exit"] => platform::power_off(),
        _ => return Err(format!("{line:?} is not a command; try `help`")),
    }
    Ok(())
}

fn ps() {
    println!(
        "{:>6} {:<20} {:>9} {:>9}  NAME",
        "ID", "STATE", "STACK", "CPU"
    );
    for g in runtime::goroutines() {
        let (kib, ms) = (g.stack_size / 1024, g.cpu_time.as_millis());
        let name = g.name.unwrap_or_else(|| format!("{}", g.spawned_at));
        println!(
            "{:>6} {:<20} {kib:>5} KiB {ms:>6} ms  {name}",
            g.id, g.state
        );
    }
}

fn top() {
    let goroutines = runtime::goroutines().into_iter();
    let earlier: BTreeMap<_, _> = goroutines.map(|g| (g.id, g.cpu_time)).collect();
    let (start, cores) = (Instant::now(), runtime::sched_stats().cores);
    sleep(Duration::from_millis(250));
    let (cores_now, mut goroutines) = (runtime::sched_stats().cores, runtime::goroutines());
    let elapsed = start.elapsed();
    let percent = |time: Duration| (100.0 * time.div_duration_f32(elapsed)).min(100.0);

    for (core, (before, now)) in cores.iter().zip(cores_now).enumerate() {
        println!(
            "core {core}: {:3.0}% busy",
            percent(now.busy.saturating_sub(before.busy))
        );
    }
    for g in &mut goroutines {
        let before = earlier.get(&g.id).copied().unwrap_or_default();
        g.cpu_time = g.cpu_time.saturating_sub(before);
    }
    goroutines.sort_by_key(|g| Reverse(g.cpu_time));
    for g in goroutines.into_iter().take(10) {
        let name = g.name.unwrap_or_default();
        println!("goroutine {}: {:3.0}% {name}", g.id, percent(g.cpu_time));
    }
}

fn mem() {
    let stats = runtime::mem_stats();
    for (what, bytes) in [
        ("total", stats.total),
        ("free", stats.free),
        ("heap", stats.heap_in_use),
        ("stacks", stats.stack_in_use),
        ("packed", stats.stack_packed),
    ] {
        println!("{what:<7}{:>9} KiB", bytes / 1024);
    }
}

fn set_gomaxprocs(word: &str) -> Result<(), String> {
    let cores = runtime::num_cpu();
    let count = word
        .parse()
        .ok()
        .filter(|count| (1..=cores).contains(count));
    let count = count.ok_or_else(|| format!("{word:?} is not a number from 1 to {cores}"))?;
    println!(
        "GOMAXPROCS was {} and is now {count}",
        runtime::set_gomaxprocs(count)
    );
    Ok(())
}

fn spin() -> Result<(), String> {
    let spinner = Builder::new().name("spinner").go(|| {
        loop {
            core::hint::spin_loop();
        }
    });
    spinner.map(drop).map_err(|error| format!("{error}"))
}

/// The hash is 32-bit FNV-1a, of the lines with a `\n` after each.
fn sum() {
    let (mut count, mut hash) = (0, 0x811c_9dc5_u32);
    while let Some(line) = platform::console().read_line() {
        for byte in line.bytes().chain(*b"\n") {
            hash = (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            count += 1;
        }
    }
    println!("{count} bytes, hash {hash:08x}");
}
