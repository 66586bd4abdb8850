//! A node as the input of a rule or a query.

use std::sync::Arc;

use elt_io::base::Result;
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::table::InputPosition;
use elt_plan::{Node, NodeKind};

use super::batch::InputBatch;
use super::error::InputError;
use super::external;
use super::file_input::FileInput;
use super::table_input::TableInput;
use crate::exec::workspace::Workspace;

pub(crate) enum Input {
    Files(Arc<FileInput>),
    Table(Box<TableInput>),
}

impl Input {
    /// `replays` is as for `FileInput::of_stream`.
    pub(crate) async fn open(workspace: &Workspace, node: &Node, replays: bool) -> Result<Input> {
        let Workspace { catalog, copies, now, cancel, .. } = workspace;
        match &node.kind {
            NodeKind::Stream(stream) => {
                FileInput::of_stream(catalog, node, &ManifestLog::read(catalog, node, stream).await?, replays)
                    .map(Input::Files)
            }
            NodeKind::External(dataset) => {
                let batch = match node.is_live() {
                    true => InputBatch::of_external(copies.files(catalog, node, dataset, *now, cancel).await?, None),
                    false => external::batch(catalog, node, dataset).await?,
                };
                FileInput::of_batches(catalog, copies, node, vec![batch]).map(Input::Files)
            }
            NodeKind::Publish(_) => Err(InputError::Publish { node: node.name.clone() }.into()),
            NodeKind::L1(_) | NodeKind::L2(_) => Ok(Input::Table(Box::new(TableInput::open(catalog, node).await?))),
        }
    }

    /// For a query. A program's stream that has landed nothing has no rows, although a rule must wait for its extract.
    pub(crate) async fn open_to_query(workspace: &Workspace, node: &Node) -> Result<Input> {
        if let NodeKind::Stream(stream) = &node.kind
            && stream.dataset.selection.runs_program()
            && ManifestLog::read(&workspace.catalog, node, stream).await?.next_batch() == 1
        {
            return FileInput::of_batches(&workspace.catalog, &workspace.copies, node, Vec::new()).map(Input::Files);
        }
        Input::open(workspace, node, false).await
    }

    pub(crate) fn position(&self) -> InputPosition {
        match self {
            Input::Files(input) => input.position(),
            Input::Table(input) => input.position.clone(),
        }
    }

    /// Whether rows have only been appended since `earlier`.
    pub(crate) fn has_grown_since(&self, earlier: &InputPosition) -> bool {
        match self {
            Input::Files(input) => input.has_grown_since(earlier),
            Input::Table(input) => input.changes.as_ref().is_some_and(|changes| changes.removed.is_empty()),
        }
    }

    /// Its size in bytes, without the first `skipped` batches.
    pub(crate) fn size(&self, skipped: usize) -> u64 {
        match self {
            Input::Files(input) => input.batches.iter().skip(skipped).map(InputBatch::size).sum(),
            Input::Table(input) => input.size(skipped),
        }
    }

    /// Its number of rows, without the first `skipped` batches. For most files this is a guess.
    pub(crate) fn rows(&self, skipped: usize) -> u64 {
        const TYPICAL_ROW_BYTES: u64 = 16;
        match self {
            Input::Files(input) => {
                input.table_rows(skipped).unwrap_or_else(|| self.size(skipped).div_ceil(TYPICAL_ROW_BYTES))
            }
            Input::Table(input) => input.rows(skipped),
        }
    }

    /// The load time of the newest batch that has reached it.
    pub(crate) fn loaded_through(&self) -> Option<i64> {
        match self {
            Input::Files(input) => {
                input.batches.iter().filter(|batch| batch.number.is_some()).map(|batch| batch.loaded_at).max()
            }
            Input::Table(input) => input.state.as_ref()?.loaded_through,
        }
    }
}
