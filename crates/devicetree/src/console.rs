//! Which UART is the console, and how its registers are laid out.

use crate::{DeviceTree, Error, Line, Node};

/// A UART for which the kernel has a built-in driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UartModel {
    /// Arm's PL011.
    Pl011,
    /// The subset of the PL011 that servers have.
    Sbsa,
    /// A 16550 whose node gives its register layout.
    Ns16550,
    /// Synopsys's 16550.
    DesignWare,
    /// A 16550 with 32-bit registers, whatever its node says.
    Ns16550Mmio32,
    /// The Raspberry Pi's cut-down 16550. With `enable_uart=1`, the Pi's firmware enables it and
    /// fixes the frequency of its clock.
    MiniUart,
    /// The UART of the Zynq family.
    Cadence,
    /// The UART of NXP's i.MX 6, 7 and 8M.
    Imx,
}

impl UartModel {
    const ALL: [Self; 8] = [
        Self::Pl011,
        Self::Sbsa,
        Self::Ns16550,
        Self::DesignWare,
        Self::Ns16550Mmio32,
        Self::MiniUart,
        Self::Cadence,
        Self::Imx,
    ];

    /// The model that a `compatible` string names.
    pub fn from_compatible(compatible: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|model| model.compatible().contains(&compatible))
    }

    /// The name shown to the user.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pl011 => "PL011",
            Self::Sbsa => "SBSA UART",
            Self::Ns16550 | Self::Ns16550Mmio32 => "16550",
            Self::DesignWare => "DesignWare 16550",
            Self::MiniUart => "mini UART",
            Self::Cadence => "Cadence UART",
            Self::Imx => "i.MX UART",
        }
    }

    /// The `compatible` strings that name this model.
    pub fn compatible(self) -> &'static [&'static str] {
        match self {
            Self::Pl011 => &["arm,pl011", "arm,pl011-axi"],
            Self::Sbsa => &["arm,sbsa-uart"],
            Self::Ns16550 => &["ns16550a", "ns16550", "ns16750", "ns16450", "ns8250"],
            Self::DesignWare => &["snps,dw-apb-uart"],
            Self::Ns16550Mmio32 => &[
                "brcm,bcm7271-uart",
                "mediatek,mt6577-uart",
                "nvidia,tegra20-uart",
                "ti,am654-uart",
            ],
            Self::MiniUart => &["brcm,bcm2835-aux-uart"],
            Self::Cadence => &[
                "cdns,uart-r1p12",
                "cdns,uart-r1p8",
                "xlnx,zynqmp-uart",
                "xlnx,xuartps",
            ],
            Self::Imx => &["fsl,imx6q-uart", "fsl,imx21-uart"],
        }
    }
}

/// The console's UART. `D` identifies a driver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConsoleDescription<'a, D> {
    /// Its node.
    pub node: Node<'a>,
    /// The driver for the most specific of the node's `compatible` strings that has one.
    pub driver: D,
    /// The physical address of its registers, a multiple of 4.
    pub address: u64,
    /// Its interrupt; `None` if it has none, or if that goes to a controller without a driver.
    pub interrupt: Option<Line>,
    /// Registers are `1 << reg_shift` bytes apart. At most 4.
    pub reg_shift: u32,
    /// The size of an access in bytes, 1 or 4.
    pub reg_io_width: u32,
}

impl<'a, D> ConsoleDescription<'a, D> {
    /// Finds the console. `driver_for` gives the driver for a `compatible` string.
    ///
    /// This is apart from [`Description`](crate::Description) so that boot can open the console
    /// first, and report any other error in the tree on it.
    pub fn find(
        tree: DeviceTree<'a>,
        driver_for: impl Fn(&str) -> Option<D>,
    ) -> Result<Self, Error<'a>> {
        let driver_of = |node: Node<'_>| node.compatible().find_map(&driver_for);
        let node = console_node(tree, |node| driver_of(node).is_some())?;
        let driver = driver_of(node).ok_or(node.no_driver("console"))?;
        let (reg_shift, reg_io_width) = match (
            node.u32_or("reg-shift", 0)?,
            node.u32_or("reg-io-width", 1)?,
        ) {
            layout @ ((0..=4, 1) | (2..=4, 4)) => layout,
            // Some trees give a width but no shift, for a UART whose layout is fixed.
            (0, 4) => (2, 4),
            (_, 1 | 4) => return Err(node.bad_property("reg-shift")),
            _ => return Err(node.bad_property("reg-io-width")),
        };
        let offset = node.u32_or("reg-offset", 0)?;
        if !offset.is_multiple_of(4) {
            return Err(node.bad_property("reg-offset"));
        }
        Ok(Self {
            node,
            driver,
            address: node.registers(0)?.start + u64::from(offset),
            interrupt: node.interrupt(0).ok(),
            reg_shift,
            reg_io_width,
        })
    }
}

/// The node that `stdout-path` names, else `serial0`, else the first UART that has a driver.
fn console_node<'a>(
    tree: DeviceTree<'a>,
    has_driver: impl Fn(Node<'a>) -> bool,
) -> Result<Node<'a>, Error<'a>> {
    if let Some(chosen) = tree.find("/chosen")
        && let Some(path) = chosen
            .string("stdout-path")
            .or(chosen.string("linux,stdout-path"))
    {
        // Options may follow the path, as in `serial0:115200n8`.
        let node = path.split(':').next().and_then(|path| tree.find(path));
        return node.ok_or(chosen.bad_property("stdout-path"));
    }
    let serial0 = tree.find("serial0").filter(|node| node.is_enabled());
    let node = serial0.or_else(|| {
        tree.nodes()
            .find(|&node| node.is_enabled() && has_driver(node))
    });
    node.ok_or(Error::Missing("console: /chosen lacks a stdout-path"))
}
