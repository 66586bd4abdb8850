//! Reads and writes a table's Delta log.
//!
//! We replay the log ourselves, because `deltalake-core` skips an empty entry and accepts a truncated one. Both would
//! lose rows without an error. `tests/python/test_damage.py` has these cases.

mod checkpoint;
mod entry;
mod folder;
mod forget;
mod replay;
mod truncated;

pub(super) use entry::{FileAction, LogEntry, NewEntry};
pub(super) use folder::DeltaLog;
pub(super) use replay::Replayed;
