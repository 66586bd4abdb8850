//! The raw zone: what each stream has landed, byte for byte.

mod land;
mod log;

pub(crate) use land::Landing;
pub(crate) use log::{Log, Manifest};
