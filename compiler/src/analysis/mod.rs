//! Analyses a rule's typed plan before it is optimised: where values come from, and which columns are keys.

mod facts;
mod flow;
mod grain;
mod inspect;
mod lookback;
mod periods;
mod trace;

pub(crate) use facts::{InputFacts, NodeFacts, RepeatCause, RepeatedColumns, WarningFacts, has_history_names};
pub(crate) use flow::Flow;
pub(crate) use grain::{
    Closure, Grain, JoinedPart, Repetition, RowFacts, ValueFacts, Variable, VariableSet, Visit, is_unique, repetition,
};
pub(crate) use inspect::{extension, operands, table_name};
pub(crate) use periods::{Periods, SliceHint};
pub(crate) use trace::Trace;
