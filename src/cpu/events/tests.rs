use super::*;

fn pop(ring: &Ring) -> Option<Record> {
    let mut record = Record::new(Event::Overwritten {}, 0);
    ring.release(ring.read(0, ring.end(), &mut record)?);
    Some(record)
}

fn drain(ring: &Ring) -> Vec<Record> {
    core::iter::from_fn(|| pop(ring)).collect()
}

#[cfg(not(loom))]
mod sequential {
    use gobare_trace_format::MAX_STACK_DEPTH;
    use proptest::prelude::*;

    use super::*;

    /// Pushes a log whose time is `number`, and gives what the consumer should see.
    fn push_log(ring: &Ring, number: usize, message: &str, depth: usize) -> Record {
        let mut record = Record::new(
            Event::Log {
                g: 7,
                task: u64::MAX,
            },
            number as u64,
        );
        let stack = (0..depth).map(|level| number + level);
        ring.push(record.event, record.time, ["", message], stack.clone());
        record.push_text("");
        record.push_text(message);
        record
            .stack
            .extend(stack.take(MAX_STACK_DEPTH).map(|pc| pc as u64));
        record
    }

    fn logs() -> impl Strategy<Value = Vec<(String, usize, bool)>> {
        let message = ("\\PC{0,9}", 0..90usize).prop_map(|(text, times)| text.repeat(times));
        prop::collection::vec((message, 0..80usize, prop::bool::weighted(0.02)), 0..200)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            rng_seed: prop::test_runner::RngSeed::Fixed(7),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_event_arrives_or_is_counted_in_its_place(logs in logs()) {
            let ring = Ring::new(0, WhenFull::Drop).unwrap();
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            for (number, (message, depth, then_drain)) in logs.iter().enumerate() {
                sent.push(push_log(&ring, number, message, *depth));
                if *then_drain {
                    received.extend(drain(&ring));
                }
            }
            received.extend(drain(&ring));
            received.extend(ring.close_gap().map(|(lost, time)| Record::new(lost, time)));

            let mut next = 0;
            for record in received {
                prop_assert_eq!(record.time, next as u64);
                if let Event::Lost { count } = record.event {
                    next += count as usize;
                } else {
                    prop_assert_eq!(&record, &sent[next]);
                    next += 1;
                }
            }
            prop_assert_eq!(next, sent.len());
        }

        #[test]
        fn an_overwriting_ring_keeps_the_latest_events(logs in logs()) {
            let ring = Ring::new(0, WhenFull::Overwrite).unwrap();
            let push = |(number, (message, depth, _)): (_, &(String, _, _))| {
                push_log(&ring, number, message, *depth)
            };
            let sent: Vec<_> = logs.iter().enumerate().map(push).collect();
            let has_overwritten = ring.start() > 0;
            let received = drain(&ring);
            prop_assert!(sent.ends_with(&received));
            prop_assert!(received.len() >= sent.len().min(8));
            prop_assert!((received.len() < sent.len()) == has_overwritten);
        }
    }

    #[test]
    fn a_record_can_be_read_again_until_it_is_released() {
        let ring = Ring::new(0, WhenFull::Drop).unwrap();
        let sent = [0, 1].map(|number| push_log(&ring, number, "text", 3));
        let mut record = Record::new(Event::Overwritten {}, 0);
        let second = ring.read(0, ring.end(), &mut record).unwrap();
        assert_eq!(ring.read(second, ring.end(), &mut record), Some(ring.end()));
        assert_eq!(record, sent[1]);
        assert_eq!(drain(&ring), sent);
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let ring = Ring::new(0, WhenFull::Drop).unwrap();
        push_log(&ring, 0, &"€".repeat(1000), 0);
        assert_eq!(drain(&ring)[0].texts[1], "€".repeat(341).as_bytes());
    }
}

#[cfg(loom)]
fn race(when_full: WhenFull, check: fn(&Ring, Vec<Record>)) {
    crate::cpu::atomic::model(None, move || {
        let ring = loom::sync::Arc::new(Ring::with_words(8, when_full).unwrap());
        let shared = ring.clone();
        let producer = loom::thread::spawn(move || {
            (1..=3).for_each(|g| shared.push(Event::Start { g }, g, [], core::iter::empty()));
        });
        let mut records = Vec::from_iter(pop(&ring));
        producer.join().unwrap();
        records.extend(drain(&ring));
        assert!(records.is_sorted_by(|a, b| a.time < b.time));
        assert!(
            records
                .iter()
                .all(|record| record.event == Event::Start { g: record.time })
        );
        check(&ring, records);
    });
}

#[cfg(loom)]
#[test]
fn loom_a_dropping_ring_accounts_for_every_event() {
    race(WhenFull::Drop, |ring, records| {
        let dropped = (records.len() == 2).then_some((Event::Lost { count: 1 }, 3));
        assert!(records.len() >= 2);
        assert_eq!(ring.close_gap(), dropped);
    });
}

#[cfg(loom)]
#[test]
fn loom_an_overwriting_ring_never_shows_a_torn_record() {
    race(WhenFull::Overwrite, |_, records| {
        assert_eq!(records.last().unwrap().time, 3)
    });
}
