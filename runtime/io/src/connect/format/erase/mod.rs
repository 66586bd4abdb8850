//! Finds the records of a file that hold an erased value, and writes the file again without them.
//!
//! A value is matched as its declared column reads it. The new file is then read back, and must give the same rows on
//! the same lines as the old one did for all other records.

mod archive;
mod eraser;
mod error;
mod rewrite;
mod search;
mod table;
mod text;
mod text_io;

pub use eraser::{RawContent, RecordEraser};
pub use rewrite::{Placeholders, RewriteOutcome};
pub use search::FoundRecords;
