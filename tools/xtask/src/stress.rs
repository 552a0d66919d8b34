//! `cargo xtask stress`: the chaos guest, on one machine after another, each time with a new seed;
//! or the whole guest suite, over and over on an overloaded host.

use std::num::{NonZeroU32, NonZeroU64};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use gobare_cli::process::CommandExt;

use crate::cargo;
use crate::test::GUEST_SUITE;

#[derive(clap::Args)]
pub struct Args {
    /// How long the guests run in all
    #[arg(long, default_value = "300")]
    seconds: NonZeroU64,
    /// How long each guest runs, in seconds
    #[arg(long, default_value = "10", value_name = "SECONDS")]
    each: NonZeroU64,
    /// The first guest's seed, which also chooses its machine [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
    /// Run the guest suite instead, this many times, with more guests than the host has cores
    #[arg(long, value_name = "PASSES", conflicts_with_all = ["seconds", "each", "seed"])]
    suite: Option<NonZeroU32>,
}

const MACHINES: [&str; 7] = [
    "--board qemu-virt --cores 2 --memory 64M",
    "--board qemu-virt --cores 4 --memory 64M --entry el2 --cpu cortex-a76",
    "--board qemu-virt --cores 8 --memory 64M",
    "--board qemu-virt-gicv2 --cores 2 --memory 64M --cpu cortex-a53",
    "--board qemu-virt-gicv2 --cores 8 --memory 64M --entry el2",
    "--board rpi3",
    "--board zcu102",
];

/// Constant preemption hides a lost wake-up, so a third of the guests go without it.
const SWITCHES: [&str; 3] = [
    "gobare.slice_us=50 gobare.pack=always gobare.poison=1",
    "gobare.slice_us=50 gobare.pack=always gobare.poison=1",
    "gobare.poison=1",
];

/// How far past its time a guest must be to count as hung.
const GRACE: Duration = Duration::from_secs(60);

pub fn execute(args: Args) -> Result<()> {
    match args.suite {
        Some(passes) => repeat_suite(passes),
        None => run_chaos(args),
    }
}

fn repeat_suite(passes: NonZeroU32) -> Result<()> {
    let guests = (thread::available_parallelism()?.get() * 3).div_ceil(2);
    cargo(&format!(
        "{GUEST_SUITE} --quiet --passes {passes} --test-threads {guests}"
    ))
    .run()
}

fn run_chaos(args: Args) -> Result<()> {
    let first = match args.seed {
        Some(seed) => seed,
        None => SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
    };
    let each = Duration::from_secs(args.each.min(args.seconds).get());
    let guests = args.seconds.get().div_ceil(each.as_secs());
    cargo(GUEST_SUITE).arg("--list").text()?;

    let mut failed = 0;
    for seed in (0..guests).map(|guest| first.wrapping_add(guest)) {
        let machine = MACHINES[(seed % MACHINES.len() as u64) as usize];
        let switches = SWITCHES[(seed % SWITCHES.len() as u64) as usize];
        let boot_args = format!("chaos.seed={seed} chaos.ms={} {switches}", each.as_millis());
        let timeout = each.saturating_add(GRACE).as_secs();
        let soak = format!("chaos::soak --ignored --nocapture --timeout {timeout}");
        let mut guest = cargo(&format!("{GUEST_SUITE} {soak} {machine} --boot-args"));
        let summary = guest.arg(boot_args).text().and_then(|console| {
            let summary = console
                .lines()
                .find_map(|line| line.strip_prefix("chaos: "));
            summary.map(String::from).context("the guest did not run")
        });
        match summary {
            Ok(summary) => println!("seed {seed}: {summary} ({machine} {switches})"),
            Err(error) => {
                failed += 1;
                println!("seed {seed} FAILED: {error:#}");
            }
        }
    }
    ensure!(failed == 0, "{failed} of {guests} guests failed");
    println!("{guests} guests passed, {each:?} each");
    Ok(())
}
