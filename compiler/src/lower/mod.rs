//! The building blocks from which steps make a DataFusion logical plan.

mod error;
mod join;
mod keyed_node;
mod lowering;
mod row_check;
mod slice;

pub use error::LowerError;
pub(crate) use error::{LowerResult, refuse};
pub(crate) use join::{FIRST_VALID_FROM, FOUND, join_matches, other_column};
pub use keyed_node::KeyedNode;
pub(crate) use lowering::{Lowering, MAX_COLUMNS, too_many_columns};
pub use row_check::{OnFailure, RowCheckNode};
pub use slice::is_in_slice;
