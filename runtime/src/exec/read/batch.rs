//! One batch of an input's files.

use std::sync::Arc;

use elt_io::connect::format::delta::DeltaLayout;
use elt_io::lake::raw::{LandedFile, RowSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputBatch {
    /// `None` for an external, whose files are all one batch.
    pub(crate) number: Option<u64>,
    pub(super) loaded_at: i64,
    /// The load time by which it is ordered. A batch that corrects an earlier file takes the time of that file's batch.
    pub(crate) placed_at: i64,
    /// Whether this run has landed it, and so need not check the hashes that it has just computed.
    pub(super) is_just_landed: bool,
    pub(super) files: Arc<[LandedFile]>,
    /// For an external Delta table, how its files become its rows.
    pub(super) delta: Option<Arc<DeltaLayout>>,
    /// For a stream of current rows, the rows to read of each file.
    pub(super) selections: Option<Arc<[RowSet]>>,
    /// For a `history` of such a stream.
    pub(super) commits: Option<BatchCommits>,
}

/// What dates a batch's rows, and the rows that it removes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BatchCommits {
    /// The time of its rows that have none of their own, in microseconds.
    pub(super) time: i64,
    /// The number in the stream of its first row.
    pub(super) first_row: usize,
    /// Its own, and those of any discarded batches just before it. A discard does not undo a removal.
    pub(super) removals: Vec<BatchRemovals>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BatchRemovals {
    pub(super) batch: u64,
    pub(super) file: LandedFile,
    /// For a discarded batch, whose file may be lost: the rows, and the time at which they then count as removed.
    pub(super) fallback: Option<(RowSet, i64)>,
}

impl InputBatch {
    pub(super) fn of_external(files: Vec<LandedFile>, delta: Option<Arc<DeltaLayout>>) -> InputBatch {
        let (number, loaded_at, placed_at, is_just_landed, selections, commits) = Default::default();
        InputBatch { number, loaded_at, placed_at, is_just_landed, files: files.into(), delta, selections, commits }
    }

    /// The bytes of the rows that are read.
    pub(super) fn size(&self) -> u64 {
        let size = |(index, file): (usize, &LandedFile)| match self.selection(index) {
            Some(rows) => {
                (u128::from(file.size) * u128::from(rows.count())).div_ceil(file.rows.unwrap_or(0).max(1).into()) as u64
            }
            None => file.size,
        };
        self.files.iter().enumerate().map(size).sum()
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.path.as_str())
    }

    pub(super) fn selection(&self, file: usize) -> Option<&RowSet> {
        self.selections.as_ref()?.get(file)
    }

    /// Whether its rows count as those of a table, which have no batch and no order.
    pub(crate) fn is_part_of_table(&self) -> bool {
        self.selections.is_some() && self.commits.is_none()
    }

    /// Names the batch in a message. `input` is the name of its stream or external.
    pub(crate) fn describe(&self, input: &str) -> String {
        self.number.map_or_else(|| format!("`{input}`"), |number| format!("batch {number} of `{input}`"))
    }
}
