//! A plan's grain: which columns determine which others, and so which are keys, and whether a total counts a row twice.
//!
//! Each value and each row identity is a variable, and each plan node adds functional dependencies between variables.

mod conditions;
mod dependencies;
mod determinism;
mod fanout;
mod groups;
mod joins;
mod operators;
mod presence;
mod ranges;
mod relation;
mod result;
mod scans;
mod unions;
mod values;
mod walker;

pub(crate) use dependencies::{Closure, Variable, VariableSet};
pub(crate) use fanout::repetition;
pub(crate) use relation::{JoinedPart, RowFacts, ValueFacts};
pub(crate) use result::{Grain, is_unique};
pub(crate) use walker::{Repetition, Visit};
