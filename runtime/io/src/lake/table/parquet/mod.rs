//! Writes and reads Parquet files that have a checksum for each column chunk.

mod checksums;
mod column;
mod decode;
mod pages;
mod reader;
mod removal;
mod row_group;
mod runs;
#[cfg(test)]
mod tests;
mod values;
mod writer;

pub(super) use decode::some_texts;
pub(crate) use reader::{ParquetReader, REMEDY, ReaderFactory};
pub(super) use removal::remove_from_group;
pub(super) use row_group::ColumnRows;
pub(super) use runs::read_runs;
pub(crate) use writer::is_written_by_us;
pub use writer::{FILE_BYTES, ParquetWriter};
