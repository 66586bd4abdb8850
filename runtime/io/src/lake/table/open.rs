//! Opens a table, and reports whether it is still as we left it.

use std::time::Instant;

use deltalake_core::kernel::Metadata;
use elt_plan::Node;

use super::data_file::DataFile;
use super::errors::{ForeignChange, Remedy, TableError};
use super::files::DataFiles;
use super::iceberg::IcebergTable;
use super::log::DeltaLog;
use super::newest::NewestVersion;
use super::properties::{HISTORY_PROPERTY, STATE_PROPERTY, property, state_copy};
use super::provenance::Provenance;
use super::snapshot::Snapshot;
use super::state::{KEPT, TableState};
use super::writer::file_bytes;
use crate::base::{Error, Result, elapsed_ms};
use crate::lake::catalog::Catalog;
use crate::storage::{DamagedFiles, Folder, OnDamage};

pub struct Table {
    pub folder: Folder,
    pub(super) log: DeltaLog,
    /// The rule's name.
    pub(super) name: String,
    /// Whether the rule is a `history` or a `snapshot`. Such a table cannot be rebuilt, so its remedies differ.
    pub(super) rule_keeps_history: bool,
    /// The size at which one of its files is full.
    pub(super) file_bytes: u64,
    /// The checkpoints that were skipped when the table was opened.
    pub(super) damaged_checkpoints: DamagedFiles,
    /// The caller sets this after it has found a damaged data file. The next commit is then marked as a repair, so that
    /// `file_changes_since` does not ask anybody to read the removed files.
    pub has_damaged_files: bool,
    /// Whether the log is damaged, and will be removed just before the next commit.
    pub(super) replaces_log: bool,
    /// Set if its zone has `iceberg = true`.
    pub(super) iceberg: Option<IcebergTable>,
    /// `None` until the first commit.
    pub current: Option<Snapshot>,
}

impl Table {
    /// Fails if another writer has changed the table's rows, so that those rows do not reach other tables or sinks.
    pub async fn open(catalog: &Catalog, node: &Node) -> Result<Table> {
        let table = Table::open_even_if_changed(catalog, node).await?;
        table.check_rows_are_ours().map(|()| table)
    }

    pub async fn open_even_if_changed(catalog: &Catalog, node: &Node) -> Result<Table> {
        let mut table = Table::unread(catalog, node)?;
        table.refresh().await.map(|()| table)
    }

    /// The rule's table without reading its log, so it looks empty.
    pub fn unread(catalog: &Catalog, node: &Node) -> Result<Table> {
        let folder = catalog.folder_of(node)?;
        let iceberg = catalog
            .has_iceberg(node)
            .then(|| IcebergTable::new(&folder, catalog.url_of(node)?, catalog.iceberg_marker(node)?));
        Ok(Table { iceberg: iceberg.transpose()?, ..Table::unread_in(folder, node)? })
    }

    /// Opens the rule's table in another folder than the catalogue gives, only to read it. It may have been changed.
    pub async fn open_in(folder: Folder, node: &Node) -> Result<Table> {
        let mut table = Table::unread_in(folder, node)?;
        table.refresh().await.map(|()| table)
    }

    fn unread_in(folder: Folder, node: &Node) -> Result<Table> {
        Ok(Table {
            log: DeltaLog::new(&folder)?,
            iceberg: None,
            folder,
            name: node.name.clone(),
            rule_keeps_history: node.rule().is_some_and(|rule| rule.keeps_history()),
            file_bytes: file_bytes(node),
            damaged_checkpoints: DamagedFiles::default(),
            has_damaged_files: false,
            replaces_log: false,
            current: None,
        })
    }

    pub(super) async fn refresh(&mut self) -> Result<()> {
        let mut loaded = self.load().await;
        // Try once more, since another process may have been cleaning up the log or replacing a checkpoint.
        if loaded.as_ref().is_err_and(Error::is_damage) {
            loaded = self.load().await;
        }
        // If a checkpoint is damaged, the replay misses the older entries that were cleaned up. So name the checkpoint
        // as the cause.
        let checkpoint = self.damaged_checkpoints.0.first().map(|file| &file.error);
        let explain = |error: Error| match checkpoint.filter(|_| error.is_damage()) {
            Some(checkpoint) => error.map(|cause| format!("{checkpoint}, and {cause}")),
            None => error,
        };
        loaded.map_err(explain).advise(self.remedy())
    }

    pub(super) async fn load(&mut self) -> Result<()> {
        self.damaged_checkpoints = DamagedFiles::default();
        let start = Instant::now();
        // This record is written after its commit, so it must be read before the log.
        let newest = self.read_newest().await?;
        let replayed = self.log.replay(&mut self.damaged_checkpoints).await?;
        let version = replayed.as_ref().map(|replayed| replayed.version);
        if newest.as_ref().map(|newest| newest.version) > version {
            return Err(self.log.entry_file(version.map_or(0, |version| version + 1))?.missing());
        }
        self.current = match replayed {
            Some(replayed) => Some(Snapshot::new(replayed, &self.folder, &self.log, newest.as_ref()).await?),
            None => None,
        };
        let files = self.live_files().len();
        tracing::debug!(table = self.name, version, files, elapsed_ms = elapsed_ms(start), "read the table's log");
        Ok(())
    }

    /// A table in the same folder that looks empty.
    pub fn blank(&self) -> Table {
        Table {
            folder: self.folder.clone(),
            log: self.log.clone(),
            iceberg: None,
            name: self.name.clone(),
            rule_keeps_history: self.rule_keeps_history,
            file_bytes: self.file_bytes,
            damaged_checkpoints: DamagedFiles::default(),
            has_damaged_files: false,
            replaces_log: false,
            current: None,
        }
    }

    pub fn live_files(&self) -> &[DataFile] {
        self.current.as_ref().map_or(&[], |current| &current.files)
    }

    pub fn rows(&self) -> u64 {
        self.live_files().iter().map(|file| file.rows).sum()
    }

    pub fn files(&self, files: Vec<DataFile>) -> DataFiles {
        DataFiles { folder: self.folder.clone(), files }
    }

    /// Kept files hold rows that a keyed step must remember, and that the table does not show, such as deleted keys.
    pub fn kept(&self, files: Vec<DataFile>) -> Result<DataFiles> {
        Ok(DataFiles { folder: self.folder.folder(KEPT)?, files })
    }

    pub fn state_hash(&self) -> Option<&str> {
        self.current.as_ref().map(|current| current.property(STATE_PROPERTY))
    }

    /// Returns `None` if there is no table, or if its state is lost.
    pub async fn state(&self) -> Result<Option<TableState>> {
        match &self.current {
            Some(current) => self.state_in(&current.metadata).await,
            None => Ok(None),
        }
    }

    pub(super) async fn state_in(&self, metadata: &Metadata) -> Result<Option<TableState>> {
        let stored = TableState::read(&self.folder, property(metadata, STATE_PROPERTY)).await.unless_damaged()?;
        Ok(stored.or_else(|| serde_json::from_value(state_copy(metadata)?).ok()))
    }

    /// Only a table that keeps history has this record.
    pub(super) async fn read_newest(&self) -> Result<Option<NewestVersion>> {
        if self.rule_keeps_history { NewestVersion::read(&self.folder).await } else { Ok(None) }
    }

    pub(super) async fn record_newest(&self) -> Result<()> {
        match self.current.as_ref().filter(|_| self.rule_keeps_history) {
            Some(current) => current.as_newest().write(&self.folder).await,
            None => Ok(()),
        }
    }

    /// Whether the rule keeps history, or did when the table was last written.
    pub fn keeps_history(&self) -> bool {
        self.rule_keeps_history
            || self.current.as_ref().is_some_and(|current| !current.property(HISTORY_PROPERTY).is_empty())
    }

    /// What a user can do about a damaged file that the table needs.
    pub(super) fn remedy(&self) -> Remedy {
        let table = self.name.clone();
        if self.keeps_history() { Remedy::RestoreFile { table } } else { Remedy::Rebuild { table } }
    }

    /// Returns `None` unless the log shows that another writer has changed the rows.
    pub fn foreign_change(&self) -> Option<ForeignChange> {
        let Provenance::Changed { version, .. } = self.current.as_ref()?.provenance else { return None };
        Some(ForeignChange::ChangedRows { table: self.name.clone(), version })
    }

    /// Whether another writer has replaced files, and the log no longer shows whether that changed rows.
    pub fn may_be_changed(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.provenance == Provenance::Unknown)
    }

    /// Reports that another writer has changed the rows. For a table that keeps history, it also reports that another
    /// writer may have changed them.
    pub(super) fn foreign_damage(&self) -> Option<(ForeignChange, Remedy)> {
        let table = self.name.clone();
        let remedy = match self.current.as_ref()?.provenance {
            Provenance::Changed { .. } if !self.keeps_history() => Remedy::Run { table },
            Provenance::Changed { ours, .. } => Remedy::RestoreVersion { table, version: ours },
            Provenance::Unknown if self.keeps_history() => {
                return Some((
                    ForeignChange::ReplacedFiles { table: table.clone() },
                    Remedy::AcceptOrRestore { table },
                ));
            }
            Provenance::Unknown | Provenance::Ours { .. } => return None,
        };
        Some((self.foreign_change()?, remedy))
    }

    /// Fails if `foreign_damage` reports anything.
    pub fn check_rows_are_ours(&self) -> Result<()> {
        self.foreign_damage().map_or(Ok(()), |(change, remedy)| Err(TableError::Changed { change, remedy }.into()))
    }
}
