//! The commands other than `run`. This layer does not know how a table is written.

mod branch;
mod compare;
mod discard;
mod erase;
#[cfg(feature = "cluster")]
mod executor;
#[cfg(test)]
mod faults;
mod infer;
mod lake_status;
mod maintain;
mod query;
mod release;
mod review;
mod sql_test;
mod status;
mod unreadable;
mod verify;
mod why;

pub use branch::{Branch, branch_reasons, drop_branch, list_branches};
pub use compare::{CompareOptions, Comparison, RowPair, compare};
pub use discard::discard;
pub use erase::{EraseAction, EraseOptions, EraseReport, ErasedNode, RelatedStream, erase};
#[cfg(feature = "cluster")]
pub use executor::serve_executor;
pub use infer::{infer_file, infer_tables};
pub use lake_status::{LakeStatus, lake_status};
pub use maintain::{Maintenance, maintain};
pub use query::{QueryOutput, query, query_at};
pub use release::release;
pub use review::{Replay, RowDiff, Sample, TestReport, compare_branch, replay, test};
pub use sql_test::{SqlTest, SqlTestResult, run_sql_tests};
pub use status::{Discarded, NodeStatus, Status, status};
pub use verify::{Damage, Verification, verify};
pub use why::{Certainty, Fates, Provenance, RowFate, SourceRow, TreeBranch, TreeRow, WhyOptions, fates, provenance};
