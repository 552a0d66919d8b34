//! Takes the lines that hold trace frames out of a console's output.

use gobare_trace_format::{MARKER, MAX_LINE_BYTES};

/// Splits a stream of bytes, however it is divided into reads.
#[derive(Default)]
pub struct Filter {
    state: State,
    line: Vec<u8>,
}

#[derive(Clone, Copy)]
enum State {
    /// In ordinary output, with this much of the marker held back.
    Text(usize),
    /// After the marker.
    Frame,
    /// After a frame's carriage return.
    LineEnd,
}

impl Default for State {
    fn default() -> Self {
        Self::Text(0)
    }
}

impl Filter {
    /// Appends ordinary output to `shown`, and calls `frame` with what follows each marker.
    pub fn feed(&mut self, bytes: &[u8], shown: &mut Vec<u8>, mut frame: impl FnMut(&[u8])) {
        let marker = MARKER.as_bytes();
        for &byte in bytes {
            if matches!(self.state, State::Frame) {
                let belongs = byte.is_ascii_alphanumeric() || b"+/:".contains(&byte);
                if belongs && self.line.len() < MAX_LINE_BYTES {
                    self.line.push(byte);
                    continue;
                }
                frame(&self.line);
                self.line.clear();
            }
            self.state = match (self.state, byte) {
                (State::Text(held), _) if byte == marker[held] => match held + 1 {
                    held if held == marker.len() => State::Frame,
                    held => State::Text(held),
                },
                (State::Frame | State::LineEnd, b'\r') => State::LineEnd,
                (State::Frame | State::LineEnd, b'\n') => State::Text(0),
                (state, _) => {
                    if let State::Text(held) = state {
                        shown.extend(&marker[..held]);
                    }
                    // The marker's first byte occurs nowhere else in it.
                    let begins = byte == marker[0];
                    shown.extend((!begins).then_some(byte));
                    State::Text(begins.into())
                }
            };
        }
    }

    /// Flushes what was held back, at the end of the stream.
    pub fn finish(&mut self, shown: &mut Vec<u8>, mut frame: impl FnMut(&[u8])) {
        match std::mem::take(&mut self.state) {
            State::Text(held) => shown.extend(&MARKER.as_bytes()[..held]),
            State::Frame => frame(&std::mem::take(&mut self.line)),
            State::LineEnd => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_leave_and_the_rest_stays_however_reads_are_cut() {
        let log = "~ ~~go\r\nhalf~gobare-trace:1:AB+/\r\r\n a line\r\n\r\n~~gobare-trace:1:C\x1b[0m\n\
                   ~gobare-trace:1:cut~gobare-trace:1:D\n~gobare";
        for read in 1..=log.len() {
            let (mut filter, mut shown, mut frames) = (Filter::default(), Vec::new(), Vec::new());
            let mut keep = |frame: &[u8]| frames.push(String::from_utf8(frame.into()).unwrap());
            for bytes in log.as_bytes().chunks(read) {
                filter.feed(bytes, &mut shown, &mut keep);
            }
            filter.finish(&mut shown, &mut keep);
            assert_eq!(shown, b"~ ~~go\r\nhalf a line\r\n\r\n~\x1b[0m\n~gobare");
            assert_eq!(frames, ["1:AB+/", "1:C", "1:cut", "1:D"]);
        }
    }

    #[test]
    fn a_prompt_is_shown_at_once() {
        let mut shown = Vec::new();
        Filter::default().feed(b"=> ", &mut shown, |_| unreachable!());
        assert_eq!(shown, b"=> ");
    }
}
