//! How the machine starts cores, switches off and reboots.

use crate::{DeviceTree, Error};

/// The instruction that calls PSCI firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduit {
    /// The firmware is a hypervisor.
    Hvc,
    /// The firmware is a secure monitor.
    Smc,
}

/// What the machine offers for controlling power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PowerDescription {
    /// How to call PSCI, version 0.2 or later.
    pub psci: Option<Conduit>,
    /// The address of a Raspberry Pi's watchdog, which resets the machine if there is no PSCI.
    pub watchdog: Option<u64>,
}

impl PowerDescription {
    /// Reads it from the tree.
    pub fn find(tree: DeviceTree<'_>) -> Result<Self, Error<'_>> {
        let first = |models: [&str; 2]| {
            models
                .into_iter()
                .find_map(|model| tree.find_compatible(model).next())
        };
        if let Some(node) = first(["arm,psci-0.2", "arm,psci-1.0"]) {
            let conduit = match node.string("method") {
                Some("hvc") => Conduit::Hvc,
                Some("smc") => Conduit::Smc,
                _ => return Err(node.bad_property("method")),
            };
            return Ok(Self {
                psci: Some(conduit),
                watchdog: None,
            });
        }
        let watchdog = first(["brcm,bcm2835-pm-wdt", "brcm,bcm2835-pm"]);
        let watchdog = watchdog.map(|node| node.registers(0)).transpose()?;
        Ok(Self {
            psci: None,
            watchdog: watchdog.map(|registers| registers.start),
        })
    }
}
