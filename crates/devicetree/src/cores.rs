//! The cores in `/cpus`.

use heapless::Vec;

use crate::{DeviceTree, Error, Node, Property};

/// The most cores that a [`Description`](crate::Description) lists.
pub const MAX_CORES: usize = 8;

/// One core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    /// Its `MPIDR_EL1` under [`Core::AFFINITY_MASK`]. Cores may differ at any affinity level: on a
    /// Pi 5, Aff0 is always zero.
    pub mpidr: u64,
    /// How it is started.
    pub enable_method: EnableMethod,
}

/// A core's `enable-method`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnableMethod {
    /// By a call to firmware.
    Psci,
    /// The core waits for an entry address in the word at this physical address.
    SpinTable(u64),
    /// The method is unknown or not set up, so the core is usable only as the boot core.
    Unsupported,
}

impl Core {
    /// The four affinity fields of `MPIDR_EL1`.
    pub const AFFINITY_MASK: u64 = 0xff_00ff_ffff;
}

/// The first [`MAX_CORES`] cores, and the number of further ones.
pub(crate) fn read(
    tree: DeviceTree<'_>,
    has_psci: bool,
) -> Result<(Vec<Core, MAX_CORES>, usize), Error<'_>> {
    let cpus = tree.find("/cpus").ok_or(Error::Missing("/cpus node"))?;
    // For a core, "disabled" means only that it is not running yet.
    let mut nodes = cpus.children().filter(|node| {
        (node.string("device_type") == Some("cpu") || node.name().split('@').next() == Some("cpu"))
            && !node
                .string("status")
                .is_some_and(|status| status.starts_with("fail"))
    });
    let mut cores = Vec::<Core, MAX_CORES>::new();
    for node in nodes.by_ref().take(MAX_CORES) {
        let mpidr = (node.property("reg").and_then(|reg| reg.as_u64()))
            .map(|reg| reg & Core::AFFINITY_MASK)
            .filter(|&mpidr| cores.iter().all(|core| core.mpidr != mpidr))
            .ok_or(node.bad_property("reg"))?;
        cores.extend([Core {
            mpidr,
            enable_method: enable_method(node, has_psci),
        }]);
    }
    if cores.is_empty() {
        return Err(Error::Missing("cores"));
    }
    Ok((cores, nodes.count()))
}

fn enable_method(node: Node<'_>, has_psci: bool) -> EnableMethod {
    match node.string("enable-method") {
        Some("psci") if has_psci => EnableMethod::Psci,
        // Some trees leave the address out, or zero, for boot firmware to fill in.
        Some("spin-table") => (node.property("cpu-release-addr").and_then(Property::as_u64))
            .filter(|&address| address != 0 && address.is_multiple_of(8))
            .map_or(EnableMethod::Unsupported, EnableMethod::SpinTable),
        _ => EnableMethod::Unsupported,
    }
}
