//! The kernel's command line.

use crate::DeviceTree;

impl<'a> DeviceTree<'a> {
    /// The command line in `/chosen`, up to any byte that is not UTF-8.
    pub fn boot_args(self) -> &'a str {
        let property = self
            .find("/chosen")
            .and_then(|chosen| chosen.property("bootargs"));
        let line = property
            .unwrap_or_default()
            .bytes()
            .split(|&byte| byte == 0)
            .next();
        line.and_then(|line| line.utf8_chunks().next())
            .map_or("", |chunk| chunk.valid())
    }
}

/// Splits a command line into words. A byte-order mark counts as a space, because an editor may
/// have put one in `cmdline.txt`.
pub fn boot_words(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || c == '\u{feff}')
}
