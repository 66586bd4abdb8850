//! DataFusion, set up with the compiler's dialect and one memory limit for the whole run.

mod batch_sizing;
mod batch_watch;
mod memory;
mod mode;
mod planner;
mod rules;
mod session;
mod size_histogram;
mod slots;
mod spill_files;
#[cfg(feature = "cluster")]
pub(super) mod stages;
mod tables;

pub(crate) use batch_sizing::BatchSizing;
pub(super) use memory::QueryMemory;
pub(crate) use mode::QueryMode;
pub(crate) use planner::{PlannedQuery, Planner};
pub(crate) use session::Engine;
pub(crate) use tables::QueryTables;
