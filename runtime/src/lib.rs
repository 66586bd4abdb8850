//! Runs a compiled plan: lands sources in the raw zone, builds Delta tables and keeps the ledger.
//! It parses no `.elt` text and prints nothing.

mod api;
#[cfg(feature = "cluster")]
mod cluster;
mod database;
mod engine;
mod error;
mod format;
mod infer;
mod keyed;
mod ledger;
mod lineage;
mod maintain;
mod query;
mod raw;
mod read;
mod review;
mod run;
mod sink;
mod source;
mod status;
mod stop;
mod store;
mod table;
mod task;
mod trial;
mod value;
mod verify;
mod workspace;

pub use error::Error;
pub use infer::{infer_file, infer_tables};
pub use maintain::{Maintenance, maintain};
pub use query::{QueryOutput, query};
pub use raw::discard;
pub use review::{Replay, RowDiff, Sample, TestReport, replay, test};
pub use run::{Action, Counts, Event, NodeReport, Report, RunOptions, Site, State, run};
pub use status::{Discarded, NodeStatus, Status, status};
pub use value::Value;
pub use verify::{Damage, Verification, verify};
pub use workspace::Environment;

/// What the command line needs. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cluster")]
    pub use crate::cluster::{Executor, Listener, serve_scheduler};
    pub use crate::lineage::{Standing, standing};
    pub use crate::trial::{Trial, TrialAnswer, run_trials};
}
