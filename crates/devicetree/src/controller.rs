//! What the device tree says of interrupt controllers and their lines.

use core::ops::Range;

use crate::{Error, Node, Property};

/// The lowest number of a line that all cores share. Each core has its own copy of those below.
pub const FIRST_SHARED_LINE: u32 = 32;

/// A GIC's INTIDs from here up have special meanings, such as "spurious", and are not lines.
pub const GIC_FIRST_SPECIAL_ID: u32 = 1020;

const MAX_REDISTRIBUTOR_REGIONS: usize = 4;

const BCM2836_PERIPHERALS: &str = "brcm,bcm2836-armctrl-ic";

/// An input of the interrupt controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// On a GIC, the INTID: a shared peripheral interrupt's number plus 32.
    pub number: u32,
    /// How the device signals.
    pub trigger: Trigger,
}

/// How a device signals an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// It holds the line until it has been served.
    Level,
    /// It pulses the line.
    Edge,
}

/// The kind and the physical addresses of the interrupt controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControllerDescription {
    /// A GICv2, such as the GIC-400.
    GicV2 {
        /// The distributor, which all cores share.
        distributor: u64,
        /// The CPU interface, which is banked per core.
        cpu_interface: u64,
    },
    /// A GICv3 or GICv4.
    GicV3 {
        /// The distributor, which all cores share.
        distributor: u64,
        /// The regions that hold the cores' redistributors.
        redistributors: heapless::Vec<Range<u64>, MAX_REDISTRIBUTOR_REGIONS>,
        /// The distance between redistributors, if they are padded.
        stride: Option<u64>,
    },
    /// The two controllers of a Raspberry Pi 3.
    Bcm2836 {
        /// The per-core controller, for timers and mailboxes.
        local: u64,
        /// The controller for devices, which is cascaded into the local one.
        peripherals: u64,
    },
}

#[derive(Clone, Copy)]
enum Model {
    GicV2,
    GicV3,
    Bcm2836Local,
    Bcm2836Peripherals,
}

impl Model {
    fn of(node: Node<'_>) -> Result<Self, Error<'_>> {
        let known = |model| match model {
            "arm,gic-400" | "arm,cortex-a15-gic" | "arm,cortex-a7-gic" | "qcom,msm-qgic2" => {
                Some(Self::GicV2)
            }
            "arm,gic-v3" => Some(Self::GicV3),
            "brcm,bcm2836-l1-intc" => Some(Self::Bcm2836Local),
            BCM2836_PERIPHERALS => Some(Self::Bcm2836Peripherals),
            _ => None,
        };
        node.compatible()
            .find_map(known)
            .ok_or(node.no_driver("interrupt controller"))
    }
}

impl Line {
    /// The line that `specifier` describes to `controller`; `None` if it describes none.
    pub(crate) fn decode<'a>(
        controller: Node<'a>,
        specifier: Property<'a>,
    ) -> Result<Option<Self>, Error<'a>> {
        const EITHER_EDGE: u32 = 0b11;
        let mut cells = specifier.cells();
        let level = |number| Self {
            number,
            trigger: Trigger::Level,
        };
        Ok(
            match (
                Model::of(controller)?,
                cells.next(),
                cells.next(),
                cells.next(),
            ) {
                (Model::GicV2 | Model::GicV3, Some(kind), Some(index), Some(flags)) => {
                    let mut numbers = match kind {
                        0 => FIRST_SHARED_LINE..GIC_FIRST_SPECIAL_ID,
                        1 => 16..FIRST_SHARED_LINE,
                        _ => return Ok(None),
                    };
                    let trigger = if flags & EITHER_EDGE == 0 {
                        Trigger::Level
                    } else {
                        Trigger::Edge
                    };
                    numbers
                        .nth(index as usize)
                        .map(|number| Self { number, trigger })
                }
                (Model::Bcm2836Local, Some(bit @ 0..=9), ..) => Some(level(bit)),
                (Model::Bcm2836Peripherals, Some(bank @ 0..=2), Some(bit @ 0..=31), _) => {
                    Some(level(FIRST_SHARED_LINE + 32 * bank + bit))
                }
                _ => None,
            },
        )
    }
}

impl ControllerDescription {
    pub(crate) fn read(node: Node<'_>) -> Result<Self, Error<'_>> {
        let first = node.registers(0).map(|registers| registers.start);
        match Model::of(node)? {
            Model::GicV2 => Ok(Self::GicV2 {
                distributor: first?,
                cpu_interface: node.registers(1)?.start,
            }),
            Model::GicV3 => {
                let mut redistributors = heapless::Vec::new();
                for index in 1..=node.u32_or("#redistributor-regions", 1)? {
                    redistributors
                        .push(node.registers(index as usize)?)
                        .map_err(|_| {
                            let what = "redistributor regions";
                            Error::TooMany {
                                what,
                                limit: MAX_REDISTRIBUTOR_REGIONS,
                            }
                        })?;
                }
                let stride = node
                    .property("redistributor-stride")
                    .and_then(Property::as_u64);
                if stride.is_some_and(|stride| !stride.is_multiple_of(0x1_0000)) {
                    return Err(node.bad_property("redistributor-stride"));
                }
                let stride = stride.filter(|&stride| stride > 0);
                Ok(Self::GicV3 {
                    distributor: first?,
                    redistributors,
                    stride,
                })
            }
            Model::Bcm2836Local => {
                let peripherals = (node.tree().find_compatible(BCM2836_PERIPHERALS).next())
                    .ok_or(Error::Missing(BCM2836_PERIPHERALS))?;
                Ok(Self::Bcm2836 {
                    local: first?,
                    peripherals: peripherals.registers(0)?.start,
                })
            }
            Model::Bcm2836Peripherals => Err(node.no_driver("timer's interrupt controller")),
        }
    }

    /// Whether a core's timer can be wired to this line.
    pub(crate) fn is_timer_line(&self, number: u32) -> bool {
        match self {
            Self::Bcm2836 { .. } => number < 4,
            _ => number < FIRST_SHARED_LINE,
        }
    }
}
