//! Prepares a guest's console output for display, for the runner and the monitor.
//!
//! Nothing waits for the end of a line, so prompts show at once. When a line ends in a code
//! address, the calls at that address are added before its newline.
#![forbid(unsafe_code)]

use std::io::Write;
use std::path::Path;
use std::{env, str};

use anyhow::Result;

use crate::elf::Elf;
use crate::symbols::Frame;
use crate::trace::Collector;

/// How much of a line's end is kept: enough for an address and a terminal log's trailing spaces.
const TAIL_BYTES: usize = 256;

/// Rewrites a console stream into `out`.
pub struct Console<'a> {
    elf: &'a Elf,
    out: &'a mut (dyn Write + Send),
    lines: LineRewriter,
    traces: Option<Collector<'a>>,
}

impl<'a> Console<'a> {
    /// A console of the program `elf`, which saves a trace in the stream to `trace`.
    pub fn new(
        elf: &'a Elf,
        trace: Option<&Path>,
        out: &'a mut (dyn Write + Send),
    ) -> Result<Self> {
        let traces = trace.map(|path| Collector::new(elf, path)).transpose()?;
        let lines = LineRewriter::default();
        Ok(Self {
            elf,
            out,
            lines,
            traces,
        })
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(traces) = &mut self.traces else {
            return self.show(bytes);
        };
        let mut text = Vec::new();
        traces.filter(bytes, &mut text);
        let reports = traces.take_reports().to_vec();
        self.show(&text)?;
        reports.iter().for_each(|report| eprint!("{report}"));
        Ok(())
    }

    /// Ends the stream.
    pub fn finish(mut self) -> Result<()> {
        let mut held_back = Vec::new();
        let saved = self
            .traces
            .take()
            .map(|traces| traces.finish(&mut held_back));
        self.show(&held_back)?;
        // The last line of a log may lack its newline.
        if self.lines.address().is_some() {
            self.show(b"\n")?;
        }
        match saved.transpose()? {
            Some(Some(reports)) => reports.iter().for_each(|report| eprint!("{report}")),
            Some(None) => eprintln!("trace: none was saved, since the console's output held none"),
            None => {}
        }
        Ok(())
    }

    fn show(&mut self, text: &[u8]) -> Result<()> {
        let shown = self.lines.rewrite(text, |pc| match self.elf.symbols() {
            Ok(symbols) => describe(symbols.resolve(pc)),
            Err(error) => format!(" ({error})"),
        });
        self.out.write_all(&shown)?;
        Ok(self.out.flush()?)
    }
}

/// Turns CRLF into LF and annotates addresses, however the stream is split into reads.
#[derive(Default)]
struct LineRewriter {
    tail: Vec<u8>,
    after_cr: bool,
}

impl LineRewriter {
    fn rewrite(&mut self, text: &[u8], annotate: impl Fn(u64) -> String) -> Vec<u8> {
        let mut shown = Vec::with_capacity(text.len());
        for &byte in text {
            match byte {
                b'\r' => {}
                b'\n' => {
                    shown.extend(self.address().map(&annotate).unwrap_or_default().bytes());
                    shown.push(b'\n');
                    self.tail.clear();
                }
                _ => {
                    if self.after_cr {
                        shown.push(b'\r');
                    }
                    shown.push(byte);
                    if self.tail.len() == 2 * TAIL_BYTES {
                        self.tail.drain(..TAIL_BYTES);
                    }
                    self.tail.push(byte);
                }
            }
            self.after_cr = byte == b'\r';
        }
        shown
    }

    /// The line's last word, if that is `pc=0x...`. A time stamp may come before it.
    fn address(&self) -> Option<u64> {
        let mut words = self.tail.trim_ascii_end().rsplit(u8::is_ascii_whitespace);
        let digits = words.next()?.strip_prefix(b"pc=0x")?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    }
}

fn describe(frames: Vec<Frame>) -> String {
    let here = env::current_dir().unwrap_or_default();
    let mut text = String::new();
    for mut frame in frames {
        frame.file = frame.file.map(|file| shorten(&file, &here));
        let lead = match text.is_empty() {
            true => " in",
            false => "\n\t    inlined in",
        };
        text += &format!("{lead} {frame}");
    }
    text
}

/// Paths in the project become relative; the standard library's start at `library/`.
fn shorten(file: &str, here: &Path) -> String {
    let in_library = ["/library/core/", "/library/alloc/"].map(|crate_| file.find(crate_));
    match (Path::new(file).strip_prefix(here), in_library) {
        (Ok(relative), _) => relative.display().to_string(),
        (_, [Some(slash), _] | [_, Some(slash)]) => file[slash + 1..].into(),
        _ => file.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the result for every size of chunk.
    fn check(input: &[u8], expected: &[u8]) {
        for size in 1..=input.len() {
            let mut lines = LineRewriter::default();
            let shown = input.chunks(size);
            let shown = shown.flat_map(|chunk| lines.rewrite(chunk, |pc| format!(" <{pc}>")));
            assert_eq!(Vec::from_iter(shown), expected, "in chunks of {size}");
        }
    }

    #[test]
    fn line_ends_become_newlines_and_other_bytes_stay() {
        check(
            b"a\r\nb\r\r\n50%\r60%\n\xff\0> ",
            b"a\nb\n50%\r60%\n\xff\0> ",
        );
    }

    #[test]
    fn an_address_is_annotated_whatever_a_logger_adds() {
        check(b"\tpc=0x10\r\n", b"\tpc=0x10 <16>\n");
        check(
            b"[12:00:01.5]     pc=0xA \n",
            b"[12:00:01.5]     pc=0xA  <10>\n",
        );
        let long = "x".repeat(2 * TAIL_BYTES - 4);
        let (input, expected) = (long.clone() + " pc=0x1\n", long + " pc=0x1 <1>\n");
        check(input.as_bytes(), expected.as_bytes());
    }

    #[test]
    fn other_text_is_not_an_address() {
        let text = b"npc=0x10\n\tpc=0x\n\tpc=0x10 in main\n\tpc=0x11112222333344445\n";
        check(text, text);
    }
}
