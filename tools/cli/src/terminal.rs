//! Forwards standard input to the guest, with the terminal in raw mode.
#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::thread;

use rustix::process::getpgrp;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp,
    tcsetattr,
};

/// The value that switches a special key off.
const DISABLED: u8 = if cfg!(target_os = "linux") { 0 } else { 0xff };

/// While this lives, every key but Ctrl-C goes to the guest as it is typed.
pub struct Keyboard {
    saved: Option<Termios>,
}

impl Keyboard {
    /// Copies standard input to `guest`, be it a terminal, a pipe or a file.
    pub fn connect(mut guest: impl Write + Send + 'static) -> io::Result<Self> {
        let stdin = io::stdin();
        // A background job that touched its terminal would be stopped.
        if tcgetpgrp(&stdin).is_ok_and(|foreground| foreground != getpgrp()) {
            return Ok(Self { saved: None });
        }
        let saved = tcgetattr(&stdin).ok();
        if let Some(mut raw) = saved.clone() {
            raw.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
            raw.input_modes -= InputModes::ICRNL | InputModes::IXON;
            raw.special_codes[SpecialCodeIndex::VQUIT] = DISABLED;
            raw.special_codes[SpecialCodeIndex::VSUSP] = DISABLED;
            raw.special_codes[SpecialCodeIndex::VMIN] = 1;
            raw.special_codes[SpecialCodeIndex::VTIME] = 0;
            tcsetattr(&stdin, OptionalActions::Now, &raw)?;
        }
        // A read of standard input cannot be cancelled, so this thread ends with the process.
        // `dyn` keeps `copy` from using splice(2), which can hold the pipe's lock against its
        // reader while it waits for a key.
        thread::spawn(move || io::copy(&mut stdin.lock(), &mut guest as &mut dyn Write));
        Ok(Self { saved })
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            // This fails only if the terminal has gone.
            _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
        }
    }
}
