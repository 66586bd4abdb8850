//! A fixed list of Parquet files as a table. DataFusion would cache a folder's listing for ever.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;

use super::DataFile;
use crate::error::Result;
use crate::store::Folder;

#[derive(Debug)]
pub(crate) struct ParquetFiles {
    pub(crate) schema: SchemaRef,
    pub(crate) files: Vec<PartitionedFile>,
    /// An estimate, by which a join picks the side to hold in memory.
    pub(crate) rows: u64,
}

impl ParquetFiles {
    pub(crate) fn new<'a>(
        schema: SchemaRef,
        folder: &Folder,
        files: impl IntoIterator<Item = &'a DataFile>,
    ) -> Result<ParquetFiles> {
        let mut table = ParquetFiles { schema, files: Vec::new(), rows: 0 };
        for file in files {
            let mut listed = PartitionedFile::new("", file.size);
            listed.object_meta.location = folder.file(&file.path)?.path;
            table.files.push(listed);
            table.rows += file.rows;
        }
        Ok(table)
    }
}

#[async_trait]
impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let source =
            ParquetSource::new(self.schema()).with_table_parquet_options(session.default_table_options().parquet);
        let statistics = Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows as usize));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_group(self.files.clone().into())
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}
