//! What booting needs from the device tree, apart from the console.

use core::ops::Range;

use heapless::Vec;

use crate::memory::{self, MAX_RANGES, MAX_RESERVATIONS};
use crate::{
    ControllerDescription, Core, DeviceTree, Error, Line, MAX_CORES, Node, PowerDescription,
    Reservation, cores,
};

/// The machine, as the kernel sees it.
#[derive(Debug)]
pub struct Description<'a> {
    /// The tree that the rest was read from.
    pub tree: DeviceTree<'a>,
    /// The first [`MAX_CORES`] cores, in the tree's order. There is at least one.
    pub cores: Vec<Core, MAX_CORES>,
    /// How many more cores the tree lists.
    pub cores_left_out: usize,
    /// RAM: ascending, with gaps between the ranges, and not rounded to pages. It is empty in a
    /// tree that boot firmware has yet to fill in.
    pub memory: Vec<Range<u64>, MAX_RANGES>,
    /// What must not be allocated, apart from the image and the tree itself. In no order; the
    /// ranges may overlap and may lie outside RAM.
    pub reserved: Vec<Reservation, MAX_RESERVATIONS>,
    /// The command line, up to any byte that is not UTF-8.
    pub boot_args: &'a str,
    /// The line of each core's virtual timer.
    pub timer_interrupt: Line,
    /// The controller that the timer is wired to.
    pub controller: ControllerDescription,
    /// That controller's node.
    pub controller_node: Node<'a>,
    /// The means of starting cores and switching off.
    pub power: PowerDescription,
}

impl<'a> Description<'a> {
    /// Reads a device tree blob.
    pub fn read(dtb: &'a [u8]) -> Result<Self, Error<'a>> {
        let tree = DeviceTree::new(dtb)?;
        let power = PowerDescription::find(tree)?;
        let (cores, cores_left_out) = cores::read(tree, power.psci.is_some())?;

        // A Pi 3's tree gives its timer the Armv7 `compatible` string.
        let timer = ["arm,armv8-timer", "arm,armv7-timer"]
            .into_iter()
            .find_map(|model| tree.find_compatible(model).next())
            .ok_or(Error::Missing("generic timer"))?;
        // Without `interrupt-names`, the order is secure, non-secure, virtual, hypervisor.
        let index = timer.interrupt_index("virt").unwrap_or(2);
        // A Pi 4's tree also holds a Pi 3's controller, so take the timer's interrupt parent.
        let (controller_node, _) = timer.interrupt_specifier(index)?;
        let timer_interrupt = timer.interrupt(index)?;
        let controller = ControllerDescription::read(controller_node)?;
        if !controller.is_timer_line(timer_interrupt.number) {
            return Err(timer.bad_property("interrupts"));
        }

        Ok(Self {
            tree,
            cores,
            cores_left_out,
            memory: memory::ram(tree)?,
            reserved: memory::reserved(tree)?,
            boot_args: tree.boot_args(),
            timer_interrupt,
            controller,
            controller_node,
            power,
        })
    }
}
