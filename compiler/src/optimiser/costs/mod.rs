//! Uses the sizes of the tables, which only the runtime knows, to order joins and to choose the side that each holds in
//! memory. It runs after a refresh's totals have their names, so nothing that is stored depends on a size.

mod estimate;
mod order;
mod selectivity;
mod source;

pub(crate) use order::order_joins;
pub(crate) use source::SizedSource;
pub(super) use source::without_sizes;
