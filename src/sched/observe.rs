//! Where the scheduler tells an observer what it does.
//!
//! A core with the `TRACE` attention bit takes the slow paths, and they call these. A hook about a
//! goroutine comes before that goroutine is published to other cores. A core that must give up its
//! P does so before it reports that its goroutine has stopped.

use super::WaitReason;
use super::g::GPtr;
use super::p::P;
use crate::arch::vectors::Frame;
use crate::cpu::{Guard, Guarded};
use crate::machine::Source;

/// Why a goroutine that could go on running does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Yield,
    SliceOver,
    Outranked,
    /// It came out of `blocking` and found no P.
    NoProc,
}

/// `g` is about to be queued. If it has no stack and never waited, it is new.
pub fn readied(_: &Guard, _g: GPtr) {}
pub fn started(_: &Guard, _g: GPtr) {}
/// The running goroutine is about to wait, perhaps with a spin lock held.
pub fn parking(_: Guarded, _: WaitReason) {}
pub fn stopped(_: &Guard, _g: GPtr, _: Stop) {}
/// The running goroutine has returned. This is on the fast path.
pub fn finished(_: &Guard) {}
/// `g` is about to give up the P: on entering `blocking`, and whenever it is resumed inside.
pub fn blocking_entered(_: &Guard, _g: GPtr) {}
/// The running goroutine has left `blocking`, with a P if it could get one.
pub fn blocking_left(_: &Guard) {}
pub fn proc_taken(_: &Guard, _: &P) {}
pub fn proc_left(_: &Guard, _: &P) {}
pub fn procs_resized(_: &Guard, _count: usize) {}
pub fn stole(_: &Guard, _victim: &P, _count: usize) {}
pub fn interrupt(_: &Guard, _: Source) {}
pub fn tick(_: &Guard, _interrupted: &Frame) {}
