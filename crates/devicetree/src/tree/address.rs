//! Addresses: `reg`, and the `ranges` and `dma-ranges` that relate a bus to its parent.

use core::iter::successors;
use core::ops::Range;

use super::{Node, Property};
use crate::Error;

/// How many cells a bus uses for its children's addresses and sizes.
#[derive(Clone, Copy)]
pub(crate) struct CellCounts {
    address: u32,
    size: u32,
}

/// A range of physical memory that a device can reach by DMA, and its bus address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DmaRange {
    /// The addresses as the cores see them.
    pub physical: Range<u64>,
    /// The address that the device uses for `physical.start`.
    pub bus_start: u64,
}

/// One entry of `ranges` or `dma-ranges`. PCI addresses take three cells, hence the width.
struct Window {
    child: u128,
    parent: u128,
    size: u128,
}

/// The end of the physical addresses that page tables with 4 KiB pages can map.
const ADDRESS_LIMIT: u64 = 1 << 48;

/// The most entries of `dma-ranges` that a device's view of memory may have.
const MAX_DMA_RANGES: usize = 8;

/// The only bit of a PCI address's first cell that is compared. It is set for 32-bit and 64-bit
/// memory space, and clear for I/O space.
const PCI_MEMORY: u128 = 1 << (64 + 25);

impl<'a> Node<'a> {
    /// The physical addresses of entry `index` of `reg`, translated through every bus above.
    pub fn reg(self, index: usize) -> Result<Range<u64>, Error<'a>> {
        let mut bus = self.parent().ok_or(self.bad_property("reg"))?;
        let mut entries = self.raw_reg("reg", bus.cell_counts()?)?;
        let (mut address, size) = entries.nth(index).ok_or(self.bad_property("reg"))?;
        while let Some(above) = bus.parent() {
            // An empty `ranges` is the identity; none at all means that the bus is not mapped.
            let ranges = bus.property("ranges").ok_or(bus.bad_property("ranges"))?;
            if !ranges.bytes().is_empty() {
                let translate = |window: Window| {
                    let offset = address.checked_sub(window.child)?;
                    (offset < window.size).then(|| window.parent + offset)
                };
                let mut windows = bus.windows("ranges", above)?;
                address = windows
                    .find_map(translate)
                    .ok_or(bus.bad_property("ranges"))?;
            }
            bus = above;
        }
        physical(address, size).ok_or(self.bad_property("reg"))
    }

    /// Entry `index` of `reg`, checked to be mappable and aligned for 32-bit registers.
    pub(crate) fn registers(self, index: usize) -> Result<Range<u64>, Error<'a>> {
        let range = self.reg(index)?;
        let usable = range.start.is_multiple_of(4) && range.end < ADDRESS_LIMIT;
        usable.then_some(range).ok_or(self.bad_property("reg"))
    }

    /// The memory that the device can reach by DMA, by the `dma-ranges` of every bus above it.
    /// Without any, that is one range of everything at its physical address.
    pub fn dma_ranges(self) -> Result<impl Iterator<Item = DmaRange> + use<>, Error<'a>> {
        let too_many = Error::TooMany {
            what: "DMA ranges for a device",
            limit: MAX_DMA_RANGES,
        };
        // Translates the device's addresses to those of the bus that the loop has reached.
        let mut view = heapless::Vec::<Window, MAX_DMA_RANGES>::new();
        let mut is_identity = true;
        for bus in successors(self.parent(), |bus| bus.parent()) {
            let has_entries = !bus
                .property("dma-ranges")
                .unwrap_or_default()
                .bytes()
                .is_empty();
            let (true, Some(above)) = (has_entries, bus.parent()) else {
                continue;
            };
            let below = core::mem::take(&mut view);
            for outer in bus.windows("dma-ranges", above)? {
                let narrowed = below.iter().filter_map(|inner| inner.compose(&outer));
                for window in narrowed.chain(is_identity.then_some(Window { ..outer })) {
                    view.push(window).map_err(|_| too_many)?;
                }
            }
            is_identity = false;
        }
        let everything = DmaRange {
            physical: 0..u64::MAX,
            bus_start: 0,
        };
        let ranges = view.into_iter().filter_map(|window| {
            let physical = physical(window.parent, window.size)?;
            // Truncating drops the flags of a PCI address.
            Some(DmaRange {
                physical,
                bus_start: window.child as u64,
            })
        });
        Ok(ranges.chain(is_identity.then_some(everything)))
    }

    /// Whether the device's DMA is coherent with the cores' caches, so buffers need no cleaning.
    pub fn is_dma_coherent(self) -> bool {
        let declared = |node: Self| {
            let coherent = node.property("dma-coherent").map(|_| true);
            coherent.or(node.property("dma-noncoherent").map(|_| false))
        };
        successors(Some(self), |node| node.parent())
            .find_map(declared)
            .unwrap_or(false)
    }

    /// The cell counts for this node's children.
    pub(crate) fn cell_counts(self) -> Result<CellCounts, Error<'a>> {
        match (
            self.u32_or("#address-cells", 2)?,
            self.u32_or("#size-cells", 1)?,
        ) {
            (address @ 1..=3, size @ 0..=2) => Ok(CellCounts { address, size }),
            (1..=3, _) => Err(self.bad_property("#size-cells")),
            _ => Err(self.bad_property("#address-cells")),
        }
    }

    /// The addresses and sizes in a property shaped like `reg`, untranslated; none if it is absent.
    pub(crate) fn raw_reg(
        self,
        name: &'static str,
        cells: CellCounts,
    ) -> Result<impl Iterator<Item = (u128, u128)>, Error<'a>> {
        let rows = self.table(name, [cells.address, cells.size])?;
        Ok(rows.map(|[address, size]| (address, size)))
    }

    fn windows(
        self,
        name: &'static str,
        above: Self,
    ) -> Result<impl Iterator<Item = Window>, Error<'a>> {
        let (cells, outer) = (self.cell_counts()?, above.cell_counts()?);
        let rows = self.table(name, [cells.address, outer.address, cells.size])?;
        Ok(rows.map(|[child, parent, size]| Window {
            child,
            parent,
            size,
        }))
    }

    /// Reads a property as rows of numbers, each `widths` cells wide. Some width must not be zero.
    fn table<const N: usize>(
        self,
        name: &'static str,
        widths: [u32; N],
    ) -> Result<impl Iterator<Item = [u128; N]>, Error<'a>> {
        let mut rest = self.property(name).unwrap_or_default();
        let (size, row_size) = (rest.bytes().len(), 4 * widths.iter().sum::<u32>() as usize);
        if !size.is_multiple_of(row_size) {
            return Err(self.bad_property(name));
        }
        let mut number = move |width| number(rest.take(width).unwrap_or_default());
        Ok((0..size / row_size).map(move |_| widths.map(&mut number)))
    }
}

impl Window {
    /// This translation followed by `outer`, for the addresses that both cover.
    fn compose(&self, outer: &Self) -> Option<Self> {
        let start = self.parent.max(outer.child);
        let end = (self.parent + self.size).min(outer.child + outer.size);
        (start < end).then(|| Self {
            child: self.child + (start - self.parent),
            parent: outer.parent + (start - outer.child),
            size: end - start,
        })
    }
}

fn number(cells: Property<'_>) -> u128 {
    let value = cells
        .cells()
        .fold(0, |value, cell| value << 32 | u128::from(cell));
    value & (PCI_MEMORY | u128::from(u64::MAX))
}

/// `size` bytes from `address`, if they fit the physical address space.
pub(crate) fn physical(address: u128, size: u128) -> Option<Range<u64>> {
    Some(address.try_into().ok()?..(address + size).try_into().ok()?)
}
