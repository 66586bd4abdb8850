//! Reads a table's own Parquet files one column chunk at a time, and leaves dictionaries in place. A scan can then test
//! each distinct value once, and copy only the rows that it keeps.

mod cache;
mod chunk;
mod dictionary;
mod narrow;
mod row_group;

pub use cache::ChunkCache;
pub use chunk::DecodedChunk;
pub use row_group::{ChunkStatistics, RowGroup};
