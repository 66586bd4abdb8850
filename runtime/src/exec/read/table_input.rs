//! An input that is a rule's table.

use elt_io::base::Result;
use elt_io::lake::catalog::Catalog;
use elt_io::lake::table::{DataFile, FileChanges, InputPosition, ParquetFiles, Table, TableState};
use elt_plan::{Column, Node, arrow_schema};

use super::error::{InputError, MissingData};
use super::portion::Portion;

pub(crate) struct TableInput {
    pub(crate) table: Table,
    columns: Vec<Column>,
    pub(super) position: InputPosition,
    pub(crate) state: Option<TableState>,
    /// The files that were added and removed since the reader's last run. `None` if it has not asked, or if that is
    /// unknown.
    pub(crate) changes: Option<FileChanges>,
}

impl TableInput {
    /// Fails if the table has not been built.
    pub(crate) async fn open(catalog: &Catalog, node: &Node) -> Result<TableInput> {
        TableInput::of(Table::open(catalog, node).await?, node).await
    }

    pub(super) async fn of(table: Table, node: &Node) -> Result<TableInput> {
        let current = table.current.as_ref().ok_or_else(|| InputError::not_ready(node, MissingData::Table))?;
        let (columns, position, state) = (current.columns.clone(), current.position(), table.state().await?);
        Ok(TableInput { table, columns, position, state, changes: None })
    }

    /// All files if `skipped` is 0. Otherwise only the files that were added since the reader's last run.
    pub(crate) fn files(&self, skipped: usize) -> &[DataFile] {
        match (skipped, &self.changes) {
            (0, _) => self.table.live_files(),
            (_, changes) => changes.as_ref().map_or(&[], |changes| &changes.added),
        }
    }

    pub(crate) fn size(&self, skipped: usize) -> u64 {
        self.files(skipped).iter().map(|file| file.size).sum()
    }

    pub(crate) fn rows(&self, skipped: usize) -> u64 {
        self.files(skipped).iter().map(|file| file.rows).sum()
    }

    /// Whether the current rule has built all of the table, so that the keys in the plan hold for it.
    pub(crate) fn is_as_planned(&self, node: &Node) -> bool {
        let is_whole = |state: &&TableState| state.slices.as_ref().is_none_or(|slices| slices.pending.is_empty());
        self.state
            .as_ref()
            .filter(is_whole)
            .zip(node.rule())
            .is_some_and(|(state, rule)| state.fingerprint == rule.fingerprint)
    }

    /// The table with its stored columns, which may differ from those in the plan.
    pub(crate) fn stored(&self) -> Result<ParquetFiles> {
        self.table.files(self.files(0).to_vec()).table(&arrow_schema(&self.columns, &[]))
    }

    /// Some of the table's files. Fails if the table lacks a column of `node`, which the reader was compiled against.
    pub(crate) fn portion(&self, node: &Node, files: &[DataFile]) -> Result<Portion> {
        let is_stored = |planned: &Column| {
            let fits = |stored: &Column| {
                stored.data_type.to_arrow() == planned.data_type.to_arrow() && (planned.nullable || !stored.nullable)
            };
            self.columns.iter().any(|stored| stored.name == planned.name && fits(stored))
        };
        match node.columns.iter().find(|column| !is_stored(column)) {
            Some(column) => Err(InputError::not_ready(node, MissingData::Column { name: column.name.clone() }).into()),
            None => {
                Ok(Portion::Files(files.iter().map(|file| DataFile { statistics: None, ..file.clone() }).collect()))
            }
        }
    }
}
