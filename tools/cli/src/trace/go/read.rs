//! Reads back the files that gobare saves.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use gobare_trace_format::varint::{take, take_bytes};

use super::*;

/// A saved trace.
#[derive(Default)]
pub struct Trace<'a> {
    /// Every event with its time in nanoseconds and its core, in order.
    pub events: Vec<(u64, u8, GoEvent)>,
    /// The stack of each CPU sample, with its time and its core, in order.
    pub samples: Vec<(u64, u8, u64)>,
    strings: HashMap<u64, &'a str>,
    stacks: HashMap<u64, Vec<[u64; 4]>>,
}

/// One call on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u64,
}

impl<'a> Trace<'a> {
    /// Reads a whole file.
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        const FOREIGN: &str = "it is a Go trace, but not one that gobare saved";
        let Some(mut rest) = file.strip_prefix(HEADER) else {
            ensure!(!file.starts_with(b"go 1."), FOREIGN);
            bail!(
                "it is not a saved trace (to get one out of a console log, use `gobare monitor`)"
            );
        };
        let damaged = |rest: &[u8]| {
            format!(
                "it is damaged or cut short at byte {}",
                file.len() - rest.len()
            )
        };
        let mut trace = Self::default();
        let mut batches = BTreeMap::<u8, Vec<_>>::new();
        while !rest.is_empty() {
            let start = rest;
            let (m, time, payload) = take_batch(&mut rest).with_context(|| damaged(start))?;
            match core_of(m) {
                Some(core) => batches
                    .entry(core)
                    .or_default()
                    .push((start, time, payload)),
                None => trace.read_table(payload).with_context(|| damaged(start))?,
            }
        }

        let version = trace.string(1).strip_prefix(SIGNATURE);
        let version = version.with_context(|| format!("either it is cut short, or {FOREIGN}"))?;
        ensure!(
            version == VERSION.to_string(),
            "it has format version {}, and this tool reads version {VERSION}",
            version.escape_debug()
        );
        for (core, batches) in batches {
            for (start, time, payload) in batches {
                trace
                    .read_events(core, time, payload)
                    .with_context(|| damaged(start))?;
            }
        }
        // Each core's events are already sorted, so this only merges them.
        trace.events.sort_by_key(|&(time, ..)| time);
        Ok(trace)
    }

    fn read_table(&mut self, mut payload: &'a [u8]) -> Option<()> {
        let table = *payload.split_off_first()?;
        let bytes = &mut payload;
        while let Some(&tag) = bytes.split_off_first().filter(|_| table != FREQUENCY) {
            match (table, tag) {
                (STRINGS, STRING) => {
                    self.strings
                        .insert(take(bytes)?, str::from_utf8(take_bytes(bytes)?).ok()?);
                }
                (STACKS, STACK) => {
                    let [id, depth] = take_array(bytes)?;
                    let calls = (0..depth).map(|_| take_array(bytes));
                    self.stacks.insert(id, calls.collect::<Option<_>>()?);
                }
                (SAMPLES, SAMPLE) => {
                    let [time, m, _p, _g, stack] = take_array(bytes)?;
                    self.samples.push((time, core_of(m)?, stack));
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn read_events(&mut self, core: u8, mut time: u64, mut payload: &[u8]) -> Option<()> {
        while let Some(&kind) = payload.split_off_first() {
            time = time.checked_add(take(&mut payload)?)?;
            self.events
                .push((time, core, GoEvent::read(kind, || take(&mut payload))?));
        }
        Some(())
    }

    /// The string that `id` stands for.
    pub fn string(&self, id: u64) -> &'a str {
        self.strings.get(&id).copied().unwrap_or_default()
    }

    /// The stack that `id` stands for, innermost first.
    pub fn stack(&self, id: u64) -> impl DoubleEndedIterator<Item = Call<'a>> {
        let calls = self.stacks.get(&id).into_iter().flatten();
        calls.map(|&[_, function, file, line]| Call {
            function: self.string(function),
            file: self.string(file),
            line,
        })
    }

    /// The time of the last event or sample.
    pub fn end(&self) -> u64 {
        let last_event = self.events.last().map(|event| event.0);
        last_event
            .max(self.samples.last().map(|sample| sample.0))
            .unwrap_or_default()
    }
}

fn core_of(m: u64) -> Option<u8> {
    m.checked_sub(m_of(0))?.try_into().ok()
}

fn take_batch<'a>(bytes: &mut &'a [u8]) -> Option<(u64, u64, &'a [u8])> {
    let [tag, _generation, m, time] = take_array(bytes)?;
    (tag == BATCH.into()).then_some((m, time, take_bytes(bytes)?))
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = take(bytes)?;
    }
    Some(numbers)
}
