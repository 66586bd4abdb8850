//! Our own scan of a table's Parquet files. It tests conditions and the keys of joins on the stored columns, and builds
//! record batches only from the rows that pass.
//!
//! It reads flat columns of files that we wrote, in one process. DataFusion's scan reads everything else, and is what
//! the differential test compares this one with.

mod conditions;
mod join_keys;
mod key_set;
mod node;
mod provider;
mod pruning;
mod risk;
mod selection;

pub(super) use conditions::move_into_scan;
pub(super) use join_keys::FilterByJoinKeys;
pub(super) use provider::{FilteredTable, ScanSettings};
