//! Executes the compiler's `SeriesNode`.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;
use elt_compiler::internal::SeriesNode;
use elt_io::base::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::PlanRef;
use super::leaf::{leaf, partition};

pub(in crate::exec) fn series(node: &SeriesNode, batch_rows: usize) -> Result<PlanRef> {
    let (schema, node) = (Arc::clone(node.schema().inner()), node.clone());
    let start = move || stream::iter([node.batches(batch_rows).map(stream::iter)]).try_flatten().map_err(Error::from);
    leaf(&schema, vec![partition(&schema, move || start().boxed())])
}
