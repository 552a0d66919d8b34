//! Raw sources of entropy, for seeding a generator.
//!
//! Nothing here is mixed or health-tested, and a board may have no good source at all. Hash all of
//! them together with the `rng-seed` and `kaslr-seed` that firmware may leave in the device tree's
//! `/chosen` node, and do not make keys from the result.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::platform::entropy;
//!
//! # #[gobare::main]
//! # fn main() {
//! let seed = entropy::cpu_random().unwrap_or(0) ^ entropy::counter();
//! gobare::println!("retrying in {} ms", 100 + seed % 50);
//! # }
//! ```

#![forbid(unsafe_code)]

use crate::arch;

/// 64 bits from the core's `RNDR` register. It is `None` if the core has no generator (FEAT_RNG,
/// which no Raspberry Pi has), or if that has no bits ready. Interrupt handlers may call it.
pub fn cpu_random() -> Option<u64> {
    arch::random::word()
}

/// The system counter, in ticks since power-on. Unlike an [`Instant`](crate::time::Instant) it
/// includes the time that firmware took, which varies a little from boot to boot. That is only a
/// few bits of entropy. Interrupt handlers may call it.
#[inline]
pub fn counter() -> u64 {
    arch::counter::now()
}
