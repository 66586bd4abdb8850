//! Carries a table's number of rows from the runtime to the optimiser.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_expr::{TableScan, TableSource};

use crate::optimiser::relation::Relation;

pub(crate) struct SizedSource {
    pub(crate) source: Arc<dyn TableSource>,
    pub(crate) rows: u64,
}

impl TableSource for SizedSource {
    fn schema(&self) -> SchemaRef {
        self.source.schema()
    }
}

pub(super) fn rows_of(scan: &TableScan) -> Option<u64> {
    scan.source.downcast_ref::<SizedSource>().map(|sized| sized.rows)
}

/// DataFusion's physical planner knows only its own kind of source.
pub(in crate::optimiser) fn without_sizes(mut relation: Relation) -> Result<Relation> {
    if let Relation::Scan { scan, .. } = &mut relation
        && let Some(sized) = scan.source.downcast_ref::<SizedSource>()
    {
        scan.source = Arc::clone(&sized.source);
    }
    relation.map_inputs(without_sizes)
}
