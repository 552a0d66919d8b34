//! `boot.scr`: U-Boot commands in the legacy image format, as `mkimage -T script` writes it.

use anyhow::{Result, ensure};

const MAGIC: u32 = 0x2705_1956;
/// Linux, AArch64, a script, not compressed.
const KIND: [u8; 4] = [5, 22, 6, 0];
const HEADER_SIZE: usize = 64;

/// The script that sets `boot_args`, in place of any meant for Linux, and then runs `commands`.
pub(super) fn compile(commands: &str, boot_args: &str) -> Result<Vec<u8>> {
    // U-Boot's shell has no quoting that is sure to keep these as text.
    ensure!(
        !boot_args.contains(['\'', '\\', '$']),
        "U-Boot cannot pass on --boot-args that hold ', \\ or $"
    );
    let text = format!("setenv bootargs '{boot_args}'\n{commands}");
    // The lengths of the parts, of which there is one, end with a zero.
    let mut body = [u32::try_from(text.len())?, 0]
        .map(u32::to_be_bytes)
        .concat();
    body.extend(text.bytes());

    // The header's own checksum, the time, and the load and entry addresses start as zero.
    let words = [
        MAGIC,
        0,
        0,
        u32::try_from(body.len())?,
        0,
        0,
        crc32fast::hash(&body),
    ];
    let mut script = [&words.map(u32::to_be_bytes).concat(), &KIND[..], b"gobare"].concat();
    script.resize(HEADER_SIZE, 0);
    let checksum = crc32fast::hash(&script);
    script[4..8].copy_from_slice(&checksum.to_be_bytes());
    script.extend(body);
    Ok(script)
}
