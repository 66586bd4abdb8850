//! Checks that a table's key would still be unique.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use datafusion::physical_plan::collect;

use crate::engine::{Mode, Planner};
use crate::error::{Error, Result};
use crate::table::Files;
use crate::value::describe_key;
use crate::workspace::Workspace;

/// No column is likely to have this name.
const COPIES: &str = "elt copies";

pub(super) async fn check_key(workspace: &Workspace, key: &[String], files: &Files, schema: &SchemaRef) -> Result<()> {
    if key.is_empty() {
        return Ok(());
    }
    let session =
        workspace.engine.session(Mode::for_size(files.files.iter().map(|file| file.size).sum()), Planner::default());
    let repeated = LogicalPlanBuilder::scan("written", provider_as_source(Arc::new(files.table(schema)?)), None)?
        .aggregate(key.iter().map(ident), [count(lit(1)).alias(COPIES)])?
        .filter(ident(COPIES).gt(lit(1)))?
        .sort_with_limit(key.iter().map(|column| ident(column).sort(true, false)), Some(3))?
        .build()?;
    let mut examples = Vec::new();
    let plan = session.create_physical_plan(&repeated).await?;
    for rows in workspace.stop.watch(async { Ok(collect(plan, session.task_ctx()).await?) }).await? {
        let values = rows.project(&Vec::from_iter(0..key.len()))?;
        for row in 0..rows.num_rows() {
            examples.push(format!(
                "{} rows have {}",
                array_value_to_string(rows.column(key.len()), row)?,
                describe_key(&values, row)
            ));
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
