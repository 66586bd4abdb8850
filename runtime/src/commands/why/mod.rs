//! `elt why`: the source rows that made some rows of a table, and what became of some source rows.
//!
//! | Module | Job |
//! |---|---|
//! | `context` | What both directions share: the runs of a table, and its inputs as each run read them |
//! | `backward`, `tree` | Traces rows from one table to the next, and lays out what that has found |
//! | `matches`, `forward` | Finds the source rows that match, and follows them from one table to the next |
//! | `periods` | Which rows a run or a slice has written |
//! | `privacy` | Hides labelled values |

mod backward;
mod command;
mod context;
mod error;
mod forward;
mod matches;
mod periods;
mod privacy;
mod report;
mod source_rows;
mod tree;

pub use command::{WhyOptions, fates, provenance};
pub use report::{Certainty, Fates, Provenance, RowFate, SourceRow, TreeBranch, TreeRow};
