//! examples/http.rs beside Go servers on Linux, in wall time, through QEMU's user network.

mod load;

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use gobare_cli::process::{CommandExt, Supervised};
use load::Outcome;

use super::linux::Linux;
use super::machine::{self, Clock};
use super::table::{self, Table};
use super::wall::{ROUNDS, Samples, median, paired};
use crate::cargo;

const EXAMPLE: &str = "--quiet --release --features net --example http";
const CONNECTIONS: [usize; 3] = [10, 100, 1000];
/// In the order that they load.
const MODULES: [&str; 4] = ["virtio_mmio", "failover", "net_failover", "virtio_net"];

/// Each server's heading, and the boot argument that chooses it if it is Go's.
const SERVERS: [(&str, Option<&str>); 3] = [
    ("gobare", None),
    ("Go, same work", Some("server=lean")),
    ("Go, net/http", Some("server=standard")),
];

pub fn compare(cores: usize) -> Result<()> {
    eprintln!("building the servers");
    cargo(&format!("build {EXAMPLE}")).run()?;
    let linux = Linux::with_go("go/http")?;
    linux.add_modules(&MODULES)?;

    let title = format!(
        "HTTP on {cores} guest core(s), as the median of {ROUNDS} paired runs.\n\
        In brackets, how many times better gobare is."
    );
    let mut columns = vec![("Connections".into(), 0)];
    columns.extend(SERVERS.map(|(name, _)| (name.into(), 16)));
    let table = Table::start(&title, columns);
    for connections in CONNECTIONS {
        let mut outcomes = [[Outcome::default(); ROUNDS]; SERVERS.len()];
        for round in 0..ROUNDS {
            for ((name, go), outcomes) in SERVERS.iter().zip(&mut outcomes) {
                let outcome = measure(go.map(|choice| (&linux, choice)), cores, connections);
                outcomes[round] = outcome.with_context(|| format!("{name} failed"))?;
            }
        }
        let print = |row, decimals, figure: fn(Outcome) -> f64, advantage: fn(f64, f64) -> f64| {
            let samples: [Samples; _] = outcomes.map(|outcomes| outcomes.map(figure));
            let cells = samples.iter().enumerate().map(|(index, &theirs)| {
                let advantage = (index > 0).then(|| paired(samples[0], theirs, advantage));
                table::cell(format!("{:.decimals$}", median(theirs)), advantage)
            });
            table.print(row, [connections.to_string()].into_iter().chain(cells));
        };
        print(
            "requests/s",
            0,
            |outcome| outcome.per_second,
            |ours, theirs| ours / theirs,
        );
        print(
            "p99, ms",
            1,
            |outcome| outcome.p99_millis,
            |ours, theirs| theirs / ours,
        );
    }
    Ok(())
}

/// Boots a server, and loads it.
fn measure(go: Option<(&Linux, &str)>, cores: usize, connections: usize) -> Result<Outcome> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let mut command = server(go, Clock::wall(cores), address)?;
    let mut guest = Supervised::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let console = BufReader::new(guest.stdout.take().expect("it is piped"));
    let (print, printed) = mpsc::channel();
    thread::spawn(move || {
        console
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| print.send(line))
    });
    let mut shown = String::new();
    while !shown.contains("listening on") {
        let line = printed.recv_timeout(machine::TIME_LIMIT);
        shown += &(line.with_context(|| format!("it did not listen\n{shown}"))? + "\n");
    }
    load::run(address, connections)
}

fn server(go: Option<(&Linux, &str)>, clock: Clock, address: SocketAddr) -> Result<Command> {
    let Some((linux, choice)) = go else {
        let mut run = cargo(&format!(
            "run {EXAMPLE} -- --isolate --forward {}:80",
            address.port()
        ));
        machine::configure_runner(&mut run, clock);
        return Ok(run);
    };
    let mut qemu = linux.qemu(clock, choice)?;
    qemu.args([
        "-netdev",
        &format!("user,id=net,restrict=on,hostfwd=tcp:{address}-:80"),
    ]);
    qemu.args(["-device", "virtio-net-device,netdev=net"]);
    Ok(qemu)
}
