//! What a refresh asks of the runtime. The compiler decides which queries to run, and does no I/O itself.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_expr::{ScalarUDF, TableSource};

use crate::executable::Executable;

/// The rows that something has gained and lost. `None` stands for no rows.
#[derive(Clone)]
pub struct Change<Rows> {
    pub added: Option<Rows>,
    pub removed: Option<Rows>,
}

impl<Rows> Default for Change<Rows> {
    fn default() -> Self {
        Change { added: None, removed: None }
    }
}

impl<Rows> Change<Rows> {
    pub fn is_empty(&self) -> bool {
        self.added.is_none() && self.removed.is_none()
    }

    pub fn try_map<Other>(self, mut change: impl FnMut(Rows) -> Result<Other>) -> Result<Change<Other>> {
        let added = self.added.map(&mut change).transpose()?;
        Ok(Change { added, removed: self.removed.map(change).transpose()? })
    }

    pub(super) fn both(&self) -> impl Iterator<Item = &Rows> {
        self.added.iter().chain(&self.removed)
    }
}

/// The stored totals of one grouping. A group may have several rows, which add up.
pub enum StoredTotals {
    /// It has so many small groups that storing them would save nothing.
    NotWorthStoring,
    /// They must be computed from the whole input.
    Missing,
    Stored {
        /// Large files, which usually stay as they are. `QueryEngine::narrow` knows them under the totals' name.
        large: Option<Arc<dyn TableSource>>,
        /// Small files, which every `store_totals` replaces.
        small: Option<Arc<dyn TableSource>>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replaces {
    SmallFiles,
    AllFiles,
}

/// A query's result, which can be read many times.
pub trait QueryRows: Clone {
    fn count(&self) -> u64;

    fn has_null(&self, column: usize) -> bool;

    fn source(&self) -> Arc<dyn TableSource>;
}

/// Runs queries, and finds the rows that have certain keys.
pub trait QueryEngine {
    type Rows: QueryRows;

    fn collect(&mut self, query: &Executable) -> Result<Self::Rows>;

    /// A function that is true if its arguments are these columns of a row in `keys`. Null equals null. It may be
    /// true for other arguments too.
    fn among(&mut self, keys: &Self::Rows, columns: &[usize]) -> Result<ScalarUDF>;

    /// A table without the files and row groups that cannot have one of the keys, or `None` for the table as it is.
    /// `columns` pairs the columns of `keys` with the table's.
    fn narrow(
        &mut self,
        table: &str,
        keys: &Self::Rows,
        columns: &[(usize, String)],
    ) -> Result<Option<Arc<dyn TableSource>>>;
}

/// Any method may fail in order to end the refresh, as when it has become more costly than a rebuild.
pub trait RefreshEngine: QueryEngine {
    /// The rows that an input has gained and lost. The same row may be among both.
    fn changes(&mut self, input: &str) -> Result<Change<Arc<dyn TableSource>>>;

    /// As `collect`, for a query that reads unchanged rows of the inputs.
    fn reread(&mut self, query: &Executable) -> Result<Self::Rows>;

    /// As `collect`, for queries that end with a step that checks rows. Failures among added rows are handled as in
    /// any run. Those among removed rows were handled when they were added, and are only counted.
    fn check(&mut self, queries: Change<Executable>) -> Result<Change<Self::Rows>>;

    /// Pairs equal rows of the two, and returns those of each that have no partner.
    fn unmatched(&mut self, rows: [Self::Rows; 2]) -> Result<[Self::Rows; 2]>;

    /// `empty` returns no rows, and has the columns of the totals.
    fn totals(&mut self, name: &str, empty: &Executable) -> Result<StoredTotals>;

    fn store_totals(&mut self, name: &str, rows: &Self::Rows, replaces: Replaces) -> Result<()>;
}
