//! The one place where a table changes: a compare-and-swap on the version that the work was planned from.

use std::collections::{HashMap, HashSet};

use deltalake_core::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{
    Action, Add, Metadata, MetadataExt, Protocol, Remove, StructType, contains_timestampntz, new_metadata,
};
use deltalake_core::logstore::CommitOrBytes;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use deltalake_core::{DeltaResult, DeltaTable, checkpoints};
use elt_compiler::internal::{Column, arrow_schema};
use serde_json::json;

use super::{DataFile, Files, ROWS_PROPERTY, STATE_PROPERTY, Snapshot, Table, TableState};
use crate::error::{Context, Result};
use crate::workspace::clock;

const CHECKPOINT_INTERVAL: u64 = 50;
const FEATURES: [&str; 3] = ["appendOnly", "invariants", "timestampNtz"];

/// What every strategy comes down to.
pub(crate) struct Change {
    pub(crate) columns: Vec<Column>,
    pub(crate) partition_by: Vec<String>,
    pub(crate) removed: Vec<DataFile>,
    /// Written and checked already.
    pub(crate) added: Files,
    /// Those of the state's kept files that were written for this change.
    pub(crate) newly_kept: Files,
    pub(crate) state: TableState,
}

impl Change {
    pub(crate) async fn discard(&self) {
        self.added.discard().await;
        self.newly_kept.discard().await;
    }
}

impl Table {
    /// Gives the new version, or `None` if another run committed first. Either way this is then the table as it is.
    /// After an error the commit may have landed, so its files must stay.
    pub(crate) async fn commit(&mut self, change: &Change) -> Result<Option<u64>> {
        let planned_from = self.state_hash().map(str::to_owned);
        let (hash, state_file) = change.state.write(&self.folder).await?;
        // A compaction that came first changed no row, so the work still holds unless it took a file that is to go.
        while self.state_hash() == planned_from.as_deref() && self.has_all(&change.removed) {
            let (protocol, metadata) =
                self.description(change, &hash).context(format_args!("cannot commit to {}", self.folder))?;
            let is_new = self.current.as_ref().is_none_or(|current| current.protocol != protocol);
            let actions = Vec::from_iter(
                is_new
                    .then(|| Action::Protocol(protocol.clone()))
                    .into_iter()
                    .chain([Action::Metadata(metadata.clone())]),
            );
            let mode = if change.removed.is_empty() { SaveMode::Append } else { SaveMode::Overwrite };
            let operation = DeltaOperation::Write { mode, partition_by: None, predicate: None };
            if let Some((version, files)) =
                self.append(operation, actions, &change.removed, &change.added.files).await?
            {
                self.advance(Snapshot { version, metadata, protocol, columns: change.columns.clone(), files }).await;
                return Ok(Some(version));
            }
        }
        state_file.discard().await;
        Ok(None)
    }

    /// Puts other files with the same rows in the place of some. False if another run has removed one of those.
    pub(super) async fn rearrange(
        &mut self,
        removed: &[DataFile],
        added: &[DataFile],
        target_size: u64,
    ) -> Result<bool> {
        while self.has_all(removed) {
            let operation = DeltaOperation::Optimize { predicate: None, target_size: target_size.cast_signed() };
            if let Some((version, files)) = self.append(operation, Vec::new(), removed, added).await?
                && let Some(current) = self.current.take()
            {
                self.advance(Snapshot { version, files, ..current }).await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_all(&self, files: &[DataFile]) -> bool {
        let live: HashSet<&String> = self.live_files().iter().map(|file| &file.path).collect();
        files.iter().all(|file| live.contains(&file.path))
    }

    /// Writes the log's next entry, and gives its version and files. If another is there, it reads the table anew.
    async fn append(
        &mut self,
        operation: DeltaOperation,
        mut actions: Vec<Action>,
        removed: &[DataFile],
        added: &[DataFile],
    ) -> Result<Option<(u64, Vec<DataFile>)>> {
        let version = self.current.as_ref().map_or(0, |current| current.version + 1);
        let (now, data_change) = (clock() / 1000, !matches!(operation, DeltaOperation::Optimize { .. }));
        actions.extend(removed.iter().map(|file| {
            Action::Remove(Remove {
                path: file.path.clone(),
                size: Some(file.size.cast_signed()),
                deletion_timestamp: Some(now),
                data_change,
                extended_file_metadata: Some(true),
                partition_values: Some(file.partition.clone().into_iter().collect()),
                ..Remove::default()
            })
        }));
        actions.extend(added.iter().map(|file| {
            Action::Add(Add {
                path: file.path.clone(),
                size: file.size.cast_signed(),
                modification_time: now,
                data_change,
                stats: file.statistics.clone(),
                partition_values: file.partition.clone().into_iter().collect(),
                ..Add::default()
            })
        }));
        let failed = format!("cannot commit to {}", self.folder);
        let entry = CommitData::new(actions, operation, HashMap::new(), Vec::new()).get_bytes().context(&failed)?;
        // `CommitBuilder` refuses non-null columns unless its own DataFusion checks them, which ours has done.
        let written =
            self.log.write_commit_entry(version, CommitOrBytes::LogBytes(entry.clone()), uuid::Uuid::nil()).await;
        if let Err(error) = written {
            // An error may follow a commit that landed, so look.
            match self.log.read_commit_entry(version).await {
                Ok(Some(found)) if found == entry => {}
                Ok(Some(_)) => {
                    self.refresh().await?;
                    let is_seen = self.current.as_ref().is_some_and(|current| current.version >= version);
                    return if is_seen { Ok(None) } else { Err(error).context(failed) };
                }
                _ => return Err(error).context(failed),
            }
        }
        let leaving: HashSet<&String> = removed.iter().map(|file| &file.path).collect();
        let staying = self.current.as_mut().map(|current| std::mem::take(&mut current.files)).unwrap_or_default();
        Ok(Some((
            version,
            staying.into_iter().filter(|file| !leaving.contains(&file.path)).chain(added.iter().cloned()).collect(),
        )))
    }

    async fn advance(&mut self, mut snapshot: Snapshot) {
        snapshot.sort_files();
        let version = self.current.insert(snapshot).version;
        if version > 0 && version.is_multiple_of(CHECKPOINT_INTERVAL) {
            // Without the checkpoint the table is only slower to open.
            let _ = self.checkpoint().await;
        }
    }

    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let Some(current) = &self.current else { return Ok(()) };
        let mut table = DeltaTable::new(self.log.clone());
        let written = async {
            table.load_version(current.version).await?;
            checkpoints::create_checkpoint(&table, None).await
        };
        written.await.context(format_args!("cannot write a checkpoint of {}", self.folder))
    }

    fn description(&self, change: &Change, state_hash: &str) -> DeltaResult<(Protocol, Metadata)> {
        let schema: StructType = arrow_schema(&change.columns, &[]).try_into_kernel()?;
        let needs_features = contains_timestampntz(schema.fields());
        let will_do =
            |own: &&Protocol| !needs_features || features(own).iter().any(|feature| feature == "timestampNtz");
        let own = self.current.as_ref().map(|current| &current.protocol).filter(will_do);
        let old = self.current.as_ref().map(|current| &current.metadata);
        let mut metadata = new_metadata(&schema, &change.partition_by, old.iter().flat_map(|old| old.configuration()))?;
        match old {
            Some(old) if old.partition_columns() == change.partition_by => {
                metadata = old.clone().with_schema(&schema)?
            }
            Some(old) => metadata = metadata.with_table_id(old.id().to_owned())?,
            None => {}
        }
        if old.is_none() || !change.removed.is_empty() || !change.added.files.is_empty() {
            metadata = metadata.add_config_key(ROWS_PROPERTY.to_owned(), state_hash.to_owned())?;
        }
        let protocol = own.cloned().map_or_else(|| protocol(needs_features), Ok)?;
        Ok((protocol, metadata.add_config_key(STATE_PROPERTY.to_owned(), state_hash.to_owned())?))
    }
}

/// The oldest protocol that will do, so that the most engines can read the table.
fn protocol(needs_features: bool) -> serde_json::Result<Protocol> {
    serde_json::from_value(match needs_features {
        true => {
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"], "writerFeatures": FEATURES})
        }
        false => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
    })
}

fn features(protocol: &Protocol) -> Vec<String> {
    protocol.writer_features().unwrap_or_default().iter().map(ToString::to_string).collect()
}

/// Another engine may have switched on a feature, such as deletion vectors, that our reads and writes would break.
pub(super) fn is_supported(protocol: &Protocol) -> bool {
    matches!(protocol.min_writer_version(), 1 | 2 | 7)
        && features(protocol).iter().all(|feature| FEATURES.contains(&feature.as_str()))
}
