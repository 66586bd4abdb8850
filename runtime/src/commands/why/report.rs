//! The answers of `elt why`.

use elt_compiler::internal::Fate;
use elt_io::base::Value;
use serde::Serialize;

/// How far an answer can be trusted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Certainty {
    /// If false, the notes say why.
    pub exact: bool,
    /// Whether the answer may also have rows that played no part.
    pub superset: bool,
    pub notes: Vec<String>,
}

impl Certainty {
    pub(super) fn exact() -> Certainty {
        Certainty { exact: true, superset: false, notes: Vec::new() }
    }

    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn doubt(&mut self, note: String) {
        self.exact = false;
        self.note(note);
    }

    pub(super) fn widen(&mut self, cause: &str) {
        self.superset = true;
        self.doubt(format!("{cause}, so the answer is a superset"));
    }
}

/// Where the rows that match a condition come from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Provenance {
    /// By node, batch, file and line.
    pub sources: Vec<SourceRow>,
    /// The number of source rows, and of those that the limit has cut from `sources`.
    pub total: usize,
    pub omitted: usize,
    #[serde(flatten)]
    pub certainty: Certainty,
    pub tree: TreeBranch,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct SourceRow {
    pub node: String,
    /// `None` for an external.
    pub batch: Option<u64>,
    /// Its name in the source.
    pub file: String,
    /// From 1. In a file without lines, it is the number of the record.
    pub line: u64,
}

/// A numbered row of a stream or an external.
pub(super) struct LocatedRow {
    pub(super) source: SourceRow,
    pub(super) number: u32,
    /// Its place among the records of its batch. It tells apart the records of one line.
    pub(super) position: i64,
    /// Those of its hidden values that the file's name holds.
    pub(super) hidden_in_name: Vec<String>,
}

/// Some rows of one node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TreeBranch {
    pub node: String,
    pub rows: Vec<TreeRow>,
    /// The number of further rows, which the limit has cut.
    pub omitted: usize,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TreeRow {
    /// A struct of its columns.
    pub values: Value,
    /// Set for a row of a stream or an external.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceRow>,
    /// The rows that it was made from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<TreeBranch>,
}

/// What became of the source rows that match a condition.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fates {
    /// By batch, file and line.
    pub rows: Vec<RowFate>,
    /// The number of matching rows, and of those that the limit has cut from `rows`.
    pub total: usize,
    pub omitted: usize,
    #[serde(flatten)]
    pub certainty: Certainty,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RowFate {
    pub file: String,
    pub line: u64,
    pub batch: Option<u64>,
    /// `None` if it has not reached the table yet.
    pub fate: Option<Fate>,
    /// The node that decided its fate.
    pub node: Option<String>,
    /// The index of that node's step which did.
    #[serde(skip)]
    pub step_index: Option<usize>,
    /// That step, or else the node's declaration, as `FILE:LINE`. It is left to the caller, who has the project's text.
    pub step: Option<String>,
    pub reason: String,
    /// A struct of its columns. `None` if it does not fit them.
    pub values: Option<Value>,
}
