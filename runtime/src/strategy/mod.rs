//! How a rule's table is brought up to date. Each strategy is one file or folder, and implements `Strategy`.
//! This layer knows neither the scheduler nor the cluster.

mod adoption;
mod append;
mod assertion;
mod attempt;
mod branching;
mod cost;
mod counts;
#[cfg(test)]
mod decide_tests;
mod hash_keys;
mod history;
mod inputs;
mod interface;
mod key_check;
mod keyed;
mod options;
mod parts;
mod past;
mod rebuild;
mod refresh;
mod registry;
mod select;
mod situation;
mod slice_input;
mod slices;
mod snapshot;
mod staleness;
mod update;
mod wanted;

pub(crate) use adoption::{Adoptable, NotAdopted, find_adoptable};
pub(crate) use assertion::{AssertionQuery, Violations};
pub(crate) use attempt::Attempt;
pub(crate) use branching::{BranchNode, branch_nodes, with_upstream};
pub use counts::{Action, Counts};
pub(crate) use hash_keys::HashKeys;
pub(crate) use inputs::{Forecast, Forecasts, Inputs, batch_order};
pub(crate) use interface::{Decision, Strategy, produce_change};
pub(crate) use options::UpdateOptions;
pub(crate) use parts::{PartCommit, Parts, PartsAction, PartsEnd};
pub(crate) use past::PastErasure;
#[cfg(feature = "cluster")]
pub(crate) use registry::add_tasks;
pub(crate) use registry::decide;
pub(crate) use select::{SelectInputs, quoted, quoted_table};
pub(crate) use situation::Situation;
pub(crate) use slices::check_range;
pub(crate) use update::{AttemptSummary, Recorder, Update};
pub(crate) use wanted::wanted_state;
