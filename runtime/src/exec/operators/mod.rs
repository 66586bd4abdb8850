//! Our own nodes for DataFusion's physical plans.

mod barrier;
mod hash;
mod joins;
mod leaf;
mod range_join;
mod series;
mod sort;
mod spilling;
mod step;
mod tap;
mod windows;

pub(super) use barrier::{BarrierExec, BarrierRequirement};
pub(super) use hash::hashes;
pub(super) use joins::{drop_repeated_members, join_by_sorting};
pub(crate) use leaf::{leaf, partition};
pub(super) use range_join::join_ranges;
pub(super) use series::series;
pub(super) use sort::own_sort;
pub(super) use step::{StepExec, StepGrouping};
pub(super) use tap::TapExec;
pub(super) use windows::stream_window;

pub(super) type PlanRef = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
