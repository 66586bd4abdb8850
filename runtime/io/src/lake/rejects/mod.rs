//! Stores rejects as Parquet files in `_elt/rejects/TABLE/HASH`, under the zone of the rule that read them.
//! `HASH` is a hash of the names of the columns whose values the rule withholds.

mod erasure;
mod row;
mod store;
mod writer;

pub use erasure::{ErasureMark, RejectFate, RejectFiles, RejectRow};
pub use row::{StoredReject, WITHHELD_REASON, schema};
pub use store::RejectStore;
pub use writer::RejectWriter;
