//! Runs the keyed steps `dedupe`, `merge` and `history`, in the same way for a first build and for one more batch.
//!
//! The new rows and the stored rows with the same keys go through one sort, which spills to disk. Then, one key at a
//! time, the step works out which rows the table should have, and writes only the difference.
//!
//! Some rows do not belong in the table, but affect later batches: deleted keys, and versions that changed nothing.
//! They are stored in *kept files* beside the table.

mod changes;
mod commits;
mod history;
mod key_filter;
mod keys;
mod row;
mod sorted_rows;
mod step;
mod stored;
mod tags;
mod timeline;
mod trace;

pub(crate) use changes::FoldResult;
pub(crate) use key_filter::KeySummary;
pub(crate) use step::{FoldPartitioning, FoldStep};
pub(crate) use tags::{FoldSchemas, KEPT_COLUMNS};
pub(crate) use timeline::Timeline;
pub(crate) use trace::FoldTrace;
