//! The raw zone: what each stream has landed, without loss.

mod buckets;
mod checkpoint;
mod discard;
mod extraction;
mod fields;
mod in_place;
mod land;
mod log;
mod mark;
mod passes;
mod ranges;
mod records;
mod recount;
mod replaced;
mod scale;
mod shared;
mod spool;
mod surplus;
mod tape;
mod verify;

pub(crate) use buckets::{Buckets, CHECKSUM_MODULUS};
pub use discard::discard;
pub(crate) use extraction::{Extraction, scale_of};
pub(crate) use fields::FieldWatch;
pub(crate) use land::Landing;
pub(crate) use log::{LandedFile, Log, Manifest};
pub(crate) use mark::{DAY, Mark, Marks, Range, SECOND};
pub(crate) use passes::{Pass, Passes};
pub(crate) use ranges::Ranges;
pub(crate) use records::of_reply;
pub(crate) use scale::{Scale, field_of};
pub(crate) use spool::{Spool, Spooled};
