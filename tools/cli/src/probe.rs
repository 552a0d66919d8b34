//! `gobare probe`: what the kernel would make of a device tree, by the kernel's own code.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use gobare_devicetree::{
    Conduit, ConsoleDescription, ControllerDescription, Description, EnableMethod, MAX_CORES,
    MAX_TREE_SIZE, Node, PowerDescription, UartModel,
};

/// The arguments of `gobare probe`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A device tree blob; on a board that runs Linux, /sys/firmware/fdt
    #[arg(value_name = "FILE.dtb")]
    dtb: PathBuf,
}

/// Prints the report. It is an error if the kernel could not boot.
pub fn execute(args: Args) -> Result<ExitCode> {
    let shown = args.dtb.display();
    let mut blob = Vec::new();
    File::open(&args.dtb)
        .and_then(|file| file.take(MAX_TREE_SIZE as u64).read_to_end(&mut blob))
        .with_context(|| format!("cannot read {shown}"))?;
    report(&blob, &mut io::stdout()).with_context(|| shown.to_string())?;
    Ok(ExitCode::SUCCESS)
}

/// Writes as much as can be said of the machine, and then fails if the kernel could not boot.
pub fn report(blob: &[u8], out: &mut impl Write) -> Result<()> {
    let machine = Description::read(blob).map_err(|error| anyhow!("{error}"))?;
    if let Some(model) = machine.tree.root().string("model") {
        writeln!(out, "model: {}", model.escape_debug())?;
    }
    writeln!(out, "cores: {}", cores(&machine))?;
    match machine.memory.as_slice() {
        [] => writeln!(
            out,
            "memory: none listed, so boot firmware has to fill it in"
        )?,
        ranges => writeln!(out, "memory: {}", list(ranges.iter().map(extent)))?,
    }
    for reservation in &machine.reserved {
        let kind = if reservation.no_map {
            ", not mapped"
        } else {
            ""
        };
        writeln!(out, "reserved: {}{kind}", extent(&reservation.range))?;
    }
    let (kind, address) = match machine.controller {
        ControllerDescription::GicV2 { distributor, .. } => ("GICv2", distributor),
        ControllerDescription::GicV3 { distributor, .. } => ("GICv3", distributor),
        ControllerDescription::Bcm2836 { local, .. } => ("BCM2836", local),
    };
    writeln!(
        out,
        "interrupts: {kind} at {address:#x} ({})",
        models(machine.controller_node)
    )?;
    writeln!(out, "timer: interrupt {}", machine.timer_interrupt.number)?;
    writeln!(out, "power: {}", power(machine.power))?;

    let console = ConsoleDescription::find(machine.tree, UartModel::from_compatible)
        .map_err(|error| anyhow!("{error}"))?;
    let (kind, address) = (console.driver.name(), console.address);
    let input = console
        .interrupt
        .map_or("polled".into(), |line| format!("interrupt {}", line.number));
    writeln!(
        out,
        "console: {kind} at {address:#x} ({}), {input}",
        models(console.node)
    )?;
    Ok(())
}

fn cores(machine: &Description<'_>) -> String {
    let method = |method| match method {
        EnableMethod::Psci => "psci",
        EnableMethod::SpinTable(_) => "spin-table",
        EnableMethod::Unsupported => "no supported enable-method",
    };
    let groups = machine
        .cores
        .chunk_by(|one, next| method(one.enable_method) == method(next.enable_method));
    let groups = groups.map(|group| {
        let mpidrs = list(group.iter().map(|core| format!("{:#x}", core.mpidr)));
        format!("by {} (MPIDR {mpidrs})", method(group[0].enable_method))
    });
    let mut line = format!("{} {}", machine.cores.len(), list(groups));
    if machine.cores_left_out > 0 {
        line += &format!(
            "; {} more are past the limit of {MAX_CORES}",
            machine.cores_left_out
        );
    }
    line
}

fn power(power: PowerDescription) -> String {
    match (power.psci, power.watchdog) {
        (Some(Conduit::Hvc), _) => "PSCI by HVC".into(),
        (Some(Conduit::Smc), _) => "PSCI by SMC".into(),
        (None, Some(address)) => format!("watchdog at {address:#x}"),
        (None, None) => "no way to switch off or reboot".into(),
    }
}

fn extent(range: &Range<u64>) -> String {
    let size = range.end - range.start;
    let mut units = [(20, "MiB"), (10, "KiB")].into_iter();
    let (shift, unit) = units
        .find(|&(shift, _)| size.trailing_zeros() >= shift)
        .unwrap_or((0, "bytes"));
    format!("{} {unit} at {:#x}", size >> shift, range.start)
}

fn models(node: Node<'_>) -> String {
    let models: Vec<_> = node
        .compatible()
        .map(|model| model.escape_debug().to_string())
        .collect();
    models.join(" ")
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
