//! Runs a compiled plan: lands sources in the raw zone, builds Delta tables and keeps the ledger.
//! It parses no `.elt` text and prints nothing. It logs through `tracing`.
//!
//! The modules are layers, and each imports only `elt_io` and those before it:
//! `exec`, `strategy`, `run`, `commands`.

mod commands;
mod exec;
mod run;
mod strategy;

pub use commands::{
    Branch, Certainty, CompareOptions, Comparison, Damage, Discarded, EraseAction, EraseOptions, EraseReport,
    ErasedNode, Fates, Maintenance, NodeStatus, Provenance, QueryOutput, RelatedStream, Replay, RowDiff, RowFate,
    RowPair, Sample, SourceRow, Status, TestReport, TreeBranch, TreeRow, Verification, WhyOptions, compare,
    compare_branch, discard, drop_branch, erase, fates, infer_file, infer_tables, list_branches, maintain, provenance,
    query, query_at, release, replay, status, test, verify,
};
pub use elt_compiler::internal::Fate;
pub use elt_io::base::{Error, Value};
pub use elt_io::storage::answer_ssh_prompt;
pub use exec::environment::Environment;
pub use run::{Event, NodeReport, Report, RunOptions, Site, State, run};
pub use strategy::{Action, Counts};

/// What the command line needs. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cluster")]
    pub use crate::commands::serve_executor;
    pub use crate::commands::{LakeStatus, SqlTest, SqlTestResult, branch_reasons, lake_status, run_sql_tests};
    #[cfg(feature = "cluster")]
    pub use crate::exec::cluster::{Executor, Listener, serve_scheduler};
}
