//! Who runs next, and who must give up a core.
//!
//! [`pick`] chooses among what a core has at hand. [`tick`] ends time slices, and [`preempt`] takes
//! the core from a running goroutine. [`core_priority`] finds a core for an urgent one, and
//! [`timers`] decides when a timer fires. The rest are the ways in which a program bends those rules:
//! [`pin`], [`blocking`] and [`boost`].

pub mod blocking;
pub mod boost;
pub mod core_priority;
pub mod pick;
pub mod pin;
pub mod preempt;
pub mod tick;
pub mod timers;
pub mod turns;
