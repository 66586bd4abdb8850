//! What the ledger records about an attempt.

use std::time::Instant;

use crate::strategy::Counts;

/// The columns that are the same in all rows of a run.
pub(crate) struct RunIdentity {
    pub(crate) run_id: String,
    pub(crate) user_name: Option<String>,
    pub(crate) git_commit: Option<String>,
    pub(crate) plan_hash: String,
    pub(crate) reload: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AttemptStatus {
    Succeeded,
    Failed,
    /// It was interrupted, or has an `AbandonReason`.
    Abandoned,
}

impl AttemptStatus {
    /// The value of the column `status`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            AttemptStatus::Succeeded => "succeeded",
            AttemptStatus::Failed => "failed",
            AttemptStatus::Abandoned => "abandoned",
        }
    }
}

/// Why an attempt was abandoned without an error of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AbandonReason {
    /// Another run did the same work and committed first. This does not count as a failure of the node.
    Overtaken,
    /// A later run found that the attempt's process no longer exists.
    ProcessDied,
    /// The rule read a batch that then did not land as it had assumed. This says nothing about the node.
    StartedEarly,
}

impl AbandonReason {
    /// The value of the column `error`. It reads like a message, but it is a part of the stored format: the ledger has
    /// no other column for the reason, and `last_errors` compares with it. Never reword it.
    pub(crate) fn stored_code(self) -> &'static str {
        match self {
            AbandonReason::Overtaken => "another run committed first",
            AbandonReason::ProcessDied => "its process died",
            AbandonReason::StartedEarly => "it started before its input had landed",
        }
    }
}

/// What the ledger records about an attempt when it ends.
#[derive(Default)]
pub(crate) struct AttemptRecord {
    pub(crate) batch: Option<u64>,
    /// When the work began, if that was before its row was inserted.
    pub(crate) since: Option<Instant>,
    /// The start and end of a slice or of a watermark's range. Either may be absent.
    pub(crate) range: (Option<String>, Option<String>),
    pub(crate) inputs: Option<String>,
    pub(crate) output: Option<String>,
    pub(crate) table_version: Option<u64>,
    pub(crate) counts: Option<Counts>,
    pub(crate) error: Option<String>,
}

/// An attempt that was still `running` when its process died.
pub(crate) struct AbandonedAttempt {
    pub(crate) id: i64,
    pub(crate) run_id: String,
    pub(crate) node: String,
}
