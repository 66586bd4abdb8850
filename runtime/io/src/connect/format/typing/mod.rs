//! Converts values to their declared types, a column at a time. A record with a value that does not fit is a reject.
//!
//! Values arrive as Arrow arrays (Parquet, ORC and Delta) or as the nodes of a `Tree` (JSON, XML and sheets). All text
//! goes through `elt_plan::TextReader`, as it does for CSV, so every format accepts the same values.

mod arrays;
mod binding;
mod column;
mod depth;
mod first_records;
mod leaves;
mod new_names;
mod nodes;
mod presence;
mod scalars;
mod select;
mod sheet;
mod target;
mod typer;
mod undeclared;

pub(super) use arrays::fit_bound;
pub(super) use binding::{BoundField, absent_from_schema, bind_to_schema};
pub(super) use depth::check_depth;
pub(super) use first_records::{check_records, check_spelling, compare_first_records};
pub(super) use leaves::LeafBinding;
pub use nodes::has_leading_zero;
pub(super) use presence::finds_nothing;
pub(super) use select::{PathMatch, first_present};
pub use sheet::{has_lost_digits, rounded_as_shown};
pub(super) use target::{ColumnTarget, ValueOrigin};
pub(super) use typer::{RejectedRows, RowTyper};
pub(super) use undeclared::DeclaredPaths;
