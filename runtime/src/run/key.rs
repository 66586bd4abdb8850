//! Checks that a table's key would still be unique.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use elt_compiler::internal::{Goal, Node, arrow_schema, executable};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::engine::{Mode, Planned, Planner};
use crate::error::{Error, Result};
use crate::table::{DataFile, Files};
use crate::task::{Crew, Post, Task};
use crate::value::describe_key;

/// No column is likely to have this name.
const COPIES: &str = "elt copies";

/// A key that several rows have.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RepeatedKey {
    /// For a message.
    description: String,
    /// Each cast to text.
    pub(super) values: Vec<Option<String>>,
}

pub(super) async fn check_key(crew: Crew<'_>, files: Vec<DataFile>) -> Result<()> {
    refuse_repeats(crew.node, &repeated_keys(crew, files).await?)
}

/// The first few.
pub(super) async fn repeated_keys(crew: Crew<'_>, files: Vec<DataFile>) -> Result<Vec<RepeatedKey>> {
    if crew.node.key.is_empty() {
        return Ok(Vec::new());
    }
    let mode = crew.mode(files.iter().map(|file| file.size).sum());
    Ok(crew.ask(vec![KeyCheck { files, mode }]).await?.concat())
}

pub(super) fn refuse_repeats(node: &Node, repeated: &[RepeatedKey]) -> Result<()> {
    if repeated.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "the key ({}) is not unique:\n  {}\nmend the data, or add the column that tells such rows apart to `key`",
        node.key.join(", "),
        Vec::from_iter(repeated.iter().map(|key| key.description.as_str())).join("\n  ")
    )))
}

/// One of a key's columns, in the form of `RepeatedKey::values`.
pub(super) fn as_text(column: &ArrayRef) -> StringArray {
    cast(column, &DataType::Utf8).map_or_else(|_| StringArray::new_null(column.len()), |text| text.as_string().clone())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyCheck {
    files: Vec<DataFile>,
    mode: Mode,
}

impl KeyCheck {
    async fn query(&self, post: &Post) -> Result<Planned> {
        let node = post.node()?;
        let files = Files { folder: post.workspace.home(node)?, files: self.files.clone() };
        let table = provider_as_source(Arc::new(files.table(&arrow_schema(&node.columns, &[]))?));
        let repeated = LogicalPlanBuilder::scan("written", table, None)?
            .aggregate(node.key.iter().map(ident), [count(lit(1)).alias(COPIES)])?
            .filter(ident(COPIES).gt(lit(1)))?
            .sort_with_limit(node.key.iter().map(|column| ident(column).sort(true, false)), Some(3))?
            .build()?;
        let repeated = executable(repeated, &post.workspace.pipeline, Goal::Store)?;
        post.workspace.engine.plan(&repeated, self.mode, Planner::default()).await
    }
}

impl Task for KeyCheck {
    type Reply = Vec<RepeatedKey>;

    async fn plan(&self, post: &Post) -> Result<Option<Planned>> {
        Ok(if self.mode.parts() > 1 { Some(self.query(post).await?) } else { None })
    }

    async fn perform(&self, post: &Post, examples: &mut Vec<RepeatedKey>) -> Result<()> {
        let private = post.workspace.pipeline.private_columns(post.node()?);
        let mut batches = stream::select_all(post.execute(self.query(post).await?)?);
        while let Some(mut keys) = batches.try_next().await? {
            let copies = keys.remove_column(keys.num_columns() - 1);
            for row in 0..keys.num_rows() {
                let (copies, key) = (array_value_to_string(&copies, row)?, describe_key(&keys, row, &private));
                let value = |column: &ArrayRef| as_text(column).iter().nth(row).flatten().map(str::to_owned);
                examples.push(RepeatedKey {
                    description: format!("{copies} rows have {key}"),
                    values: keys.columns().iter().map(value).collect(),
                });
            }
        }
        Ok(())
    }
}
