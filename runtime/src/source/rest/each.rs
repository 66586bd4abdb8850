//! The values of `for_each`, from another stream's rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use elt_compiler::internal::{ForEach, Goal, Node, executable, lower_query};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use crate::database::{Cell, Dialect};
use crate::engine::{Mode, Tables};
use crate::error::{Error, Result};
use crate::read::{Input, Scan};
use crate::workspace::Workspace;

/// Boxed, since opening an input may open a feed.
fn open_input<'a>(workspace: &'a Arc<Workspace>, node: &'a Node) -> BoxFuture<'a, Result<Input>> {
    Box::pin(Input::open(workspace, node, false))
}

/// Each once and in order, without null.
pub(super) async fn values_of(workspace: &Arc<Workspace>, each: &ForEach) -> Result<Vec<String>> {
    let node = workspace.node(&each.node)?;
    let Input::Files(input) = open_input(workspace, node).await? else { return Ok(Vec::new()) };
    let mut tables = Tables::default();
    tables.add(&node.name, Scan::whole(input).table(), node.hidden_columns());
    let [column, source, name] =
        [&*each.column, node.name_parts().0, node.name_parts().1].map(|name| Dialect::Postgres.name(name));
    let logical =
        lower_query(&format!("select {column} from {source}.{name}"), &workspace.scope(&tables)).map_err(Error::new)?;
    let query = executable(logical, &workspace.pipeline, Goal::Store)?;
    let (mut batches, mut values) = (workspace.engine.rows(&query, Mode::for_size(0)).await?, BTreeSet::new());
    while let Some(rows) = batches.try_next().await? {
        let texts = (0..rows.num_rows()).filter_map(|row| Some(Cell::at(rows.column(0), row).text()?.into_owned()));
        values.extend(texts.map(|text| (text.parse::<i64>().ok(), text)));
    }
    Ok(values.into_iter().map(|(_, text)| text).collect())
}
