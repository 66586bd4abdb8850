//! Removes all that a table's folder holds of its earlier versions, after rows have been erased.

use std::collections::HashSet;
use std::time::SystemTime;

use deltalake_core::kernel::MetadataExt;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use elt_plan::Node;

use super::iceberg::MetadataFolder;
use super::log::NewEntry;
use super::mirror::remove_unwanted_iceberg;
use super::newest::NEWEST_PATH;
use super::open::Table;
use super::properties::PURGE_PROPERTY;
use super::vacuum::is_ours;
use crate::base::{Cancellation, Context, Error, Result, unique_name};
use crate::lake::catalog::Catalog;

impl Table {
    /// Leaves only the current version: its files, its state and a checkpoint. No row changes.
    pub async fn purge(catalog: &Catalog, node: &Node, cancel: &Cancellation) -> Result<()> {
        // These files are older than the commit below, after which no run that has written one of them can commit.
        let (listed, started) = (catalog.folder_of(node)?.tree(None).await?, SystemTime::now());
        let mut table = Table::open(catalog, node).await?;
        let version = loop {
            cancel.check()?;
            if let Some(version) = table.commit_purge().await? {
                break version;
            }
        };
        table.log.forget_before(version, cancel).await?;
        remove_unwanted_iceberg(catalog, node).await?;
        if let Some(iceberg) = &mut table.iceberg {
            // Manifests hold bounds and partition values. Without them, the next version starts with none of the old.
            let newest = iceberg.newest().await?.number;
            MetadataFolder::new(&table.folder)?.remove_through(newest, &HashSet::new()).await?;
            Table::open(catalog, node).await?.update_iceberg().await?;
        }

        let mut needed = HashSet::from([NEWEST_PATH.to_owned()]);
        if let Some(current) = &table.current {
            needed.extend(current.files.iter().map(|file| file.path.clone()));
            table.add_state_paths(&current.metadata, &mut needed).await?;
        }
        // On a disk that ignores case, the partitions `North` and `north` share a folder.
        let needed: HashSet<String> = needed.iter().map(|path| path.to_lowercase()).collect();
        for (path, _) in &listed {
            if is_ours(path) && !needed.contains(&path.to_lowercase()) {
                cancel.check()?;
                table.folder.file(path)?.remove().await?;
            }
        }
        table.folder.remove_drafts(started);
        remove_empty_partitions(&table);
        Ok(())
    }

    /// Commits the same state without its record of changed rows. Returns `None` if another run has committed first.
    async fn commit_purge(&mut self) -> Result<Option<u64>> {
        self.check_rows_are_ours()?;
        self.check_state().await?;
        let (Some(state), Some(current)) = (self.state().await?, &self.current) else {
            return Err(Error::bug("a table that has not been built has no earlier versions"));
        };
        let change = self.change(current.columns.clone(), current.metadata.partition_columns().to_vec(), state)?;
        let (state, hash, state_file) = change.state.write(&self.folder, None).await?;
        let failed = format!("cannot commit to {}", self.folder);
        let (protocol, metadata) = self.protocol_and_metadata(&change, &state, &hash).context(&failed)?;
        let entry = NewEntry {
            operation: DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None },
            protocol: None,
            metadata: metadata.add_config_key(PURGE_PROPERTY.to_owned(), unique_name()).context(&failed)?,
            removed: &[],
            added: &[],
            changes_rows: false,
            repairs: false,
        };
        let version = self.append(entry, protocol, change.columns).await?;
        if version.is_none() {
            state_file.discard().await;
        }
        Ok(version)
    }
}

/// The name of a partition's folder holds its value. Only a disk has folders without files.
fn remove_empty_partitions(table: &Table) {
    let Some(folder) = table.folder.store.local_path(&table.folder.path) else { return };
    for entry in walkdir::WalkDir::new(folder).min_depth(1).contents_first(true).into_iter().flatten() {
        if entry.file_type().is_dir() && entry.file_name().to_string_lossy().contains('=') {
            // This fails for a folder that still has files.
            let _ = std::fs::remove_dir(entry.path());
        }
    }
}
