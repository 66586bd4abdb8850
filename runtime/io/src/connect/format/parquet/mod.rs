//! Parquet, read a page at a time.

mod reader;
mod rewritten;
mod spark;

pub(super) use reader::open;
pub(super) use rewritten::{REWRITTEN_MARK, open_or_rewritten};
