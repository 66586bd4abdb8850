//! Runs the queries of `elt why`, which the compiler derives, and records which rows were made from which.

mod graph;
mod input;
mod matching;
mod rule;
mod tracer;

pub(crate) use graph::{Direction, Ending};
pub(crate) use input::TracedInput;
pub(crate) use rule::RuleTracer;
pub(crate) use tracer::{Tracer, numbers};
