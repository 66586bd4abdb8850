//! The only code that changes a table. A commit is a compare-and-swap: it succeeds only if the table still has the
//! state that the work was planned from.

use std::collections::HashSet;
use std::time::Instant;

use deltalake_core::DeltaResult;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::{Metadata, MetadataExt, Protocol, StructType, contains_timestampntz, new_metadata};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use elt_plan::{Column, arrow_schema};
use object_store::PutMode;

use super::data_file::DataFile;
use super::errors::TableError;
use super::files::DataFiles;
use super::log::NewEntry;
use super::open::Table;
use super::properties::{FILES_PROPERTY, HISTORY_PROPERTY, PURGE_PROPERTY, ROWS_PROPERTY, STATE_PROPERTY};
use super::protocol::{features, oldest_protocol};
use super::provenance::{Provenance, describe_files};
use super::record::FileChanges;
use super::snapshot::Snapshot;
use super::state::TableState;
use super::stored_types::log_schema;
use crate::base::{Context, Result, elapsed_ms};

const CHECKPOINT_INTERVAL: u64 = 50;

/// The result of every strategy: the files to add and remove, and the new state.
pub struct TableChange {
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
    pub removed: Vec<DataFile>,
    /// These files have been written, and their rows have passed every check.
    pub added: DataFiles,
    /// The kept files in `state` that were written for this change.
    pub newly_kept: DataFiles,
    /// The change files and the files of totals that were written for this change.
    pub derived: DataFiles,
    /// Files with exactly the rows that are added and removed, if `added` and `removed` have others too.
    pub record: Option<FileChanges>,
    pub state: TableState,
    /// For a copy of another table, that table's value of `elt.rows`.
    pub rows_id: Option<String>,
}

impl TableChange {
    fn changes_rows(&self) -> bool {
        let has_files = !self.removed.is_empty() || !self.added.files.is_empty();
        self.record.as_ref().map_or(has_files, |record| !record.is_empty())
    }

    pub async fn discard(&self) {
        self.added.discard().await;
        self.newly_kept.discard().await;
        self.derived.discard().await;
    }
}

impl Table {
    /// A change that only replaces the state.
    pub fn change(&self, columns: Vec<Column>, partition_by: Vec<String>, state: TableState) -> Result<TableChange> {
        let (added, newly_kept, derived) = (self.files(Vec::new()), self.kept(Vec::new())?, self.files(Vec::new()));
        let (removed, record, rows_id) = Default::default();
        Ok(TableChange { columns, partition_by, removed, added, newly_kept, derived, record, state, rows_id })
    }

    /// Whether a change keeps the table's columns and partitioning, so that its rows can be compared with the old ones.
    pub fn has_shape_of(&self, change: &TableChange) -> bool {
        self.current.as_ref().is_some_and(|current| {
            arrow_schema(&current.columns, &[]) == arrow_schema(&change.columns, &[])
                && current.metadata.partition_columns() == change.partition_by
        })
    }

    /// Returns the new version, or `None` if another run committed first. In both cases `self` is up to date
    /// afterwards.
    ///
    /// After an error the commit may still have succeeded, so the caller must not remove the change's files.
    pub async fn commit(&mut self, change: &TableChange) -> Result<Option<u64>> {
        let (planned_from, last_purge) = (self.state_hash().map(str::to_owned), self.last_purge());
        let record = change.record.as_ref().filter(|record| !record.is_empty()).map(FileChanges::without_statistics);
        let (state, hash, state_file) = change.state.write(&self.folder, record).await?;
        if self.replaces_log {
            self.remove_damaged_log().await?;
        }
        // If a compaction commits first, try again. It changes no row, so this change is still valid, unless the
        // compaction replaced a file that this change removes.
        while self.state_hash() == planned_from.as_deref() && self.has_all(&change.removed) {
            if let Err(error) = self.check_allowed(change) {
                state_file.discard().await;
                change.discard().await;
                return Err(error);
            }
            let (protocol, metadata) = self
                .protocol_and_metadata(change, &state, &hash)
                .context(format_args!("cannot commit to {}", self.folder))?;
            let is_new = self.current.as_ref().is_none_or(|current| current.protocol != protocol);
            let mode = if change.removed.is_empty() { SaveMode::Append } else { SaveMode::Overwrite };
            let entry = NewEntry {
                operation: DeltaOperation::Write { mode, partition_by: None, predicate: None },
                protocol: is_new.then(|| protocol.clone()),
                metadata,
                removed: &change.removed,
                added: &change.added.files,
                changes_rows: change.changes_rows(),
                repairs: self.has_damaged_files || self.foreign_change().is_some() || self.may_be_changed(),
            };
            if let Some(version) = self.append(entry, protocol, change.columns.clone()).await? {
                return Ok(Some(version));
            }
        }
        state_file.discard().await;
        // The caller would try again with the same staged files.
        if self.last_purge() != last_purge && change.state.slices.is_some() {
            return Err(TableError::Purged { table: self.name.clone() }.into());
        }
        Ok(None)
    }

    fn last_purge(&self) -> String {
        self.current.as_ref().map_or("", |current| current.property(PURGE_PROPERTY)).to_owned()
    }

    fn check_allowed(&self, change: &TableChange) -> Result<()> {
        let Some(current) = &self.current else { return Ok(()) };
        if current.property("delta.appendOnly").eq_ignore_ascii_case("true") && !change.removed.is_empty() {
            return Err(TableError::AppendOnly { folder: self.folder.to_string() }.into());
        }
        match self.foreign_change() {
            // A change that removes every file also removes the other writer's rows.
            Some(foreign) if change.removed.len() < current.files.len() => {
                Err(TableError::ChangedDuringAttempt { change: foreign }.into())
            }
            _ => Ok(()),
        }
    }

    /// Replaces some files by others with the same rows. Returns false if another run has removed one of the old files.
    pub(super) async fn commit_same_rows(
        &mut self,
        removed: &[DataFile],
        added: &[DataFile],
        target_size: u64,
    ) -> Result<bool> {
        let last_purge = self.last_purge();
        // Any commit of ours records all the table's rows as ours, so do not commit after another writer's change.
        while self.has_all(removed)
            && self.last_purge() == last_purge
            && let Some(current) = &self.current
            && let Provenance::Ours { .. } = current.provenance
        {
            let operation = DeltaOperation::Optimize { predicate: None, target_size: target_size.cast_signed() };
            let entry = NewEntry {
                operation,
                protocol: None,
                metadata: current.metadata.clone(),
                removed,
                added,
                changes_rows: false,
                repairs: false,
            };
            let (protocol, columns) = (current.protocol.clone(), current.columns.clone());
            if self.append(entry, protocol, columns).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_all(&self, files: &[DataFile]) -> bool {
        let live: HashSet<&String> = self.live_files().iter().map(|file| &file.path).collect();
        files.iter().all(|file| live.contains(&file.path))
    }

    /// Writes the log's next entry, and returns its version. If another writer has taken that version, it reads the
    /// table again and returns `None`.
    pub(super) async fn append(
        &mut self,
        mut entry: NewEntry<'_>,
        protocol: Protocol,
        columns: Vec<Column>,
    ) -> Result<Option<u64>> {
        let version = self.current.as_ref().map_or(0, |current| current.version + 1);
        let leaving: HashSet<&String> = entry.removed.iter().map(|file| &file.path).collect();
        let staying = self.live_files().iter().filter(|file| !leaving.contains(&file.path));
        let files: Vec<DataFile> = staying.chain(entry.added).cloned().collect();
        let failed = format!("cannot commit to {}", self.folder);
        entry.metadata =
            entry.metadata.add_config_key(FILES_PROPERTY.to_owned(), describe_files(&files)).context(&failed)?;
        let (file, bytes) = (self.log.entry_file(version)?, entry.encode().context(&failed)?);
        let (added, removed, start) = (entry.added.len(), entry.removed.len(), Instant::now());
        tracing::debug!(table = self.name, version, added, removed, "committing");
        // The library's `CommitBuilder` would retry on top of another run's commit. It also refuses non-null columns
        // unless its own DataFusion checks them. So write the entry directly.
        if let Err(error) = file.store.put_opts(&file.path, bytes.clone().into(), PutMode::Create.into()).await {
            // A write can succeed and still return an error, so read what is stored.
            match file.read().await {
                Ok(Some(found)) if found == bytes => {}
                Ok(Some(_)) => {
                    tracing::info!(table = self.name, version, "another writer committed first");
                    self.refresh().await?;
                    let is_seen = self.current.as_ref().is_some_and(|current| current.version >= version);
                    return if is_seen { Ok(None) } else { Err(error).context(failed) };
                }
                _ => return Err(error).context(failed),
            }
        }
        tracing::debug!(table = self.name, version, elapsed_ms = elapsed_ms(start), "committed");
        let checkpoint = self.current.as_ref().and_then(|current| current.checkpoint);
        let (provenance, metadata) = (Provenance::Ours { since: version }, entry.metadata);
        self.current
            .insert(Snapshot { version, checkpoint, provenance, metadata, protocol, columns, files })
            .sort_files();
        // The commit has succeeded, so these failures are only logged. With an older record, fewer lost entries are
        // detected. Without the checkpoint, the table is slower to open.
        if let Err(error) = self.record_newest().await {
            tracing::debug!(table = self.name, kind = ?error.kind(), "could not record the newest version");
        }
        self.try_update_iceberg().await;
        if version > 0
            && version.is_multiple_of(CHECKPOINT_INTERVAL)
            && let Err(error) = self.checkpoint().await
        {
            tracing::debug!(table = self.name, kind = ?error.kind(), "could not write a checkpoint");
        }
        Ok(Some(version))
    }

    pub(super) fn protocol_and_metadata(
        &self,
        change: &TableChange,
        state: &TableState,
        state_hash: &str,
    ) -> DeltaResult<(Protocol, Metadata)> {
        let schema: StructType = (&log_schema(&arrow_schema(&change.columns, &[]))).try_into_kernel()?;
        let needs_features = contains_timestampntz(schema.fields());
        let is_enough = |existing: &&Protocol| {
            !needs_features || features(existing).iter().any(|feature| feature == "timestampNtz")
        };
        let existing = self.current.as_ref().map(|current| &current.protocol).filter(is_enough);
        let old = self.current.as_ref().map(|current| &current.metadata);
        let mut metadata = new_metadata(&schema, &change.partition_by, old.iter().flat_map(|old| old.configuration()))?;
        match old {
            Some(old) if old.partition_columns() == change.partition_by => {
                metadata = old.clone().with_schema(&schema)?
            }
            Some(old) => metadata = metadata.with_table_id(old.id().to_owned())?,
            None => {}
        }
        let has_other_rows = old.is_none() || self.may_be_changed() || change.changes_rows();
        if let Some(rows) = change.rows_id.as_deref().or(has_other_rows.then_some(state_hash)) {
            metadata = metadata.add_config_key(ROWS_PROPERTY.to_owned(), rows.to_owned())?;
        }
        if state.history.is_some() {
            metadata = metadata.add_config_key(HISTORY_PROPERTY.to_owned(), serde_json::to_string(state)?)?;
        } else if metadata.configuration().contains_key(HISTORY_PROPERTY) {
            metadata = metadata.remove_config_key(HISTORY_PROPERTY)?;
        }
        let protocol = existing.cloned().map_or_else(|| oldest_protocol(needs_features), Ok)?;
        Ok((protocol, metadata.add_config_key(STATE_PROPERTY.to_owned(), state_hash.to_owned())?))
    }
}
