//! A rule's Delta table, and the state that says what it was built from.

mod commit;
mod files;
mod state;
mod statistics;
mod writer;

use std::sync::Arc;

pub(crate) use commit::Change;
use deltalake_core::DeltaTable;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use deltalake_core::table::state::DeltaTableState;
use elt_compiler::internal::{Column, Node, Type, fingerprint};
pub(crate) use files::{DataFile, Files, ParquetFiles};
use object_store::prefix::PrefixStore;
pub(crate) use state::{Past, Position, TableState};
pub(crate) use statistics::Bounds;
pub(crate) use writer::{Layout, ParquetWriter};

use url::Url;

use crate::error::{Context, Error, Result};
use crate::store::Folder;
use crate::workspace::Workspace;

/// The table property that names the state. Unlike commit metadata, it survives checkpoints.
const STATE_PROPERTY: &str = "elt.state";

pub(crate) struct Table {
    pub(crate) folder: Folder,
    log: LogStoreRef,
    /// Absent until the first commit.
    pub(crate) current: Option<Snapshot>,
}

pub(crate) struct Snapshot {
    delta: DeltaTableState,
    pub(crate) columns: Vec<Column>,
    pub(crate) files: Vec<DataFile>,
    state_hash: String,
}

impl Table {
    pub(crate) async fn open(workspace: &Workspace, node: &Node) -> Result<Table> {
        let folder = workspace.home(node)?;
        let inside = Arc::new(PrefixStore::new(Arc::clone(&folder.store), folder.path.clone()));
        // Delta is not told where the table really is: it decodes a `%` in a path twice.
        let url = Url::parse("memory:///").context("cannot make a URL")?;
        let log = default_logstore(inside.clone(), inside, &url, &StorageConfig::default());
        let mut table = DeltaTable::new(Arc::clone(&log));
        // The library has several errors for "no table", so look. Another run may just have made it.
        if table.load().await.is_err() && !folder.folder("_delta_log")?.files().await?.is_empty() {
            table.load().await.context(format_args!("cannot open the table at {folder}"))?;
        }
        let current = table.state.map(|delta| Snapshot::new(delta, &folder)).transpose()?;
        Ok(Table { folder, log, current })
    }

    pub(crate) fn files(&self, files: Vec<DataFile>) -> Files {
        Files { folder: self.folder.clone(), files }
    }

    /// Files of rows that a keyed step must remember, and that the table does not show.
    pub(crate) fn kept(&self, files: Vec<DataFile>) -> Result<Files> {
        Ok(Files { folder: self.folder.folder("_elt/kept")?, files })
    }

    pub(crate) async fn state(&self) -> Result<Option<TableState>> {
        match &self.current {
            Some(current) => current.state(&self.folder).await,
            None => Ok(None),
        }
    }
}

impl Snapshot {
    fn new(delta: DeltaTableState, folder: &Folder) -> Result<Snapshot> {
        let foreign = |cause: &str| {
            Error::new(format!("the Delta table at {folder} {cause}; move it away, or give the rule another name"))
        };
        let state_hash =
            delta.metadata().configuration().get(STATE_PROPERTY).ok_or_else(|| foreign("was not written by elt"))?;
        if !commit::is_supported(delta.protocol()) {
            return Err(foreign("uses features that this version cannot keep up"));
        }
        let schema = delta.snapshot().arrow_schema();
        let columns = schema
            .fields()
            .iter()
            .map(|field| Some(Column::new(field.name(), Type::from_arrow(field.data_type())?, field.is_nullable())));
        let columns = columns
            .collect::<Option<_>>()
            .ok_or_else(|| foreign("has a column of a type that this version cannot read"))?;
        let files = delta.log_data().into_iter().map(|file| DataFile {
            path: file.path().into_owned(),
            size: file.size().unsigned_abs(),
            rows: file.num_records().unwrap_or(0) as u64,
            statistics: file.stats(),
            partition: file.partition_values_map().into_iter().collect(),
        });
        let mut files: Vec<DataFile> = files.collect();
        // Names start with their time, so this is the order in which the rows came.
        files.sort_by(|left, right| left.path.rsplit('/').next().cmp(&right.path.rsplit('/').next()));
        Ok(Snapshot { columns, files, state_hash: state_hash.clone(), delta })
    }

    pub(crate) async fn state(&self, table: &Folder) -> Result<Option<TableState>> {
        TableState::read(table, &self.state_hash).await
    }

    pub(crate) fn version(&self) -> u64 {
        self.delta.version()
    }

    /// A hash of the names of the first `count` files.
    pub(crate) fn digest(&self, count: usize) -> String {
        fingerprint(&self.files.iter().take(count).map(|file| &file.path).collect::<Vec<_>>())
    }

    pub(crate) fn position(&self) -> Position {
        Position::Table {
            id: self.delta.metadata().id().to_owned(),
            version: self.version(),
            state: self.state_hash.clone(),
            files: self.files.len(),
            digest: self.digest(self.files.len()),
        }
    }
}
