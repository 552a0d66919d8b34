//! Device drivers. They use only gobare's public API, so each is also a model for your own.

pub mod virtio;
