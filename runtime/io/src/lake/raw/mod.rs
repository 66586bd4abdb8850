//! The raw zone: what each stream has landed, without loss.

mod changes;
mod erased_values;
mod erasure;
mod file;
mod log;
mod manifest;
mod mark;
mod removal;
mod replaced;
mod resume;
mod row_set;
mod verify;

pub use changes::{BatchChanges, COMMITTED_AT};
pub(crate) use changes::{Capture, OPERATION, POSITION_FILE};
pub use erased_values::{ErasedValues, canonical_texts, is_field_separator, masked_fields, masked_name};
pub use erasure::{Erasure, RewrittenFile, add_erased, new_values};
pub use file::{LandedFile, Original};
pub use log::{ManifestLog, has_manifest};
pub use manifest::Manifest;
pub(crate) use manifest::{ReplacedRecords, WatermarkCoverage};
pub(crate) use mark::WatermarkSummary;
pub use mark::{DAY, SECOND, WatermarkRange, WatermarkValue};
pub(crate) use resume::NewestBatch;
pub use resume::ResumeState;
pub use row_set::RowSet;
