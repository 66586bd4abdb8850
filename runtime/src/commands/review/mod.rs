//! Runs that do not write to production: a project's tests, and the comparison of a change with what was there before.

mod branch;
mod compare;
mod privacy;
mod replay;
mod sandbox;
mod test;

pub use branch::compare_branch;
pub use compare::{RowDiff, Sample};
pub use replay::{Replay, replay};
pub use test::{TestReport, test};
