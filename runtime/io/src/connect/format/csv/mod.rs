//! CSV. One thread splits the file into blocks of whole records, and each block is converted directly to Arrow.

mod blocks;
mod error;
mod grid;
mod layout;
mod malformed;
mod reader;
mod records;
mod sample;
mod split;
mod stops;
#[cfg(test)]
mod tests;
mod width;

pub(super) use malformed::FieldFinder;
pub(super) use reader::Csv;
pub use sample::first_rows;
