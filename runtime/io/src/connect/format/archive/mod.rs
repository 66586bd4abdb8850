//! Zip archives. The entries that `member` matches are unpacked as they are read, and each is read as a file of the
//! stream's format.

mod entries;
mod error;
mod reader;
mod unpack;

pub use entries::{Archive, ArchiveEntry};
pub(super) use reader::Zipped;
