//! What a run tells its caller. The JSON of these types is the output of `elt run --format json`.

use serde::Serialize;

use crate::strategy::{Action, Counts};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub run_id: String,
    /// Each after its inputs.
    pub nodes: Vec<NodeReport>,
    /// Problems that belong to no node and stopped nothing, such as lineage events that were lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Report {
    pub fn succeeded(&self) -> bool {
        self.nodes.iter().all(|node| !matches!(node.state, State::Failed | State::Blocked))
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
    /// For a rule or a publish that ran, and for a stream that landed rows of a database or an API.
    pub rows: Option<Counts>,
    /// The batches that a stream landed, and their bytes.
    pub batches: u64,
    pub bytes: u64,
    /// The slices that a rule made or removed.
    pub slices: u64,
    /// The slices that are still to be built, each named by its start in UTC.
    pub missing_slices: Vec<String>,
    pub duration_ms: u64,
    /// Things that the user should know, and that stopped nothing.
    pub notes: Vec<String>,
    /// In a run with a cluster, where its work is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_on: Option<Site>,
    /// In a dry run, for a stream with `load changes`: the bytes of the server's log that it has not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<u64>,
    /// For a stream with `expect fresh`: how new its newest batch or value is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness: Option<String>,
    /// Whether that is older than an `expect fresh` allows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// On a branch, whether the node is read from production.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_production: bool,
    /// For a failed node, its error in one line.
    #[serde(skip)]
    pub(crate) error_summary: Option<String>,
    /// For a blocked node, the node upstream of it that failed.
    #[serde(skip)]
    pub(crate) blocked_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Site {
    /// The process that was asked to run.
    Driver,
    Cluster,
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
            slices: 0,
            missing_slices: Vec::new(),
            duration_ms: 0,
            notes: Vec::new(),
            runs_on: None,
            lag_bytes: None,
            freshness: None,
            overdue: false,
            from_production: false,
            error_summary: None,
            blocked_by: None,
        }
    }

    /// An error is logged without its examples of rows.
    pub(super) fn log(&self) {
        if self.state == State::Failed {
            let error = self.error_summary.as_ref().unwrap_or(&self.reason);
            return tracing::error!(error, elapsed_ms = self.duration_ms, "node failed");
        }
        let rows = self.rows.as_ref();
        tracing::info!(
            state = %lower_case(self.state),
            reason = self.reason,
            read = rows.map(|rows| rows.read),
            rejected = rows.map(|rows| rows.rejected),
            written = rows.map(|rows| rows.inserted + rows.updated),
            elapsed_ms = self.duration_ms,
            "node ended"
        );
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
    /// Something upstream of it failed or does not compile, or the run was interrupted.
    Blocked,
    /// It is disabled, or manual and not selected.
    Skipped,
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
    /// A sliced rule has finished `done` of the `all` slices that it has to build.
    #[non_exhaustive]
    Sliced {
        node: &'a str,
        done: u64,
        all: u64,
    },
    /// An attempt failed with a transient error, and another follows after a pause.
    #[non_exhaustive]
    Retrying {
        node: &'a str,
        error: &'a str,
    },
    Finished(&'a NodeReport),
}

/// A state or an action, spelled as in the report's JSON.
pub(super) fn lower_case(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
