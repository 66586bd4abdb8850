//! Runs queries: DataFusion's session, our operators, the scans of inputs, tasks and the cluster.

#[cfg(feature = "cluster")]
pub(crate) mod cluster;
pub(crate) mod engine;
pub(crate) mod environment;
pub(crate) mod fold;
pub(crate) mod for_each;
mod grouping;
mod live;
pub(crate) mod operators;
pub(crate) mod python;
pub(crate) mod read;
pub(crate) mod refresh;
pub(crate) mod rewrite;
pub(crate) mod row_checks;
pub(crate) mod runner;
mod shortcuts;
mod table_scan;
pub(crate) mod task;
pub(crate) mod totals;
pub(crate) mod trace;
pub(crate) mod workspace;
