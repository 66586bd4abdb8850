//! The one place where a table changes: a compare-and-swap on the version that the work was planned from.

use std::collections::{HashMap, HashSet};

use deltalake_core::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{Action, Add, MetadataExt, Protocol, StructType, contains_timestampntz, new_metadata};
use deltalake_core::logstore::{CommitOrBytes, commit_uri_from_version};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use deltalake_core::{DeltaResult, DeltaTable, checkpoints};
use elt_compiler::internal::{Column, arrow_schema};
use object_store::ObjectStoreExt;
use serde_json::json;

use super::{DataFile, Files, STATE_PROPERTY, Table, TableState};
use crate::error::{Context, Result};
use crate::workspace::clock;

const CHECKPOINT_INTERVAL: u64 = 50;
const FEATURES: [&str; 3] = ["appendOnly", "invariants", "timestampNtz"];

/// What every strategy comes down to.
pub(crate) struct Change<'a> {
    pub(crate) columns: &'a [Column],
    pub(crate) partition_by: &'a [String],
    pub(crate) removed: Vec<DataFile>,
    /// Written and checked already.
    pub(crate) added: Files,
    /// Those of the state's kept files that were written for this change.
    pub(crate) newly_kept: Files,
    pub(crate) state: TableState,
}

impl Change<'_> {
    pub(crate) async fn discard(&self) {
        self.added.discard().await;
        self.newly_kept.discard().await;
    }
}

impl Table {
    /// Gives the new version, or `None` if another run committed first.
    pub(crate) async fn commit(&self, change: Change<'_>) -> Result<Option<u64>> {
        let version = self.current.as_ref().map_or(0, |current| current.version() + 1);
        let failed = format!("cannot commit to {}", self.folder);
        let (hash, state_file) = match change.state.write(&self.folder).await {
            Ok(written) => written,
            Err(error) => {
                change.discard().await;
                return Err(error);
            }
        };
        let entry = self.log_entry(&change, &hash).context(&failed)?;
        // `CommitBuilder` refuses non-null columns unless its own DataFusion checks them, which ours has done.
        let written =
            self.log.write_commit_entry(version, CommitOrBytes::LogBytes(entry.clone()), uuid::Uuid::nil()).await;
        if let Err(error) = written {
            // An error may follow a commit that landed, so look.
            let found = match self.log.object_store(None).get(&commit_uri_from_version(Some(version))).await {
                Ok(found) => found.bytes().await.context(&failed)?,
                Err(_) => return Err(error).context(failed),
            };
            if found != entry {
                state_file.discard().await;
                change.discard().await;
                return Ok(None);
            }
        }
        if version > 0 && version.is_multiple_of(CHECKPOINT_INTERVAL) {
            // Without the checkpoint the table is only slower to open.
            let _ = self.checkpoint(version).await;
        }
        Ok(Some(version))
    }

    async fn checkpoint(&self, version: u64) -> DeltaResult<()> {
        let mut table = DeltaTable::new(self.log.clone());
        table.load_version(version).await?;
        checkpoints::create_checkpoint(&table, None).await
    }

    fn log_entry(&self, change: &Change, state_hash: &str) -> DeltaResult<bytes::Bytes> {
        let schema: StructType = arrow_schema(change.columns, &[]).try_into_kernel()?;
        let current = self.current.as_ref().map(|current| &current.delta);
        let mut actions = Vec::new();
        let needs_features = contains_timestampntz(schema.fields());
        if current.is_none_or(|current| {
            needs_features && !features(current.protocol()).iter().any(|feature| feature == "timestampNtz")
        }) {
            actions.push(Action::Protocol(protocol(needs_features)?));
        }
        let mut metadata = new_metadata(
            &schema,
            change.partition_by,
            current.iter().flat_map(|current| current.metadata().configuration()),
        )?;
        match current.map(|current| current.metadata()) {
            Some(old) if old.partition_columns() == change.partition_by => {
                metadata = old.clone().with_schema(&schema)?
            }
            Some(old) => metadata = metadata.with_table_id(old.id().to_owned())?,
            None => {}
        }
        actions.push(Action::Metadata(metadata.add_config_key(STATE_PROPERTY.to_owned(), state_hash.to_owned())?));
        let leaving: HashSet<&str> = change.removed.iter().map(|file| file.path.as_str()).collect();
        let removed = current
            .into_iter()
            .flat_map(|current| current.log_data())
            .filter(|file| leaving.contains(file.path().as_ref()));
        actions.extend(removed.map(|file| Action::Remove(file.remove_action(true))));
        actions.extend(change.added.files.iter().map(|file| {
            Action::Add(Add {
                path: file.path.clone(),
                size: file.size.cast_signed(),
                modification_time: clock() / 1000,
                data_change: true,
                stats: file.statistics.clone(),
                partition_values: file.partition.clone().into_iter().collect(),
                ..Add::default()
            })
        }));
        let mode = if change.removed.is_empty() { SaveMode::Append } else { SaveMode::Overwrite };
        let operation = DeltaOperation::Write { mode, partition_by: None, predicate: None };
        Ok(CommitData::new(actions, operation, HashMap::new(), Vec::new()).get_bytes()?)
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
