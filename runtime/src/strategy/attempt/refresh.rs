//! The part of a query's task that is particular to a refresh. One process runs all of it, even on a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident};
use elt_compiler::internal::{Change, Executable, Goal, RefreshEngine, TableResolver, executable, refresh};
use elt_io::base::{Erased, Error, Result};
use elt_io::lake::matching::{Rereadable, unmatched};
use elt_io::lake::table::{Comparison, DataFile, DataFiles, FileLayout, InputPosition, TableState, TotalsFiles};
use elt_plan::{Node, arrow_schema};
use serde::{Deserialize, Serialize};

use super::read_plan::ReadPlan;
use crate::exec::engine::{BatchSizing, Planner, QueryMode, QueryTables};
use crate::exec::read::{Input, Portion};
use crate::exec::refresh::{Abandoned, ChangedInput, RefreshOutcome, Refresher, Spool};
use crate::exec::task::TaskEnv;
use crate::exec::workspace::Workspace;
use crate::strategy::update::Update;

/// What a refresh reads, other than the added rows. Those are in the task's `ReadPlan`.
#[derive(Serialize, Deserialize)]
pub(super) struct RefreshBase {
    inputs: BTreeMap<String, InputVersions>,
    table: Vec<DataFile>,
    totals: TotalsFiles,
    max_reread: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct InputVersions {
    current: Portion,
    has_added: bool,
    removed: Option<Portion>,
    is_large: bool,
}

impl RefreshBase {
    pub(super) fn new(update: Update, table: &[DataFile], stored: &TableState, max_reread: Option<u64>) -> RefreshBase {
        let all: u64 = update.inputs.opened.values().map(|input| input.rows(0)).sum();
        let versions = |(name, input): (&String, &Input)| {
            let skipped = stored.inputs.get(name).map_or(0, InputPosition::count);
            let (current, has_added, removed) = match input {
                Input::Files(files) => {
                    let removed = stored.inputs.get(name).and_then(|earlier| files.removed_since(earlier));
                    let removed = removed.filter(|(_, rows)| *rows > 0).map(|(batches, _)| Portion::all(batches));
                    (Portion::batches(files, 0), files.batches.len() > skipped, removed)
                }
                Input::Table(table) => {
                    let removed = table.changes.as_ref().map(|changes| changes.removed.clone());
                    let removed = removed.filter(|files| !files.is_empty()).map(Portion::Files);
                    (Portion::Files(table.files(0).to_vec()), !table.files(skipped).is_empty(), removed)
                }
            };
            (name.clone(), InputVersions { current, has_added, removed, is_large: input.rows(0) > all / 2 })
        };
        let inputs = update.inputs.opened.iter().map(versions).collect();
        RefreshBase { inputs, table: table.to_vec(), totals: stored.totals.clone(), max_reread }
    }

    /// All rows of each input. Reading them counts no row and stores no reject.
    pub(super) fn current_tables(&self, workspace: &Workspace, read_plan: &ReadPlan) -> Result<QueryTables> {
        let mut tables = QueryTables::default();
        for (name, versions) in &self.inputs {
            let node = workspace.node(name)?;
            let table = versions.current.open_again(workspace, node, read_plan.positions_of(name).into())?;
            tables.add(name, table, node.hidden_columns());
        }
        Ok(tables)
    }

    /// Writes the rows that the table gains, and returns their files. The rest goes into `outcome`, even after an
    /// error. `plan` reads `current_tables`, and `added` has the rows that the inputs have gained.
    pub(super) async fn write(
        &self,
        env: &TaskEnv,
        (plan, planner, mode): (Erased<LogicalPlan>, Planner, QueryMode),
        added: &QueryTables,
        outcome: &mut RefreshOutcome,
    ) -> Result<Vec<DataFile>> {
        let (workspace, node) = (&env.workspace, env.node()?);
        let mut refresher = Refresher {
            workspace: Arc::clone(workspace),
            node: node.clone(),
            mode,
            planner,
            inputs: self.changed_inputs(workspace, added)?,
            stored_totals: self.totals.clone(),
            max_reread: self.max_reread,
            outcome: RefreshOutcome::default(),
        };
        let span = tracing::Span::current();
        let derive =
            BatchSizing::carry(move || (span.in_scope(|| changed_rows(&plan, &mut refresher)), refresher.outcome));
        let change;
        (change, *outcome) = tokio::task::spawn_blocking(derive).await?;
        let Change { added, removed } = change?;
        let layout = FileLayout { for_iceberg: workspace.catalog.has_iceberg(node), ..FileLayout::of(node) };
        let table = DataFiles { folder: workspace.catalog.folder_of(node)?, files: self.table.clone() };
        if let Some(removed) = removed.as_ref().filter(|removed| removed.count() > 0) {
            let (session, memory) = (workspace.engine.plain_session(), workspace.engine.lookup_memory());
            let comparison = Comparison { layout: &layout, session: &session, cancel: &workspace.cancel, memory };
            match comparison.find(Rereadable { count: removed.count(), read: &|| removed.read() }, &table).await? {
                Some(leaving) => outcome.leaving = leaving,
                None => return Err(Error::new(outcome.abandoned.insert(Abandoned::StoredRowsDiffer))),
            }
        }
        let Some(added) = added.filter(|added| added.count() > 0) else { return Ok(Vec::new()) };
        if let Some(removed) = removed.filter(|_| !node.key.is_empty()) {
            outcome.updated = common_keys([&added, &removed], node, workspace.engine.lookup_memory()).await?;
        }
        let sorted_by = env.rule()?.refresh_plan().into_iter().flat_map(|plan| &plan.sorted_by);
        let order = Vec::from_iter(layout.partition_by.iter().chain(sorted_by));
        if order.is_empty() {
            return layout.write(vec![workspace.cancel.stream(added.read())], &table.folder).await;
        }
        let query = sorted(added, &order, workspace)?;
        let query = workspace.engine.plan(&query, QueryMode::for_size(0), Planner::default()).await?;
        layout.write(env.execute(query)?, &table.folder).await
    }

    fn changed_inputs(&self, workspace: &Workspace, added: &QueryTables) -> Result<BTreeMap<String, ChangedInput>> {
        let input = |(name, versions): (&String, &InputVersions)| {
            let node = workspace.node(name)?;
            let added = added.table(name).filter(|_| versions.has_added).map(|table| table.source);
            let removed = versions.removed.as_ref().map(|rows| rows.open_again(workspace, node, Arc::default()));
            let (removed, mut files) = (removed.transpose()?.map(provider_as_source), None);
            if let Portion::Files(current) = &versions.current {
                let (folder, schema) = (workspace.catalog.folder_of(node)?, arrow_schema(&node.columns, &[]));
                files = Some((DataFiles { folder, files: current.clone() }, schema));
            }
            let (stream, is_large) = (node.has_current_rows().then(|| versions.current.clone()), versions.is_large);
            Ok((name.clone(), ChangedInput { change: Change { added, removed }, files, stream, is_large }))
        };
        self.inputs.iter().map(input).collect()
    }
}

/// The rows that the table gains and loses, in its own types. No row is among both.
fn changed_rows(plan: &LogicalPlan, refresher: &mut Refresher) -> Result<Change<Spool>> {
    let (workspace, node) = (Arc::clone(&refresher.workspace), refresher.node.clone());
    let queries = refresh(plan.clone(), &workspace.pipeline, &node, refresher)?;
    let schema = arrow_schema(&node.columns, &[]);
    match queries.try_map(|query| refresher.collect_as(&query, &schema))? {
        Change { added: Some(added), removed: Some(removed) } => {
            let [added, removed] = refresher.unmatched([added, removed])?.map(Some);
            Ok(Change { added, removed })
        }
        change => Ok(change),
    }
}

fn sorted(rows: Spool, order: &[&String], workspace: &Workspace) -> Result<Executable> {
    let scan = LogicalPlanBuilder::scan("added", provider_as_source(Arc::new(rows)), None)?;
    let sorted = scan.sort(order.iter().map(|name| ident(*name).sort(true, true)))?;
    Ok(executable(sorted.build()?, &workspace.pipeline, Goal::Store)?)
}

/// The number of keys that both have.
async fn common_keys(rows: [&Spool; 2], node: &Node, memory: usize) -> Result<u64> {
    let schema = rows[0].schema();
    let key = &node.key.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
    let read = rows.map(|rows| move || rows.read_columns(key));
    let sides = [0, 1].map(|side| Rereadable { count: rows[side].count(), read: &read[side] });
    let [only_added, _] = unmatched(sides, &schema.project(key)?, memory).await?;
    Ok(rows[0].count() - only_added.count_set_bits() as u64)
}
