//! What a run tells its caller. The JSON of these types is the output of `elt run --format json`.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub run_id: String,
    /// Each after its inputs.
    pub nodes: Vec<NodeReport>,
}

impl Report {
    pub fn succeeded(&self) -> bool {
        self.nodes.iter().all(|node| node.state != State::Failed)
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeReport {
    pub name: String,
    pub state: State,
    /// Why it ran or did not, or else its error.
    pub reason: String,
    /// What was done, tried or, in a dry run, would be done.
    pub action: Action,
    /// For a rule that ran.
    pub rows: Option<Counts>,
    /// The batches that a stream landed, and their bytes.
    pub batches: u64,
    pub bytes: u64,
    pub duration_ms: u64,
    /// Things that the user should know, and that stopped nothing.
    pub notes: Vec<String>,
}

impl NodeReport {
    pub(super) fn new(name: &str, state: State, reason: impl Into<String>) -> NodeReport {
        let (name, reason) = (name.to_owned(), reason.into());
        NodeReport {
            name,
            state,
            reason,
            action: Action::Skip,
            rows: None,
            batches: 0,
            bytes: 0,
            duration_ms: 0,
            notes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It had nothing to do.
    Fresh,
    /// In a dry run: it has something to do.
    Stale,
    Succeeded,
    Failed,
    /// Something upstream of it failed.
    Blocked,
    /// It is disabled, or manual and not selected.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    Skip,
    Land,
    Append,
    Merge,
    Rebuild,
}

/// What became of a rule's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    pub read: u64,
    pub rejected: u64,
    pub filtered: u64,
    pub inserted: u64,
    pub updated: u64,
    /// A rebuild deletes all the rows that the table had.
    pub deleted: u64,
    pub unchanged: u64,
}

/// Something that happens during a run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A node has work to do, which starts with reading `bytes` of files.
    #[non_exhaustive]
    Started {
        node: &'a str,
        bytes: u64,
    },
    /// It has read `bytes` more.
    #[non_exhaustive]
    Advanced {
        node: &'a str,
        bytes: u64,
    },
    Finished(&'a NodeReport),
}
