//! Derives how a rule's rows change when the rows of its inputs do.
//!
//! | Module | Job |
//! |---|---|
//! | `obstacles` | At compile time, decides whether one changed row affects only a part of the result, and which |
//! | `totals` | Rewrites counts, sums and averages, so that they can be stored and kept up from the changed rows |
//! | `changes` | At run time, goes through the plan from its inputs up, and finds the rows that each operator gains and loses |
//! | `totals_update` | The part of that for a grouping with stored totals |
//! | `restrict` | Finds the current rows that have certain keys, without reading the others |
//! | `engine` | What those three ask of the runtime, which runs the queries and holds their rows |

mod changes;
mod engine;
mod entry;
mod obstacles;
mod operators;
mod origins;
mod restrict;
mod totals;
mod totals_update;

pub use engine::{Change, QueryEngine, QueryRows, RefreshEngine, Replaces, StoredTotals};
pub use entry::{executable_with_totals, refresh};
pub(crate) use obstacles::refreshability;
pub(crate) use operators::{Detached, JoinKey, KeyedStep, can_be_key, has_no_effect, join_keys, needs, union_of};
pub(crate) use restrict::{Queries, Restriction};
pub use totals::TotalsNode;
