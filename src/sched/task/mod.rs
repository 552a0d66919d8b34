//! A goroutine and its life: [`spawn`] makes one, [`park`] stops it, [`ready`] wakes it, and
//! [`exit`] ends it. [`state`] has every change of state.

pub mod assist;
pub mod attrs;
pub mod exit;
pub mod g;
pub mod held;
mod join;
pub mod local;
pub mod pack_always;
pub mod park;
pub mod ready;
pub mod reason;
pub mod registry;
pub mod reserve;
pub mod spawn;
pub mod stacks;
pub mod state;
pub mod switch;
