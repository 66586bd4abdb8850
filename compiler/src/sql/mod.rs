//! Turns SQL text into a typed DataFusion plan, and reports every error at its exact span.
//!
//! `prepare` marks each expression in the tree. DataFusion's planner then passes each one to our hooks in `planner`,
//! with the columns in scope. There it is checked and rewritten, or reported and replaced by a null, so that one pass
//! finds all errors. The comment on a workaround for DataFusion names the upstream report, or the test that must pass
//! without it before it can be removed.

mod added;
mod aggregate_forms;
mod aggregates;
mod calls;
mod casts;
mod clauses;
mod coercion;
mod columns;
mod dates;
mod dialect;
mod errors;
mod everyday;
mod expansion;
mod expression;
mod finish;
mod functions;
mod grouped_results;
mod joins;
mod json;
mod lists;
mod literals;
mod marks;
mod messages;
mod multisets;
mod normal;
mod numbers;
mod places;
mod planner;
mod planning;
mod prepare;
mod recursion;
mod relation;
mod results;
mod rounding;
mod rows;
mod scope;
mod search;
mod select_lists;
mod survey;
mod syntax;
mod text;
mod trees;
mod unify;
mod unsupported;
mod wildcards;
mod window_calls;
mod windows;
mod written;

pub(crate) use coercion::analyse;
pub use dialect::dialect;
pub use errors::{internal_failure, plain_message};
pub(crate) use expansion::{Expansion, ProjectFunction};
pub(crate) use functions::NULL_ONLY_FOR_NULL;
pub(crate) use places::shorten_texts;
pub(crate) use planning::{plan_expression, plan_query};
pub use scope::{ResolvedTable, Scope, TableResolver};
pub(crate) use scope::{SqlPurpose, Usage};
pub(crate) use survey::tables;
pub(crate) use text::SqlText;
pub use text::sql_token_spans;
pub(crate) use unify::{unite, united_type};
pub(crate) use written::{WrittenCall, WrittenSql};
