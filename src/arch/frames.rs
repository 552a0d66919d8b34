//! The frame-pointer chain.

use core::arch::asm;

/// The frame record of the function that this is inlined into.
#[inline(always)]
pub fn current() -> usize {
    let frame;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, x29", out(reg) frame, options(nomem, nostack, preserves_flags)) };
    frame
}

/// The address of each call that leads to the record at `frame`, innermost first.
///
/// `read` gives the word at an address, or `None` where there is none to trust.
pub fn calls(
    frame: usize,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Calls<impl FnMut(usize) -> Option<[usize; 2]>> {
    calls_by_record(frame, move |frame| {
        let caller = (frame != 0 && frame.is_multiple_of(8)).then(|| read(frame))??;
        Some([caller, read(frame.checked_add(8)?)?])
    })
}

/// Like [`calls`], but `read` gives both words of the record at an address, which may be any number.
pub fn calls_by_record<R: FnMut(usize) -> Option<[usize; 2]>>(frame: usize, read: R) -> Calls<R> {
    Calls { frame, read }
}

/// See [`calls`]. A damaged chain can be a cycle, so take a bounded number.
pub struct Calls<R> {
    frame: usize,
    read: R,
}

impl<R> Calls<R> {
    /// Whether the walk has reached the record that ends a whole chain.
    pub fn is_complete(&self) -> bool {
        self.frame == 0
    }
}

impl<R: FnMut(usize) -> Option<[usize; 2]>> Iterator for Calls<R> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let [caller, return_address] = (self.read)(self.frame)?;
        self.frame = caller;
        // The outermost function was jumped to, not called.
        (caller != 0).then(|| return_address.wrapping_sub(4))
    }
}
