//! What the nodes of one run share.

use std::sync::Arc;

use super::branch::{AdoptedBranch, BranchRun};
use super::captures::Captures;
use super::ledger::Ledger;
use super::lineage::Emitter;
use super::options::RunOptions;
use super::report::Event;
use crate::exec::runner::Executors;
use crate::exec::workspace::Workspace;
use crate::strategy::Forecasts;

pub(super) struct Run {
    pub(super) workspace: Arc<Workspace>,
    pub(super) executors: Executors,
    /// A dry run, a test and a replay have no ledger, and emit no lineage.
    pub(super) ledger: Option<Ledger>,
    pub(super) lineage: Option<Emitter>,
    pub(super) options: RunOptions,
    /// Whether the run's time was given, and is not the clock's.
    pub(super) has_given_time: bool,
    /// Hashes labelled ranges for the ledger. Its key is random, and is never stored.
    pub(super) hasher: std::hash::RandomState,
    pub(super) observe: Box<dyn Fn(Event) + Send + Sync>,
    pub(super) forecasts: Forecasts,
    pub(super) captures: Captures,
    pub(super) branch: Option<BranchRun>,
    pub(super) adopted: Option<AdoptedBranch>,
}
