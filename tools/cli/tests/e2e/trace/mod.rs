//! Execution traces, checked by the real `go tool trace`.

pub mod go;
mod guests;
mod synthetic;

use std::path::Path;

use gobare_cli::trace::perfetto::proto::{self, TrackEvent};
use prost::Message;

use crate::harness::{finish, gobare};

/// The events that `gobare trace --perfetto` writes for `trace`, each with its track's name.
fn perfetto_events(trace: &Path) -> Vec<(String, TrackEvent)> {
    let out = trace.with_extension("pftrace");
    finish(gobare().arg("trace").arg(trace).arg("--perfetto").arg(&out)).exits(0);
    let packets = proto::Trace::decode(&*std::fs::read(out).unwrap())
        .unwrap()
        .packet;
    let (mut tracks, mut events) = (std::collections::HashMap::new(), Vec::new());
    for packet in packets {
        tracks.extend(
            packet
                .track_descriptor
                .map(|track| (track.uuid, track.name)),
        );
        events.extend(
            packet
                .track_event
                .map(|event| (tracks[&event.track_uuid].clone(), event)),
        );
    }
    let count = |kind| {
        events
            .iter()
            .filter(|(_, event)| event.r#type == kind)
            .count()
    };
    assert_eq!(count(proto::SLICE_BEGIN), count(proto::SLICE_END));
    events
}

/// The stacks that `gobare trace --pprof` writes for `trace`, each with its count of samples.
fn pprof_stacks(trace: &Path) -> Vec<(Vec<String>, u64)> {
    let out = trace.with_extension("pprof");
    finish(gobare().arg("trace").arg(trace).arg("--pprof").arg(&out)).exits(0);
    go::stacks_of(&std::fs::read(out).unwrap())
}
