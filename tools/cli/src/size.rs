//! An amount of guest memory, written as QEMU users write it.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

/// A whole, positive number of mebibytes: `512M`, `2G`, or a bare `512`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct MemorySize {
    mebibytes: u32,
}

impl MemorySize {
    /// One gibibyte.
    pub const GIB: Self = Self { mebibytes: 1024 };

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        u64::from(self.mebibytes) << 20
    }
}

impl FromStr for MemorySize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = text[..text.len() - unit.len()].parse::<u32>().ok();
        let scale = match unit.trim().to_ascii_uppercase().as_str() {
            "" | "M" | "MB" | "MIB" => Some(1),
            "G" | "GB" | "GIB" => Some(1024),
            _ => None,
        };
        count
            .zip(scale)
            .and_then(|(count, scale)| count.checked_mul(scale))
            .filter(|&mebibytes| mebibytes > 0)
            .map(|mebibytes| Self { mebibytes })
            .ok_or_else(|| format!("`{text}` is not a memory size such as 512M or 2G"))
    }
}

impl TryFrom<String> for MemorySize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for MemorySize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}M", self.mebibytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_and_default_to_mebibytes() {
        for text in ["2G", "2g", "2 GiB", "2048M", "2048"] {
            assert_eq!(text.parse().map(MemorySize::bytes), Ok(2 << 30), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "M", "-1G", "1.5G", "12Q", "4194304G"] {
            assert!(text.parse::<MemorySize>().is_err(), "{text}");
        }
    }
}
