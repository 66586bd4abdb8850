//! Chooses between our scan and DataFusion's.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use elt_io::lake::table::{ChunkCache, ParquetFiles};

use super::node::TableScanExec;
use crate::exec::operators::PlanRef;

/// A session uses our scan only if it has this extension.
pub(in crate::exec) struct ScanSettings {
    pub(in crate::exec) cache: Arc<ChunkCache>,
    /// Each partition holds one decoded row group, so a table with a larger one is left to DataFusion.
    pub(in crate::exec) max_group_bytes: usize,
}

#[derive(Debug)]
pub(in crate::exec) struct FilteredTable(pub(in crate::exec) Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for FilteredTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        if let Some(settings) = session.config().get_extension::<ScanSettings>()
            && let (Some(files), Some(projection)) = (self.0.downcast_ref::<ParquetFiles>(), projection)
            && let Ok(schema) = self.schema().project(projection)
            && let Some(groups) = files.row_groups(&schema).await
            && groups.iter().all(|group| group.read_size() <= settings.max_group_bytes)
        {
            groups.iter().for_each(|group| group.announce(&settings.cache));
            return Ok(Arc::new(TableScanExec::new(Arc::new(schema), groups, Arc::clone(&settings.cache))));
        }
        self.0.scan(session, projection, filters, limit).await
    }
}
