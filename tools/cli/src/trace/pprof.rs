//! A trace's CPU samples as a profile for `go tool pprof`, in the messages of its profile.proto.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use prost::Message;

use super::go::Trace;

/// A whole profile. Names are indices into `strings`.
#[derive(Message)]
pub struct Profile {
    /// What each of a sample's values measures.
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    /// One for each distinct stack.
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    /// The lines of source that stacks refer to.
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    /// The functions that those refer to.
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    /// Starts with the empty string.
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
    /// How long the profile took.
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
}

/// A quantity and its unit.
#[derive(Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

/// What was measured at one stack.
#[derive(Message)]
pub struct Sample {
    /// Ids of locations, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub locations: Vec<u64>,
    /// One for each sample type.
    #[prost(uint64, repeated, tag = "2")]
    pub values: Vec<u64>,
}

/// A place in the program.
#[derive(Message)]
pub struct Location {
    /// Not 0.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Its source.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

/// A line of source.
#[derive(Message)]
pub struct Line {
    /// The id of its function.
    #[prost(uint64, tag = "1")]
    pub function: u64,
    /// Its number.
    #[prost(uint64, tag = "2")]
    pub line: u64,
}

/// A function of the program.
#[derive(Message)]
pub struct Function {
    /// Not 0.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Its name.
    #[prost(uint64, tag = "2")]
    pub name: u64,
    /// Its source file.
    #[prost(uint64, tag = "4")]
    pub file: u64,
}

/// The profile of a trace's CPU samples.
pub(super) fn cpu_profile(trace: &Trace<'_>) -> Profile {
    let mut counts = BTreeMap::<u64, u64>::new();
    trace
        .samples
        .iter()
        .for_each(|&(.., stack)| *counts.entry(stack).or_default() += 1);

    let mut profile = Profile {
        duration_nanos: trace.end(),
        ..Profile::default()
    };
    let (mut strings, mut functions, mut locations) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    let mut string = |text| {
        intern(&mut strings, text, |_| {
            profile.strings.push(String::from(text))
        }) - 1
    };
    string("");
    profile.sample_types.push(ValueType {
        name: string("samples"),
        unit: string("count"),
    });
    for (stack, count) in counts {
        let stack = trace.stack(stack).map(|call| {
            let (name, file) = (string(call.function), string(call.file));
            let function = intern(&mut functions, (name, file), |id| {
                profile.functions.push(Function { id, name, file })
            });
            let lines = vec![Line {
                function,
                line: call.line,
            }];
            intern(&mut locations, call, |id| {
                profile.locations.push(Location { id, lines })
            })
        });
        profile.samples.push(Sample {
            locations: stack.collect(),
            values: vec![count],
        });
    }
    profile
}

/// The id of `key`, counted from 1.
fn intern<K: Hash + Eq>(ids: &mut HashMap<K, u64>, key: K, define: impl FnOnce(u64)) -> u64 {
    let unused = ids.len() as u64 + 1;
    *ids.entry(key).or_insert_with(|| {
        define(unused);
        unused
    })
}
