//! Warnings about rules that compile and run, but probably give a wrong result. `docs/warnings.md` describes each.
//!
//! The checks do not walk the plan. `Grain` does, and shows them each node with what it knows of the rows there. A check
//! decides from the plan, and reads the SQL's text only once it has something to report. A false alarm costs more than a
//! miss, so a check stays silent where it cannot tell.

mod constant_condition;
mod context;
mod counted_condition;
mod earlier_conditions;
mod expressions;
mod lost_last_day;
mod missing_brackets;
mod not_in_null;
mod null_comparison;
mod nulls;
mod one_sided_join;
mod outcomes;
mod outer_column;
mod padded_count;
mod partial_frame;
mod registry;
mod repeated_count;
mod repeated_sum;
mod repeats;
mod swapped_columns;
mod tied_order;
mod tracker;
mod undone_outer_join;
mod unordered_limit;
mod unreachable_branch;
mod unrelated_join;

pub(crate) use context::{Context, LoweredStatement};
pub(crate) use registry::inspect;
