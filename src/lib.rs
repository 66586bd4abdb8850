//! Compiles and runs typed data pipelines.
//!
//! ```
//! let text = "zone gold: curated { location = 'lake' }\nl2 gold.one { sql { select 1 as one } }";
//! let compilation = elt::compile(&[elt::SourceFile::new("main.elt", text)]);
//! let plan = compilation.plan.expect("there are no errors");
//! assert_eq!(plan.lineage(None)?.nodes[0].name, "gold.one");
//! # Ok::<(), elt::PlanError>(())
//! ```

pub use elt_compiler::{
    Change, ColumnEdge, Compilation, Diagnostic, Diff, DiffState, Explanation, Influence, Lineage, LineageEdge,
    LineageNode, NodeDiff, Parameters, Plan, PlanError, Severity, SourceFile, Strategy, compile, format,
};
#[cfg(feature = "runtime")]
pub use elt_runtime::{
    Action, Branch, Certainty, CompareOptions, Comparison, Counts, Damage, Discarded, Environment, EraseAction,
    EraseOptions, EraseReport, ErasedNode, Error, Event, Fate, Fates, Maintenance, NodeReport, NodeStatus, Provenance,
    QueryOutput, RelatedStream, Replay, Report, RowDiff, RowFate, RowPair, RunOptions, Sample, Site, SourceRow, State,
    Status, TestReport, TreeBranch, TreeRow, Value, Verification, WhyOptions, answer_ssh_prompt, compare,
    compare_branch, discard, drop_branch, erase, fates, infer_file, infer_tables, list_branches, maintain, provenance,
    query, query_at, release, replay, run, status, test, verify,
};
