//! PSCI, spin tables and the Raspberry Pi's watchdog.

use gobare_devicetree::{Conduit, Core, EnableMethod, Error, PowerDescription};
use smccc::psci;

use super::{MapDevice, Registers};
use crate::arch::firmware::{Hvc, Smc};
use crate::arch::{barrier, cache};

const RESET_CONTROL: usize = 0x1c;
const RESET_STATUS: usize = 0x20;
const WATCHDOG_TIMEOUT: usize = 0x24;

/// The watchdog ignores a write whose top byte is not this.
const PASSWORD: u32 = 0x5a00_0000;
const RESET_KIND: u32 = 0x30;
const FULL_RESET: u32 = 0x20;
/// Boot partition 63, spread over the even bits, which the Pi's firmware takes as "stay halted".
const HALT_PARTITION: u32 = 0x555;
/// About 150 µs.
const SHORT_TIMEOUT: u32 = 10;

/// The machine's power controls.
#[derive(Debug)]
pub struct Power {
    psci: Option<Conduit>,
    watchdog: Option<Registers<0x28>>,
}

impl Power {
    /// Maps the watchdog now, because the fatal path cannot map memory.
    ///
    /// # Safety
    ///
    /// `description` describes this machine, and `map` meets the contract of [`MapDevice`].
    pub unsafe fn open(description: &PowerDescription, map: MapDevice<'_>) -> Self {
        // SAFETY: the caller guarantees the addresses and `map`.
        let watchdog = description
            .watchdog
            .map(|address| unsafe { Registers::map(address, map) });
        Self {
            psci: description.psci,
            watchdog,
        }
    }

    /// Asks `core` to start at the physical address `entry`, with no argument. It may never start.
    ///
    /// `map` is called only for the word of a spin table. That lies in RAM, so if RAM's own mapping
    /// covers it, `map` should give that instead of an alias of another memory type.
    ///
    /// # Safety
    ///
    /// `entry` is code that is fit to run with the MMU and caches off, and all that it reads
    /// meanwhile has been cleaned to the point of coherency. `map` gives a writable mapping.
    pub unsafe fn start_core(
        &self,
        core: &Core,
        entry: u64,
        map: MapDevice<'_>,
    ) -> Result<(), Error<'static>> {
        barrier::complete_all();
        let called = match (core.enable_method, self.psci) {
            (EnableMethod::Psci, Some(Conduit::Hvc)) => psci::cpu_on::<Hvc>(core.mpidr, entry, 0),
            (EnableMethod::Psci, Some(Conduit::Smc)) => psci::cpu_on::<Smc>(core.mpidr, entry, 0),
            (EnableMethod::SpinTable(address), _) => {
                let word = map(address, size_of::<u64>()).cast::<u64>();
                // SAFETY: the tree sets this aligned word aside for the purpose.
                unsafe { word.write_volatile(entry) };
                // The core reads with its cache off, and sleeps in WFE between reads.
                cache::clean_invalidate(word.addr().get(), size_of::<u64>());
                barrier::send_event();
                Ok(())
            }
            _ => {
                return Err(Error::Hardware(
                    "the device tree gives neither PSCI nor a spin table for it",
                ));
            }
        };
        called.map_err(|error| Error::Psci(error.into()))
    }

    /// Switches the machine off. If the machine cannot, the calling core halts.
    pub fn power_off(&self) -> ! {
        let _refused = self.psci.map(|conduit| match conduit {
            Conduit::Hvc => psci::system_off::<Hvc>(),
            Conduit::Smc => psci::system_off::<Smc>(),
        });
        self.reset_by_watchdog(HALT_PARTITION)
    }

    /// Restarts the machine. If the machine cannot, the calling core halts.
    pub fn reboot(&self) -> ! {
        let _refused = self.psci.map(|conduit| match conduit {
            Conduit::Hvc => psci::system_reset::<Hvc>(),
            Conduit::Smc => psci::system_reset::<Smc>(),
        });
        self.reset_by_watchdog(0)
    }

    fn reset_by_watchdog(&self, partition: u32) -> ! {
        if let Some(watchdog) = self.watchdog {
            let replace = |offset, field: u32, value| {
                let kept = watchdog.read(offset) & 0x00ff_ffff & !field;
                watchdog.write(offset, PASSWORD | kept | value);
            };
            replace(RESET_STATUS, HALT_PARTITION, partition);
            watchdog.write(WATCHDOG_TIMEOUT, PASSWORD | SHORT_TIMEOUT);
            replace(RESET_CONTROL, RESET_KIND, FULL_RESET);
        }
        crate::arch::firmware::halt()
    }
}
