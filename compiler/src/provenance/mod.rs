//! Finds which rows of its inputs made each row of a rule, for `elt why`.
//!
//! The rule is computed again, one operator at a time and for only some keys. Each row on the way gets a number, and
//! the runtime records which numbered rows were made from which.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | What the others ask of the runtime, which runs the queries and holds the rows and their links |
//! | `operator` | Takes one operator off a relation, and finds the step that it belongs to |
//! | `links` | Runs one operator, and links its rows to those of its inputs |
//! | `backward` | Computes the rows that have certain keys, and moves those keys down to the scans |
//! | `forward` | Computes the rows that are made from certain rows of the inputs |
//! | `entry` | Plans a rule for either direction |
//! | `condition` | Plans the search for the rows from which a trace starts |

mod backward;
mod condition;
mod engine;
mod entry;
mod forward;
mod links;
mod operator;

pub use condition::RowSearch;
pub use engine::{Fate, Keys, Link, ROW_NUMBER, TraceEngine};
pub use entry::{Derived, RuleTrace};
