//! What `elt erase` tells its caller. It holds no erased value.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EraseReport {
    /// Whether this is only what would be done.
    pub dry_run: bool,
    /// The stream, and then each node after its inputs.
    pub nodes: Vec<ErasedNode>,
    /// The other streams that may have rows about the same people. Nothing is erased from them.
    pub related: Vec<RelatedStream>,
}

impl EraseReport {
    pub fn succeeded(&self) -> bool {
        self.nodes.iter().all(|node| node.errors.is_empty())
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ErasedNode {
    pub name: String,
    /// Set for a branch's copy of the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    pub action: EraseAction,
    /// The rows that it has lost, where that is known.
    pub rows: Option<u64>,
    /// For the stream, the landed files that are written again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<u64>,
    /// Why it may still hold erased rows.
    pub errors: Vec<String>,
}

impl ErasedNode {
    pub(super) fn new(name: &str, action: EraseAction) -> ErasedNode {
        ErasedNode { name: name.to_owned(), branch: None, action, rows: None, files: None, errors: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EraseAction {
    /// The stream's landed files are written again.
    Rewrite,
    Rebuild,
    /// The rows are deleted from a table that keeps history.
    Delete,
    /// Such a table starts again with no history.
    DiscardHistory,
    Publish,
    /// A branch's copy is removed.
    Remove,
    /// The ledger loses the errors and the names that may hold a value.
    Clear,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RelatedStream {
    pub name: String,
    /// Those by which it may be linked to the erased rows.
    pub columns: Vec<String>,
}
