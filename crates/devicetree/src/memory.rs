//! RAM, and its reserved ranges.

use core::ops::Range;

use heapless::Vec;

use crate::tree::physical;
use crate::{DeviceTree, Error};

pub(crate) const MAX_RANGES: usize = 32;
pub(crate) const MAX_RESERVATIONS: usize = 96;

/// Memory that must not be allocated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// The physical addresses.
    pub range: Range<u64>,
    /// It must not even be mapped: a core may read mapped memory speculatively, and this may be
    /// the secure world's.
    pub no_map: bool,
}

/// The ranges of every memory node, sorted and merged, so that no byte is listed twice.
pub(crate) fn ram(tree: DeviceTree<'_>) -> Result<Vec<Range<u64>, MAX_RANGES>, Error<'_>> {
    let cells = tree.root().cell_counts()?;
    let mut ram = Vec::<Range<u64>, MAX_RANGES>::new();
    let nodes = tree.root().children();
    for node in
        nodes.filter(|node| node.string("device_type") == Some("memory") && node.is_enabled())
    {
        for (address, size) in node.raw_reg("reg", cells)?.filter(|&(_, size)| size > 0) {
            let mut new = physical(address, size).ok_or(node.bad_property("reg"))?;
            ram.retain(|old| {
                let apart = old.end < new.start || new.end < old.start;
                if !apart {
                    new = new.start.min(old.start)..new.end.max(old.end);
                }
                apart
            });
            let place = ram.partition_point(|old| old.start < new.start);
            ram.insert(place, new).map_err(|_| Error::TooMany {
                what: "ranges of memory",
                limit: MAX_RANGES,
            })?;
        }
    }
    Ok(ram)
}

/// The header's list, the children of `/reserved-memory`, and the initial RAM disk.
pub(crate) fn reserved(
    tree: DeviceTree<'_>,
) -> Result<Vec<Reservation, MAX_RESERVATIONS>, Error<'_>> {
    let mut reserved = Vec::new();
    let mut add = |range: Range<u64>, no_map| {
        if range.is_empty() {
            return Ok(());
        }
        (reserved.push(Reservation { range, no_map })).map_err(|_| Error::TooMany {
            what: "memory reservations",
            limit: MAX_RESERVATIONS,
        })
    };

    // On a Pi 3 or 4, only this list reserves the spin table's page.
    for (address, size) in tree.reservations() {
        add(address..address.saturating_add(size), false)?;
    }
    if let Some(parent) = tree.find("/reserved-memory") {
        let cells = parent.cell_counts()?;
        // A child without `reg` is a pool for Linux to allocate, so it reserves nothing yet.
        for node in parent.children().filter(|node| node.is_enabled()) {
            let no_map = node.property("no-map").is_some();
            for (address, size) in node.raw_reg("reg", cells)? {
                add(
                    physical(address, size).ok_or(node.bad_property("reg"))?,
                    no_map,
                )?;
            }
        }
    }
    let chosen = |name| tree.find("/chosen")?.property(name)?.as_u64();
    if let (Some(start), Some(end)) = (chosen("linux,initrd-start"), chosen("linux,initrd-end")) {
        add(start..end, false)?;
    }
    Ok(reserved)
}
