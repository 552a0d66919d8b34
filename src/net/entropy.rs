//! Unpredictable numbers, for ports and for the seed of smoltcp's sequence numbers.

use core::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

use crate::platform::{self, entropy};

/// A keyed hash of a counter.
pub struct Random {
    pool: SipHasher13,
    counter: u64,
}

impl Random {
    /// Mixes every source, since any of them may be missing: the core's generator,
    /// the firmware's seeds, and the system counter.
    pub fn new() -> Self {
        let mut pool = SipHasher13::new();
        [entropy::cpu_random(), entropy::cpu_random()].hash(&mut pool);
        for seed in ["rng-seed", "kaslr-seed"] {
            let chosen = platform::device_tree().find("/chosen");
            let seed = chosen.and_then(|chosen| chosen.property(seed));
            seed.map(|seed| seed.bytes()).hash(&mut pool);
        }
        for _ in 0..256 {
            pool.write_u64(entropy::counter());
        }
        Self { pool, counter: 0 }
    }

    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        let mut hasher = self.pool;
        hasher.write_u64(self.counter);
        hasher.finish()
    }

    /// Every port of the dynamic range, from a random start (RFC 6056).
    pub fn ports(&mut self) -> impl Iterator<Item = u16> + use<> {
        const FIRST: u16 = 49_152;
        let start = self.next() as u16 | FIRST;
        (start..=u16::MAX).chain(FIRST..start)
    }
}
