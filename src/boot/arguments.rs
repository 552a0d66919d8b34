//! The boot arguments.

#![forbid(unsafe_code)]

use core::num::NonZero;
use core::str::FromStr;
use core::time::Duration;

use gobare_devicetree::boot_words;

/// What the command line asks of the runtime.
#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    pub gomaxprocs: Option<NonZero<usize>>,
    pub schedtrace: Option<Duration>,
    pub scheddetail: bool,
    pub semihosting: bool,
    pub test: Option<usize>,
    pub trace: bool,
    pub flight_recorder: bool,
    pub trace_semihosting: bool,
    pub trace_buffer_bytes: Option<usize>,
    pub slice: Option<Duration>,
    pub pack_always: bool,
    pub poison: bool,
}

impl Arguments {
    /// Reads `line`, in which a later word overrides an earlier one. Words that are not ours are
    /// ignored; one of ours with a bad value goes to `on_error`, with what was expected.
    pub fn parse(line: &str, mut on_error: impl FnMut(&str, &str)) -> Self {
        let mut arguments = Self::default();
        for word in boot_words(line) {
            let debug = word
                .strip_prefix("GODEBUG=")
                .map(|list| list.trim_matches('"'));
            for setting in debug.unwrap_or(word).split(|c| c == ',' && debug.is_some()) {
                let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
                if let Err(expected) = arguments.set(debug.is_some(), name, value.trim_matches('"'))
                {
                    on_error(if debug.is_some() { word } else { setting }, expected);
                }
            }
        }
        arguments
    }

    fn set(&mut self, in_godebug: bool, name: &str, value: &str) -> Result<(), &'static str> {
        fn number<T: FromStr>(value: &str, expected: &'static str) -> Result<T, &'static str> {
            value.parse().map_err(|_| expected)
        }
        let switch = |expected| {
            matches!(value, "0" | "1")
                .then_some(value == "1")
                .ok_or(expected)
        };
        match (in_godebug, name) {
            (true, "schedtrace") => {
                let millis = number(value, "schedtrace takes a number of milliseconds")?;
                self.schedtrace = (millis != 0).then(|| Duration::from_millis(millis));
            }
            (true, "scheddetail") => self.scheddetail = switch("scheddetail takes 0 or 1")?,
            (true, _) => {}
            (_, "GOMAXPROCS") => {
                self.gomaxprocs = Some(number(value, "it takes a number from 1 up")?)
            }
            (_, "gobare.semihosting") => self.semihosting = switch("it takes 0 or 1")?,
            (_, "gobare.trace") => {
                self.trace = value == "flight" || switch("it takes 0, 1 or `flight`")?;
                self.flight_recorder = value == "flight";
            }
            (_, "gobare.trace_semihosting") => self.trace_semihosting = switch("it takes 0 or 1")?,
            (_, "gobare.trace_kib") => {
                let kib: NonZero<u32> = number(value, "it takes a number of KiB from 1 up")?;
                self.trace_buffer_bytes = Some(kib.get() as usize * 1024);
            }
            (_, "gobare.poison") => self.poison = switch("it takes 0 or 1")?,
            (_, "gobare.test") => self.test = Some(number(value, "it takes the number of a test")?),
            (_, "gobare.slice_us") => {
                let micros: NonZero<u32> =
                    number(value, "it takes a number of microseconds from 1 up")?;
                self.slice = Some(Duration::from_micros(micros.get().into()));
            }
            (_, "gobare.pack") => {
                self.pack_always = (value == "always")
                    .then_some(true)
                    .ok_or("it takes `always`")?;
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn parse(line: &str) -> (Arguments, Vec<String>) {
        let mut complaints = Vec::new();
        (
            Arguments::parse(line, |word, _| complaints.push(word.to_owned())),
            complaints,
        )
    }

    #[test]
    fn a_line_as_an_editor_saves_it_reads_like_a_clean_one() {
        let clean = parse("GOMAXPROCS=2 GODEBUG=schedtrace=250,scheddetail=1");
        assert_eq!(clean.0.gomaxprocs, NonZero::new(2));
        assert_eq!(clean.0.schedtrace, Some(Duration::from_millis(250)));
        assert!(clean.0.scheddetail && clean.1.is_empty());
        let saved = "\u{feff}GOMAXPROCS=\"2\"\tconsole=serial0,115200 GODEBUG=\"gctrace=1,schedtrace=250,scheddetail=1\"\r\n";
        assert_eq!(parse(saved), clean);
    }

    #[test]
    fn a_bad_value_is_named_and_changes_nothing() {
        let (arguments, complaints) =
            parse("GOMAXPROCS=3 GOMAXPROCS=0 GODEBUG=schedtrace=soon gobare.pack quiet");
        assert_eq!(
            arguments,
            Arguments {
                gomaxprocs: NonZero::new(3),
                ..Arguments::default()
            }
        );
        assert_eq!(
            complaints,
            ["GOMAXPROCS=0", "GODEBUG=schedtrace=soon", "gobare.pack"]
        );
    }
}
