//! Asks `go tool trace` what it sees.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use gobare_cli::process::{self, CommandExt, Supervised};
use gobare_cli::trace::pprof::Profile;
use prost::Message;
use serde_json::Value;

use crate::harness::root;

fn tool() -> Command {
    // Go compiles the tool on first use, and `-n` then says where it is.
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut xtask = process::cargo();
        xtask.current_dir(root()).args(["xtask", "install", "go"]);
        let mut go = Command::new(xtask.text().unwrap().trim_end());
        go.args(["tool", "-n", "trace"])
            .text()
            .unwrap()
            .trim()
            .into()
    });
    Command::new(&*PATH)
}

/// Every event, as Go's reader replays it. Of the tool's modes, only this one rejects every
/// invalid trace.
pub fn parsed(trace: &Path) -> String {
    tool().arg("-d=parsed").arg(trace).text().unwrap()
}

/// The same check, for a trace whose listing is too long to keep.
pub fn validate(trace: &Path) {
    tool()
        .arg("-d=parsed")
        .arg(trace)
        .stdout(Stdio::null())
        .run()
        .unwrap();
}

/// Each stack of a profile, as `function:line` from the innermost call out, with its first value.
pub fn stacks_of(profile: &[u8]) -> Vec<(Vec<String>, u64)> {
    let profile = Profile::decode(profile).unwrap();
    let call = |id: &u64| {
        let line = &profile
            .locations
            .iter()
            .find(|at| at.id == *id)
            .unwrap()
            .lines[0];
        let function = profile
            .functions
            .iter()
            .find(|function| function.id == line.function);
        format!(
            "{}:{}",
            profile.strings[function.unwrap().name as usize],
            line.line
        )
    };
    let samples = profile.samples.iter();
    samples
        .map(|sample| {
            (
                sample.locations.iter().map(call).collect(),
                sample.values[0],
            )
        })
        .collect()
}

/// How many delays in the `kind` profile have `call` (`function:line`) on their stack.
pub fn delays(trace: &Path, kind: &str, call: &str) -> u64 {
    let compressed = tool()
        .arg(format!("-pprof={kind}"))
        .arg(trace)
        .output()
        .unwrap()
        .stdout;
    let mut profile = Vec::new();
    flate2::read::GzDecoder::new(&*compressed)
        .read_to_end(&mut profile)
        .unwrap();
    let stacks = stacks_of(&profile).into_iter();
    stacks
        .filter(|(stack, _)| stack.iter().any(|at| at == call))
        .map(|(_, count)| count)
        .sum()
}

/// The tool's web server, on a port of its choice.
pub struct Viewer {
    address: String,
    _server: Supervised,
}

impl Viewer {
    pub fn open(trace: &Path) -> Self {
        let mut command = tool();
        // It would open the developer's browser.
        command
            .env("BROWSER", "true")
            .arg("-http=127.0.0.1:0")
            .arg(trace);
        let mut server = Supervised::spawn(command.stderr(Stdio::piped())).unwrap();
        let mut log = String::new();
        for line in BufReader::new(server.stderr.as_mut().unwrap()).lines() {
            log += &line.unwrap();
            if let Some((_, address)) = log.split_once("listening on http://") {
                assert!(!log.contains("error"), "{log}");
                return Self {
                    address: address.into(),
                    _server: server,
                };
            }
        }
        panic!("the viewer did not start: {log}");
    }

    pub fn page(&self, path: &str) -> String {
        let mut server = TcpStream::connect(&self.address).unwrap();
        write!(server, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let response = std::io::read_to_string(server).unwrap();
        assert!(response.starts_with("HTTP/1.0 200"), "{path}: {response}");
        response.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// What the timeline draws, in the `proc` or `thread` view.
    pub fn timeline(&self, view: &str) -> Vec<Value> {
        let mut json: Value =
            serde_json::from_str(&self.page(&format!("/jsontrace?view={view}"))).unwrap();
        serde_json::from_value(json["traceEvents"].take()).unwrap()
    }

    /// The count in the row of a page's table whose first cell holds `name`.
    pub fn count(&self, path: &str, name: &str) -> u64 {
        let page = self.page(path);
        let mut rows = page
            .split("<tr>")
            .map(|row| row.split("<td>").skip(1).map(text_of).collect::<Vec<_>>());
        let row = rows.find(|cells| cells.first().is_some_and(|first| first.contains(name)));
        row.unwrap_or_else(|| panic!("no row for {name} in {page}"))[1]
            .trim()
            .parse()
            .unwrap()
    }
}

fn text_of(html: &str) -> String {
    html.split('<')
        .map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text))
        .collect()
}
