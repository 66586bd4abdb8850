//! The tables that one query can name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::TableSource;
use elt_compiler::internal::{ResolvedTable, TableResolver};
use elt_io::lake::table::ParquetFiles;
use elt_plan::Type;

use crate::exec::table_scan::FilteredTable;

#[derive(Default)]
pub(crate) struct QueryTables(HashMap<String, ResolvedTable>);

impl QueryTables {
    pub(crate) fn add(&mut self, name: &str, table: Arc<dyn TableProvider>, hidden: &'static [(&'static str, Type)]) {
        let resolved = |table| ResolvedTable { source: provider_as_source(table), hidden };
        let table = match table.downcast_ref::<ParquetFiles>().map(ParquetFiles::rows) {
            Some(rows) => resolved(Arc::new(FilteredTable(table)) as Arc<dyn TableProvider>).with_rows(rows),
            None => resolved(table),
        };
        self.0.insert(name.to_owned(), table);
    }
}

impl TableResolver for QueryTables {
    fn table(&self, name: &str) -> Option<ResolvedTable> {
        self.0.get(name).cloned()
    }

    fn work_table(&self, name: &str, schema: &SchemaRef) -> Option<Arc<dyn TableSource>> {
        Some(provider_as_source(Arc::new(CteWorkTable::new(name, Arc::clone(schema)))))
    }
}
