//! Why a machine cannot be used.

use core::fmt;

/// An error in the device tree, or hardware that cannot be driven. Names borrow from the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<'a> {
    /// The bytes do not start as a device tree blob does.
    NotATree,
    /// The blob is shorter than its header says.
    Truncated {
        /// The size in the header.
        expected: usize,
        /// The number of bytes given.
        found: usize,
    },
    /// The blob's structure is damaged.
    Garbled {
        /// What is wrong.
        problem: &'static str,
        /// Where in the blob.
        offset: usize,
    },
    /// The tree is past one of the fixed limits.
    TooMany {
        /// What was counted.
        what: &'static str,
        /// How many are allowed.
        limit: usize,
    },
    /// The tree lacks the named part.
    Missing(&'static str),
    /// A property is absent or does not follow its binding.
    BadProperty {
        /// The name of the node.
        node: &'a str,
        /// The name of the property.
        property: &'static str,
    },
    /// No driver matches a device.
    NoDriver {
        /// What the device is needed as.
        role: &'static str,
        /// The first string of its `compatible`.
        compatible: &'a str,
    },
    /// The hardware did not behave as the tree describes.
    Hardware(&'static str),
    /// PSCI firmware answered with this error code.
    Psci(i64),
}

impl fmt::Display for Error<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotATree => f.write_str("not a device tree blob: the magic number is missing"),
            Self::Truncated { expected, found } => {
                write!(
                    f,
                    "the device tree is truncated: {found} bytes of {expected}"
                )
            }
            Self::Garbled { problem, offset } => {
                write!(f, "the device tree is garbled at byte {offset}: {problem}")
            }
            Self::TooMany { what, limit } => {
                write!(f, "the device tree has more than {limit} {what}")
            }
            Self::Missing(what) => write!(f, "the device tree has no {what}"),
            Self::BadProperty { node, property } => {
                let node = if node.is_empty() { "/" } else { node }.escape_default();
                write!(f, "device tree node `{node}` has no valid `{property}`")
            }
            Self::NoDriver { role, compatible } => {
                write!(
                    f,
                    "no driver for the {role} `{}`",
                    compatible.escape_default()
                )
            }
            Self::Hardware(problem) => f.write_str(problem),
            Self::Psci(code) => {
                let meaning = match code {
                    -1 => "not supported",
                    -2 => "invalid parameters",
                    -3 => "denied",
                    -4 => "already on",
                    -5 => "already starting",
                    -9 => "invalid address",
                    _ => "failure",
                };
                write!(f, "PSCI error {code}: {meaning}")
            }
        }
    }
}

impl core::error::Error for Error<'_> {}
