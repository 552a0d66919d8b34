//! Diagnostics: what goroutines are doing, and the reports of fatal errors.

pub mod dump;
mod exception;
pub mod goroutines;
pub mod report;
pub mod schedtrace;
pub mod stop;
