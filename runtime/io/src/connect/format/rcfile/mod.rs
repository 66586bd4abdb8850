//! Hive's RCFile, read a row group at a time.
//!
//! The file holds the bytes of each cell, and no names or types. A SerDe decides what those bytes mean: `columnar.rs`
//! and `lazy_binary.rs` are Hive's two.

mod arrays;
mod codec;
mod columnar;
mod container;
mod detect;
mod error;
mod hive_type;
mod lazy_binary;
mod reader;
mod rewrite;
mod row_group;
mod survey;
mod writable;

pub use container::has_header;
pub(super) use reader::RcFile;
pub(super) use rewrite::copy_without;
pub use survey::{Survey, SurveyedColumn, survey};
