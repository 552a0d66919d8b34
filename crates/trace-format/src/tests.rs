use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const ORIGIN: u64 = 1 << 40;

fn encode(records: &[(Stream, Record)]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut send = |line: &str| lines.push(line.to_owned());
    let mut encoder = Encoder::new(ORIGIN, 54_000_000);
    for (stream, record) in records {
        encoder.push(*stream, record, &mut send);
    }
    encoder.finish(Ending::Finished, &mut send);
    lines
}

fn parse(line: &str) -> Result<Frame, FrameError> {
    Frame::parse(line.strip_prefix(MARKER).unwrap().trim_end().as_bytes())
}

/// The records of these lines, less any texts and stacks that the lines do not define.
fn decode(lines: &[String]) -> Vec<(Stream, Record)> {
    let (mut texts, mut stacks, mut records) = (HashMap::new(), HashMap::new(), Vec::new());
    for frame in lines.iter().map(|line| parse(line).unwrap()) {
        for entry in frame.entries() {
            match entry {
                Entry::Text(id, text) => {
                    drop(texts.insert(id, String::from_utf8(text.into()).unwrap()))
                }
                Entry::Stack(id, stack) => drop(stacks.insert(id, stack)),
                Entry::Event(wire) => {
                    let mut record = Record::new(wire.event, ORIGIN + wire.time);
                    wire.texts
                        .iter()
                        .filter_map(|id| texts.get(id))
                        .for_each(|text| record.push_text(text));
                    record
                        .stack
                        .extend(stacks.get(&wire.stack).into_iter().flatten().copied());
                    records.push((frame.header.stream, record));
                }
            }
        }
    }
    records
}

fn any_records() -> impl Strategy<Value = Vec<(Stream, Record)>> {
    let event = (1..=27u8, any::<u64>())
        .prop_map(|(kind, arg)| Event::read(kind, || Some(arg >> (arg % 64))).unwrap());
    let texts = vec(prop_oneof!["[ab]?", "\\PC{0,30}"], 0..=3);
    let stack = prop_oneof![vec(0..2u64, 0..3), vec(any::<u64>(), 0..=64)];
    vec((0..2u8, event, 0..1u64 << 33, texts, stack), 0..60).prop_map(|parts| {
        let mut time = ORIGIN;
        let build = |(core, event, step, texts, stack): (_, _, u64, Vec<String>, Vec<u64>)| {
            time += step;
            let mut record = Record::new(event, time);
            texts.iter().for_each(|text| record.push_text(text));
            record.stack.extend(stack);
            (Stream { core, lane: 0 }, record)
        };
        parts.into_iter().map(build).collect()
    })
}

fn block(time: u64) -> (Stream, Record) {
    let mut record = Record::new(Event::Block { g: 1 }, ORIGIN + time);
    record.push_text("chan send");
    record
        .stack
        .extend([0xffff_0000_0000_1000, 0xffff_0000_0000_0200]);
    (Stream::default(), record)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(7),
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_survive_the_wire(records in any_records()) {
        prop_assert_eq!(decode(&encode(&records)), records);
    }
}

#[test]
fn the_largest_record_fits_behind_any_other() {
    let event = Event::Create {
        g: u64::MAX,
        parent: u64::MAX,
        line: u64::MAX,
    };
    let mut largest = Record::new(event, u64::MAX);
    ["a", "b", "c"]
        .iter()
        .for_each(|letter| largest.push_text(&letter.repeat(MAX_TEXT_BYTES)));
    largest.stack.extend((0..64).map(|level| (level + 1) << 63));
    for before in 0..100 {
        let mut records: Vec<_> = (0..before).map(block).collect();
        records.push((Stream::default(), largest.clone()));
        let lines = encode(&records);
        assert!(lines.iter().all(|line| line.len() <= MAX_LINE_BYTES));
        assert_eq!(decode(&lines), records);
    }
}

#[test]
fn any_changed_or_missing_character_is_noticed() {
    let line = encode(&[block(1), block(2)]).remove(0);
    for index in MARKER.len()..line.len() - 1 {
        let other = if &line[index..=index] == "7" {
            "8"
        } else {
            "7"
        };
        for replacement in [other, ""] {
            let mut damaged = line.clone();
            damaged.replace_range(index..=index, replacement);
            assert!(parse(&damaged).is_err(), "{damaged}");
        }
    }
}

#[test]
fn definitions_return_after_their_frame_is_lost() {
    let records: Vec<_> = (0..30_000).map(block).collect();
    let received = decode(&encode(&records)[1..]);
    assert!(received[0].1.stack.is_empty());
    assert_eq!(received.last(), records.last());
}

/// If this fails, the format has changed: raise `VERSION`.
#[test]
fn version_one_is_stable() {
    let lines = [
        "~gobare-trace:1:gICAgIAggPPfGQAAAAAAIAEJY2hhbiBzZW5kgAIC/7//////f/83pAEBAQKkAQEBAn9TDCk\n",
        "~gobare-trace:1:gICAgIAggPPfGQECAAABsoK7bA\n",
    ];
    assert_eq!(encode(&[block(1), block(2)]), lines);
}
