//! What a trace asks of the runtime.

use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use elt_plan::Keyed;
use serde::Serialize;

use crate::executable::Executable;
use crate::refresh::QueryEngine;

/// The last column of numbered rows. It is a `UInt32` that is unique in the whole trace.
pub const ROW_NUMBER: &str = "elt number";

/// What became of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// It is in the table, or has gone into one of its rows.
    Kept,
    Filtered,
    Rejected,
    /// A newer row with its key, or a newer version of its file, took its place.
    Replaced,
    Deleted,
    /// A join found no partner for it.
    Unmatched,
}

/// How a row depends on another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// The other row has gone into it.
    Source,
    /// The other row only affects it, as the rest of a window's partition does. That does not make the other row `Kept`.
    Context,
}

/// Asks for the rows in which some columns equal those of a row in `rows`.
pub struct Keys<Rows> {
    pub rows: Rows,
    /// Each column's index in `rows`, and its name in the rows that are asked for.
    pub columns: Vec<(usize, String)>,
}

pub trait TraceEngine: QueryEngine {
    /// As `collect`, with `ROW_NUMBER` added.
    fn number(&mut self, query: &Executable) -> Result<Self::Rows>;

    /// As `number`, for a query that returns whole rows of an input.
    fn read(&mut self, input: &str, query: &Executable) -> Result<Self::Rows>;

    /// Records that the row whose number is in the first column depends on the one in the second. Either column may
    /// hold a list of numbers, or null.
    fn link(&mut self, rows: &Self::Rows, columns: [usize; 2], link: Link) -> Result<()>;

    /// Runs a keyed step over numbered rows. `schemas` are those of the step's input and result. Returns numbered rows
    /// that have two lists after the result's columns: the rows to link as `Source`, and those to link as `Context`.
    fn fold(&mut self, keyed: &Keyed, schemas: [SchemaRef; 2], rows: &Self::Rows, step: usize) -> Result<Self::Rows>;

    /// The rows of an input that a forward trace follows.
    fn followed(&self, input: &str) -> Option<Keys<Self::Rows>>;

    /// Those of the numbered rows that are made from a followed row.
    fn only_followed(&mut self, rows: &Self::Rows) -> Result<Self::Rows>;

    /// Gives this fate to those of the numbered rows that have gone into no other row, and have no fate yet.
    fn lose(&mut self, rows: &Self::Rows, fate: Fate, step: usize) -> Result<()>;

    /// Records that the rows of this step are linked to more rows than they depend on.
    fn note_superset(&mut self, step: usize);
}
