//! A rule's Delta table, and the state that records what it was built from.
//!
//! `open.rs` defines `Table` and reads it. `commit`, `changes`, `compact`, `copy`, `earlier`, `vacuum`, `purge`,
//! `repair`, `verify` and `mirror` each add one operation on an open table. The other modules do not know `Table`.

mod bounds;
mod changes;
mod commit;
mod compact;
mod compare;
mod conform;
mod copy;
mod data_file;
mod decoded;
mod earlier;
mod errors;
mod field_ids;
mod files;
mod group_rewrite;
mod iceberg;
mod log;
mod lost_manifests;
mod mirror;
mod newest;
mod open;
mod parquet;
mod position;
mod properties;
mod protocol;
mod provenance;
mod purge;
mod record;
mod repair;
mod rewrite;
mod scan;
mod selected;
mod skipping;
mod snapshot;
mod staged;
mod state;
mod statistics;
mod stored_types;
mod vacuum;
mod verify;
mod writer;

pub use bounds::Bounds;
pub(crate) use changes::{ChangedRows, Operation, RowOperations};
pub use commit::TableChange;
pub use compact::Compaction;
pub use compare::Comparison;
pub use data_file::DataFile;
pub use decoded::{ChunkCache, ChunkStatistics, DecodedChunk, RowGroup};
pub use files::DataFiles;
pub use lost_manifests::{StreamInput, replays_extracts};
pub use mirror::remove_unwanted_iceberg;
pub use open::Table;
pub use position::InputPosition;
pub use record::{FileChanges, is_worth_recording};
pub use rewrite::{Rewrite, Rewritten};
pub use scan::ParquetFiles;
pub use skipping::RowRanges;
pub use staged::StagedSlice;
pub use state::{Declared, HistoryState, KEPT, SeenManifests, SliceState, TOTALS, TableState, TotalsFiles};
pub use vacuum::ORPHAN_GRACE_PERIOD;
pub use writer::{FileLayout, file_bytes};

pub use self::parquet::{FILE_BYTES, ParquetWriter};
pub(crate) use self::parquet::{ParquetReader, is_written_by_us};
