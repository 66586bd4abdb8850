//! Read-only SQL over tables, streams, externals and the ledger.

mod describe;
mod output;
mod rejects;
mod statement;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::physical_plan::displayable;
use describe::{INSTANCES, REJECTS};
use elt_compiler::Plan;
use elt_compiler::internal::{StopCause, query_inputs};
use elt_io::base::{Cause, Error, ErrorKind, Result, counted, phase, rows_of};
use elt_io::lake::catalog::Catalog;
use elt_io::lake::table::{ParquetFiles, Table};
use elt_plan::{Node, arrow_schema, parse_instant};
use futures::TryStreamExt;
pub use output::QueryOutput;
use rejects::all_rejects;
use statement::{Statement, Wanted};

use crate::exec::engine::{BatchSizing, Planner};
use crate::exec::environment::Environment;
use crate::exec::read::Input;
use crate::exec::workspace::Workspace;
use crate::run::ledger::all_instances;
use crate::strategy::SelectInputs;

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error("`{node}` cannot be read, since {cause}; `elt check` shows the errors")]
    Stopped { node: String, cause: StopCause },
    #[error("`{text}` is not a time such as 2025-03-09T10:00:00Z")]
    NotATime { text: String },
    #[error(
        "only a rule's table has earlier versions, and `{name}` is none; leave out `--at`, and filter it by a time"
    )]
    NoVersions { name: String },
    #[error("the query has no columns; write `select *`, or name them")]
    NoColumns,
}

impl Cause for QueryError {
    fn kind(&self) -> ErrorKind {
        if let QueryError::NotATime { .. } = self { ErrorKind::Usage } else { ErrorKind::Failure }
    }
}

/// Runs one `select`, `explain`, `describe` or `show tables`. It blocks until the last row has been taken.
pub fn query(plan: &Plan, environment: &Environment, sql: &str, output: &mut dyn QueryOutput) -> Result<()> {
    query_at(plan, environment, None, sql, output)
}

/// As `query`. With a `time` in ISO 8601, it reads the version that each table had then.
pub fn query_at(
    plan: &Plan,
    environment: &Environment,
    time: Option<&str>,
    sql: &str,
    output: &mut dyn QueryOutput,
) -> Result<()> {
    let parse = |text: &str| parse_instant(text).map_err(|_| QueryError::NotATime { text: text.to_owned() });
    let (time, workspace) = (time.map(parse).transpose()?, Workspace::new(plan, environment)?);
    workspace.block_on(async {
        workspace.check_branch_exists().await?;
        let Statement::Query { sql, wanted } = Statement::parse(sql)? else {
            describe::tables(&workspace.pipeline, output);
            return Ok(());
        };
        let query = Query { workspace: &workspace, names: tables_of(plan, &sql)?, sql, wanted, time };
        let node = query.names.first().and_then(|name| workspace.node(name).ok());
        if let Some(node) = node.filter(|_| wanted == Wanted::TableColumns && time.is_none()) {
            describe::node(node, output);
            return Ok(());
        }
        let mut started = false;
        match phase("query", query.run_sized(false, output, &mut started)).await {
            Err(error) if error.is_out_of_memory() && !started => {
                tracing::info!("out of memory; trying again with joins that spill to disk");
                phase("query", query.run_sized(true, output, &mut started)).await
            }
            result => result,
        }
    })
}

/// The tables that a query reads. It fails if one is unknown, or stopped by a compile error.
fn tables_of(plan: &Plan, sql: &str) -> Result<BTreeSet<String>> {
    let nodes = plan.pipeline().nodes.iter().filter(|node| node.publish().is_none()).map(|node| node.name.as_str());
    let stopped = || plan.stopped().iter().filter(|node| node.published_rule().is_none());
    let known = Vec::from_iter(nodes.chain(stopped().map(|node| node.name.as_str())).chain([INSTANCES, REJECTS]));
    let names = BTreeSet::from_iter(query_inputs(sql, &known).map_err(Error::new)?);
    match stopped().find(|node| names.contains(&node.name)) {
        Some(node) => Err(QueryError::Stopped { node: node.name.clone(), cause: node.cause.clone() }.into()),
        None => Ok(names),
    }
}

struct Query<'a> {
    workspace: &'a Arc<Workspace>,
    sql: String,
    names: BTreeSet<String>,
    wanted: Wanted,
    /// In microseconds.
    time: Option<i64>,
}

impl Query<'_> {
    async fn open_inputs(&self, output: &mut dyn QueryOutput) -> Result<SelectInputs> {
        let (workspace, mut inputs) = (self.workspace, SelectInputs::default());
        for name in &self.names {
            match name.as_str() {
                _ if let Some(time) = self.time => {
                    let rule = workspace.node(name).ok().filter(|node| node.rule().is_some());
                    let rule = rule.ok_or_else(|| QueryError::NoVersions { name: name.clone() })?;
                    let table = Table::open_even_if_changed(&workspace.catalog, rule).await?;
                    let version = table.version_at(time).await?;
                    let bytes = version.files.iter().map(|file| file.size).sum();
                    let rows = table.files(version.files).table(&arrow_schema(&version.columns, &[]))?;
                    inputs.add_rows(name, Arc::new(rows), bytes);
                }
                INSTANCES => {
                    let rows = all_instances(&workspace.catalog)?;
                    inputs.add_rows(name, Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?), 0);
                }
                REJECTS => inputs.add_rows(name, all_rejects(workspace).await?, 0),
                _ => {
                    let node = workspace.node(name)?;
                    match Input::open_to_query(workspace, node).await {
                        Ok(input) => inputs.add(node, &input)?,
                        Err(error) => {
                            let rows = changed_rows(&workspace.catalog, node).await.ok_or_else(|| error.clone())?;
                            inputs.add_rows(name, Arc::new(rows), 0);
                            output.note(&workspace.settings.scrub(&error.to_string()));
                        }
                    }
                }
            }
        }
        Ok(inputs)
    }

    async fn run_sized(&self, low_memory: bool, output: &mut dyn QueryOutput, started: &mut bool) -> Result<()> {
        // `explain` shows the plan without the nodes that measure its rows.
        if self.wanted != Wanted::Rows {
            return self.run(low_memory, output, started).await;
        }
        let sizing = BatchSizing::default();
        loop {
            let result = sizing.scope(self.run(low_memory, output, started)).await;
            if !sizing.wants_retry(&result) {
                return result;
            }
        }
    }

    async fn run(&self, low_memory: bool, output: &mut dyn QueryOutput, started: &mut bool) -> Result<()> {
        let (workspace, inputs) = (self.workspace, self.open_inputs(output).await?);
        let query = inputs.plan(workspace, &self.sql)?;
        let fields = query.plan().schema().fields().clone();
        match self.wanted {
            Wanted::Rows if fields.is_empty() => return Err(QueryError::NoColumns.into()),
            Wanted::Rows => {}
            Wanted::Columns | Wanted::TableColumns => {
                describe::result(&fields, output);
                return Ok(());
            }
            Wanted::Plan => {
                let planned = workspace.engine.plan(&query, inputs.mode(low_memory), Planner::default()).await?;
                describe::plan(
                    &workspace.settings.scrub(&displayable(&*planned.plan).indent(false).to_string()),
                    output,
                );
                return Ok(());
            }
        }
        let mut stream = inputs.rows(workspace, &query, low_memory).await?;

        // The first rows are fetched before the header is sent, so that a query that fails at once prints nothing.
        let mut next = stream.try_next().await?;
        BatchSizing::current().map_or(Ok(()), |sizing| sizing.make_final())?;
        *started = true;
        output.columns(&distinct(fields.iter().map(|field| field.name())));
        while let Some(rows) = next {
            if rows_of(&rows)?.iter().try_for_each(|row| output.row(row)).is_break() {
                return Ok(());
            }
            next = stream.try_next().await?;
        }
        for (name, summary) in inputs.scans.iter().filter_map(|(name, scan)| Some((name, scan.summary()?))) {
            let rejected = (summary.rejected > 0)
                .then(|| format!("`{name}` has {}, left out here", counted(summary.rejected, "reject")));
            summary.notes.iter().chain(&rejected).for_each(|note| output.note(&workspace.settings.scrub(note)));
        }
        Ok(())
    }
}

/// The rows of a table that another writer has changed. Rules may not read them, but a user must be able to look at
/// them. `None` for any other table, and then the caller reports why that could not be opened.
async fn changed_rows(catalog: &Catalog, node: &Node) -> Option<ParquetFiles> {
    node.rule()?;
    let table = Table::open_even_if_changed(catalog, node).await.ok()?;
    let current = table.check_rows_are_ours().err().and(table.current.as_ref())?;
    table.files(current.files.clone()).table(&arrow_schema(&current.columns, &[])).ok()
}

/// Numbers a repeated name: `id`, `id_2`.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let free = |name: &String| {
        std::iter::once(name.clone())
            .chain((2..).map(|number| format!("{name}_{number}")))
            .find(|name| taken.insert(name.clone()))
    };
    names.filter_map(free).collect()
}
