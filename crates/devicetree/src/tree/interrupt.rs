//! From a device's `interrupts` to a line of the interrupt controller.

use super::{MAX_DEPTH, Node, Property};
use crate::{Error, Line};

/// The most entries of `interrupts-extended` and `interrupt-map` that are followed, since each
/// may need a search of the tree.
const MAX_ENTRIES: usize = 256;

impl<'a> Node<'a> {
    /// The line of entry `index` in the node's `interrupts` or `interrupts-extended`.
    pub fn interrupt(self, index: usize) -> Result<Line, Error<'a>> {
        let (controller, specifier) = self.interrupt_specifier(index)?;
        Line::decode(controller, specifier)?.ok_or(self.bad_property("interrupts"))
    }

    /// The line that `interrupt-names` calls `name`.
    pub fn interrupt_by_name(self, name: &str) -> Result<Line, Error<'a>> {
        self.interrupt(
            self.interrupt_index(name)
                .ok_or(self.bad_property("interrupt-names"))?,
        )
    }

    pub(crate) fn interrupt_index(self, name: &str) -> Option<usize> {
        self.property("interrupt-names")?
            .strings()
            .position(|listed| listed == name)
    }

    /// The controller that receives entry `index`, and the cells that describe the entry to it.
    pub(crate) fn interrupt_specifier(
        self,
        index: usize,
    ) -> Result<(Self, Property<'a>), Error<'a>> {
        let (parent, specifier) = match self.property("interrupts-extended") {
            Some(list) => self
                .extended_entry(list, index)
                .ok_or(self.bad_property("interrupts-extended")),
            None => self.plain_entry(index),
        }?;
        if parent.property("interrupt-controller").is_some() {
            return Ok((parent, specifier));
        }
        parent
            .map_interrupt(self, specifier)
            .ok_or(parent.bad_property("interrupt-map"))
    }

    fn plain_entry(self, index: usize) -> Result<(Self, Property<'a>), Error<'a>> {
        let mut list = self
            .property("interrupts")
            .ok_or(self.bad_property("interrupts"))?;
        let (parent, cells) = self
            .interrupt_parent()
            .ok_or(self.bad_property("interrupt-parent"))?;
        let specifier = core::iter::from_fn(|| list.take(cells)).nth(index);
        Ok((parent, specifier.ok_or(self.bad_property("interrupts"))?))
    }

    fn extended_entry(self, mut list: Property<'a>, index: usize) -> Option<(Self, Property<'a>)> {
        let next = || {
            let parent = self.tree().find_phandle(list.take(1)?.as_u32()?)?;
            Some((parent, list.take(parent.interrupt_cells()?)?))
        };
        core::iter::from_fn(next).take(MAX_ENTRIES).nth(index)
    }

    /// The nearest node that has `#interrupt-cells`, and that value. Each step follows
    /// `interrupt-parent`, or else goes to the parent. The steps are bounded, since links can loop.
    fn interrupt_parent(self) -> Option<(Self, u32)> {
        let step = |node: &Self| match node.u32("interrupt-parent") {
            Some(phandle) => node.tree().find_phandle(phandle),
            None => node.parent(),
        };
        let mut chain = core::iter::successors(step(&self), step).take(2 * MAX_DEPTH);
        chain.find_map(|node| Some((node, node.interrupt_cells()?)))
    }

    fn interrupt_cells(self) -> Option<u32> {
        self.u32("#interrupt-cells").filter(|&cells| cells > 0)
    }

    /// Looks an interrupt of `device` up in this node's `interrupt-map`.
    fn map_interrupt(self, device: Self, specifier: Property<'a>) -> Option<(Self, Property<'a>)> {
        let address_cells = self.u32("#address-cells").unwrap_or(2);
        let key_cells = address_cells.checked_add(self.interrupt_cells()?)?;
        let address = device.property("reg").unwrap_or_default().cells();
        let address = address
            .chain(core::iter::repeat(0))
            .take(address_cells as usize);
        let mask = self
            .property("interrupt-map-mask")
            .unwrap_or_default()
            .cells();
        let mask = mask.chain(core::iter::repeat(u32::MAX));
        let key = address
            .chain(specifier.cells())
            .zip(mask)
            .map(|(cell, mask)| cell & mask);

        let mut map = self.property("interrupt-map")?;
        for _ in 0..MAX_ENTRIES {
            let matches = map.take(key_cells)?.cells().eq(key.clone());
            let parent = self.tree().find_phandle(map.take(1)?.as_u32()?)?;
            map.take(parent.u32("#address-cells").unwrap_or(0))?;
            let specifier = map.take(parent.interrupt_cells()?)?;
            if matches {
                return Some((parent, specifier));
            }
        }
        None
    }
}
