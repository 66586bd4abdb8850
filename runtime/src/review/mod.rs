//! Runs that leave the lake alone: a project's tests, and the replay of a change.

mod compare;
mod replay;
mod test;

pub use compare::{RowDiff, Sample};
pub use replay::{Replay, replay};
pub use test::{TestReport, test};
