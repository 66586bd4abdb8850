//! Checks that a table's key would still be unique.

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use datafusion::physical_plan::collect;
use elt_compiler::internal::excerpt;

use crate::engine::Mode;
use crate::error::{Error, Result};
use crate::table::ParquetFiles;
use crate::workspace::Workspace;

/// No column is likely to have this name.
const COPIES: &str = "elt copies";

pub(super) async fn check_key(workspace: &Workspace, key: &[String], files: ParquetFiles) -> Result<()> {
    if key.is_empty() {
        return Ok(());
    }
    let session = workspace.engine.session(Mode::for_size(files.files.iter().map(|file| file.object_meta.size).sum()));
    let repeated = LogicalPlanBuilder::scan("written", provider_as_source(Arc::new(files)), None)?
        .aggregate(key.iter().map(ident), [count(lit(1)).alias(COPIES)])?
        .filter(ident(COPIES).gt(lit(1)))?
        .sort_with_limit(key.iter().map(|column| ident(column).sort(true, false)), Some(3))?
        .build()?;
    let mut examples = Vec::new();
    for rows in collect(session.create_physical_plan(&repeated).await?, session.task_ctx()).await? {
        for row in 0..rows.num_rows() {
            let value = |column: usize| array_value_to_string(rows.column(column), row).unwrap_or_default();
            let shown = |column: usize| {
                if rows.column(column).data_type().is_numeric() { value(column) } else { excerpt(&value(column)) }
            };
            let values: Vec<String> =
                key.iter().enumerate().map(|(column, name)| format!("{name} = {}", shown(column))).collect();
            examples.push(format!("{} rows have {}", value(key.len()), values.join(", ")));
        }
    }
    if examples.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "the key ({}) is not unique:\n  {}\nmend the data, or add the column that tells such rows apart to `key`",
        key.join(", "),
        examples.join("\n  ")
    )))
}
