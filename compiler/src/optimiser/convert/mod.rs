//! Converts a typed plan to a `Relation`. This stage is not optional: every query needs it in order to run.

mod aggregates;
mod converter;
mod expressions;
mod filters;
mod joins;
mod limits;
mod lists;
mod nodes;
mod null_rows;
mod references;
mod subqueries;
mod ties;
mod windows;

pub(super) use nodes::convert;
