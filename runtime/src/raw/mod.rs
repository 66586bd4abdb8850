//! The raw zone: what each stream has landed, without loss.

mod discard;
mod extraction;
mod fields;
mod land;
mod log;
mod mark;
mod ranges;
mod records;
mod scale;
mod spool;
mod surplus;
mod verify;

pub use discard::discard;
pub(crate) use extraction::{Extraction, scale_of};
pub(crate) use fields::FieldWatch;
pub(crate) use land::Landing;
pub(crate) use log::{LandedFile, Log, Manifest};
pub(crate) use mark::{DAY, Mark, Marks, Range, SECOND};
pub(crate) use ranges::Ranges;
pub(crate) use records::of_reply;
pub(crate) use scale::{Scale, field_of};
pub(crate) use spool::{Spool, Spooled};
