//! The atomics of all model-checked code: the real ones, or loom's.

#[cfg(not(all(loom, test)))]
pub use core::sync::atomic::*;
#[cfg(all(loom, test))]
pub use loom::sync::atomic::*;

/// An `AtomicUsize` whose `new` is `const` under loom too.
#[cfg(not(all(loom, test)))]
pub type Word = AtomicUsize;
#[cfg(all(loom, test))]
pub use super::modelled::Word;

/// Defines a function that is `const` except under loom, whose types are made at run time.
macro_rules! const_unless_loom {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(all(loom, test)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(loom, test))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use const_unless_loom;
