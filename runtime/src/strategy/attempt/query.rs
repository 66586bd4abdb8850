//! The task that runs a rule's query and writes the rows that its table is to gain.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use elt_compiler::internal::{Goal, KeyedNode, Scope, executable, executable_with_totals, lower_rule};
use elt_io::base::{Erased, Error, Result};
use elt_io::lake::catalog::Catalog;
use elt_io::lake::rejects::RejectStore;
use elt_io::lake::sort::whole_groups;
use elt_io::lake::table::{DataFile, DataFiles, FileLayout, KEPT};
use elt_plan::{Column, Keyed, Node, Rule, Type};
use serde::{Deserialize, Serialize};

use super::read_plan::{InputRows, ReadPlan};
use super::refresh::RefreshBase;
use super::result::QueryResult;
use crate::exec::engine::{PlannedQuery, Planner, QueryTables};
use crate::exec::fold::{FoldPartitioning, FoldSchemas, FoldStep, KeySummary, Timeline};
use crate::exec::read::{Portion, Scan, ScanTable};
use crate::exec::refresh::Abandoned;
use crate::exec::row_checks::RowChecker;
use crate::exec::task::{Task, TaskEnv};
use crate::exec::totals::TotalsWriter;
use crate::exec::workspace::Workspace;
use crate::strategy::hash_keys::HashKeys;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct QueryTask {
    pub(super) read_plan: Arc<ReadPlan>,
    /// Unique to this attempt. The names of its files of rejects start with this.
    pub(super) name: String,
    /// The attempt's id in the ledger.
    pub(super) instance: i64,
    pub(super) slice: Option<i64>,
    /// A hash of where it starts to read its inputs. Empty if it reads them whole.
    pub(super) read_from: String,
    /// What the names of the table's new files start with.
    pub(super) prefix: String,
    /// A hash of each hash key, with which an executor checks that it has the same keys.
    pub(super) hash_keys: BTreeMap<String, String>,
    pub(super) fold_base: Arc<FoldBase>,
    /// Whether to store totals and to sort the table, for later refreshes.
    pub(super) prepares_refresh: bool,
    /// Set if it is a refresh.
    pub(super) refresh: Option<Arc<RefreshBase>>,
    pub(super) pass: Pass,
}

/// The stored files that a keyed step continues from.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct FoldBase {
    pub(super) table: Vec<DataFile>,
    pub(super) kept: Vec<DataFile>,
    pub(super) folds_again: bool,
    pub(super) now: i64,
    pub(super) discards_future: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Pass {
    /// All of the query, with any keyed step in one process.
    Whole,
    /// The steps before the keyed step. Their rows are written to the work folder.
    Gather,
    /// The keyed step, divided by key, and the steps after it. Unless its rows were gathered, also the steps before it.
    Fold { timeline: Timeline, gathered: Option<(Vec<DataFile>, KeySummary)> },
    /// Reads a scan that the query left unfinished, only to count its rows.
    Count(usize),
}

/// What counts the rows of a query while it runs.
#[derive(Clone)]
struct Counters {
    checker: Arc<RowChecker>,
    scans: Vec<Scan>,
    totals: Arc<TotalsWriter>,
}

impl Counters {
    fn result(&self) -> QueryResult {
        let summaries = (0..).zip(&self.scans).filter_map(|(number, scan)| Some((number, scan.summary()?.clone())));
        let (checks, totals) = (self.checker.results().clone(), self.totals.written().clone());
        QueryResult { checks, scans: summaries.collect(), totals, ..QueryResult::default() }
    }
}

impl QueryTask {
    fn open(&self, env: &TaskEnv, rule: &Rule) -> Result<(QueryTables, Counters)> {
        let (workspace, node, mode) = (&env.workspace, env.node()?, self.read_plan.mode);
        let (mut tables, mut scans) = (QueryTables::default(), Vec::new());
        let partitions = if rule.sources().is_empty() { 1 } else { mode.partitions / mode.parts() };
        let store = |file: &str| {
            Ok::<_, Error>(
                RejectStore::new(&workspace.catalog, node, self.instance, file)?.reading_from(&self.read_from),
            )
        };
        for (name, rows) in &self.read_plan.inputs {
            let input = workspace.node(name)?;
            let table = match rows {
                InputRows::Slice(rows) => rows.table(env, input, self.slice.unwrap_or_default())?,
                InputRows::Whole(portion @ Portion::Files(_)) => portion.open(workspace, input, None)?.0,
                InputRows::Whole(portion) => {
                    let (first, positions) = (scans.len(), Arc::<[i64]>::from(self.read_plan.positions_of(name)));
                    for scan in portion.scans(workspace, input, mode.parts())? {
                        let rejects = store(&self.rejects_file(scans.len()))?;
                        scans.push(
                            scan.reporting(Some(rejects), env.progress.clone())
                                .at_positions(Arc::clone(&positions), partitions),
                        );
                    }
                    Arc::new(ScanTable::new(input, scans[first..].to_vec()))
                }
            };
            tables.add(name, table, input.hidden_columns());
        }
        let checker = RowChecker::new(
            &workspace.pipeline,
            node,
            Some(store(if self.refresh.is_some() { &self.name } else { &env.name })?),
        );
        let totals = Arc::new(TotalsWriter::new(workspace.catalog.folder_of(node)?));
        Ok((tables, Counters { checker: Arc::new(checker), scans, totals }))
    }

    fn rejects_file(&self, scan: usize) -> String {
        format!("{}-{scan:05}", self.name)
    }

    /// Removes the rejects that a refresh has stored.
    pub(super) async fn discard_rejects(&self, catalog: &Arc<Catalog>, node: &Node) -> Result<()> {
        for name in (0..self.read_plan.scans.len()).map(|scan| self.rejects_file(scan)).chain([self.name.clone()]) {
            RejectStore::new(catalog, node, self.instance, &name)?.discard().await;
        }
        Ok(())
    }

    fn lower(
        &self,
        env: &TaskEnv,
        tables: &QueryTables,
        counters: &Counters,
    ) -> Result<(Erased<LogicalPlan>, Planner)> {
        let (workspace, rule) = (&env.workspace, env.rule()?);
        let secrets = HashKeys::read(&workspace.settings, env.node()?)?.matching(&self.hash_keys)?;
        let mut logical =
            lower_rule(rule, &Scope { secrets, ..workspace.scope(tables) }, self.slice).map_err(Error::new)?;
        let mut fold_step = None;
        if let Some((keyed, fold)) = rule.keyed().zip(find_fold(&logical)?) {
            let input = fold.inputs()[0].clone();
            let schemas = FoldSchemas::new(keyed, input.schema().as_arrow(), Arc::clone(fold.schema().inner()))?;
            fold_step = Some(Arc::new(self.fold_step(env, keyed, schemas, counters)?));
            if let Pass::Gather = self.pass {
                logical = input;
            }
        }
        let (checker, totals) = (Some(Arc::clone(&counters.checker)), Some(Arc::clone(&counters.totals)));
        Ok((Erased::new(logical), Planner { checker, fold_step, python: Some(workspace.python_runner()), totals }))
    }

    async fn query(&self, env: &TaskEnv, logical: Erased<LogicalPlan>, planner: Planner) -> Result<PlannedQuery> {
        let Workspace { pipeline, engine, .. } = &*env.workspace;
        let query = match self.prepares_refresh {
            true => executable_with_totals(LogicalPlan::clone(&logical), pipeline, env.node()?)?,
            false => executable(LogicalPlan::clone(&logical), pipeline, Goal::Store)?,
        };
        engine.plan(&query, self.read_plan.mode, planner).await
    }

    fn fold_step(&self, env: &TaskEnv, keyed: &Keyed, schemas: FoldSchemas, counters: &Counters) -> Result<FoldStep> {
        let (folder, work) = (env.workspace.catalog.folder_of(env.node()?)?, env.work(&env.rule)?);
        let (mut partitioning, mut known) = (None, None);
        if let Pass::Fold { timeline, gathered } = self.pass.clone() {
            let gathered = gathered.map(|(files, new_keys)| (DataFiles { folder: work, files }, new_keys));
            (partitioning, known) =
                (Some(FoldPartitioning { partitions: self.read_plan.mode.partitions, gathered }), Some(timeline));
        }
        // A refresh folds some keys on their own, unless it continues a history. No extract is then complete.
        if self.refresh.is_some() && !keyed.keeps_history() {
            known = Some(Timeline::default());
        }
        let (read_plan, counters, step, now) =
            (Arc::clone(&self.read_plan), counters.clone(), keyed.clone(), self.fold_base.now);
        let timeline = move |new_rows| {
            let mut result = counters.result();
            result.fold.new_rows = new_rows;
            known.clone().map_or_else(|| read_plan.timeline(&step, now, &result), Ok)
        };
        Ok(FoldStep {
            keyed: keyed.clone(),
            schemas: Arc::new(schemas),
            kept: DataFiles { folder: folder.folder(KEPT)?, files: self.fold_base.kept.clone() },
            table: DataFiles { folder, files: self.fold_base.table.clone() },
            folds_again: self.fold_base.folds_again,
            has_only_changed_keys: self.refresh.is_some(),
            discards_future: self.fold_base.discards_future,
            private: env.workspace.pipeline.private_columns(env.node()?),
            timeline: Box::new(timeline),
            partitioning,
            session: env.workspace.engine.plain_session(),
            outcome: Mutex::default(),
        })
    }

    async fn write_table(&self, env: &TaskEnv, query: PlannedQuery) -> Result<Vec<DataFile>> {
        let (node, schema, context) = (env.node()?, query.plan.schema(), Arc::clone(&query.context));
        let mut streams = env.execute(query)?;
        let sorted_by = env.rule()?.refresh_plan().map_or(&[][..], |plan| &plan.sorted_by);
        if self.prepares_refresh && !sorted_by.is_empty() {
            let key = sorted_by.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            let sort = |rows| whole_groups(rows, &schema, &key, Arc::clone(&context));
            streams = streams.into_iter().map(sort).collect::<Result<_>>()?;
        }
        let for_iceberg = env.workspace.catalog.has_iceberg(node);
        let layout = FileLayout { prefix: self.prefix.clone(), for_iceberg, ..FileLayout::of(node) };
        layout.write(streams, &env.workspace.catalog.folder_of(node)?).await
    }

    async fn write(
        &self,
        env: &TaskEnv,
        tables: &QueryTables,
        counters: &Counters,
        result: &mut QueryResult,
    ) -> Result<()> {
        let current =
            self.refresh.as_ref().map(|base| base.current_tables(&env.workspace, &self.read_plan)).transpose()?;
        let (logical, planner) = self.lower(env, current.as_ref().unwrap_or(tables), counters)?;
        let fold_step = planner.fold_step.clone();
        let written = match (&self.refresh, fold_step.as_ref().filter(|_| matches!(self.pass, Pass::Gather))) {
            (Some(base), _) => {
                base.write(
                    env,
                    (logical, planner, self.read_plan.mode),
                    tables,
                    result.refresh.insert(Default::default()),
                )
                .await
            }
            (None, Some(fold_step)) => {
                let streams = env.execute(self.query(env, logical, planner).await?)?;
                let filter = Arc::new(Mutex::new(fold_step.key_filter()?));
                let tagged = streams
                    .into_iter()
                    .map(|rows| fold_step.collect_keys(fold_step.tag_new_rows(rows), Arc::clone(&filter)));
                let layout = FileLayout::plain(Arc::clone(&fold_step.schemas.tagged));
                let written = layout.write(tagged.collect(), &env.work(&env.rule)?).await;
                let filter = filter.lock().unwrap_or_else(PoisonError::into_inner).take();
                result.new_keys = filter.map(|filter| filter.summary()).unwrap_or_default();
                written
            }
            (None, None) => self.write_table(env, self.query(env, logical, planner).await?).await,
        };
        if let Some(fold_step) = fold_step {
            result.fold = std::mem::take(&mut *fold_step.outcome());
            let columns = fold_step.schemas.kept.fields().iter();
            let columns =
                columns.filter_map(|field| Some(Column::new(field.name(), Type::from_arrow(field.data_type())?, true)));
            result.kept_columns = columns.collect();
        }
        written.map(|files| result.files = files)
    }
}

impl Task for QueryTask {
    type Output = QueryResult;

    async fn plan(&self, env: &TaskEnv) -> Result<Option<PlannedQuery>> {
        if self.read_plan.mode.parts() == 1 || matches!(self.pass, Pass::Count(_)) {
            return Ok(None);
        }
        let (tables, counters) = self.open(env, env.rule()?)?;
        let (logical, planner) = self.lower(env, &tables, &counters)?;
        self.query(env, logical, planner).await.map(Some)
    }

    async fn run(&self, env: &TaskEnv, result: &mut QueryResult) -> Result<()> {
        let (tables, counters) = self.open(env, env.rule()?)?;
        let outcome = match self.pass {
            Pass::Count(scan) => env.workspace.cancel.run(counters.scans[scan].count()).await,
            _ => self.write(env, &tables, &counters, result).await,
        };
        let closed = counters.checker.close().await;
        result.absorb(counters.result());
        // An executor stores its result in the lake, so that must hold no secret.
        for failure in result.scans.values_mut().filter_map(|summary| summary.failure.as_mut()) {
            *failure = failure.clone().into_error().map(|message| env.workspace.settings.scrub(message)).serialized();
        }
        match (outcome.and(closed), &mut result.refresh) {
            (Err(error), Some(refresh)) if error.is_plain_failure() || error.is_damage() => {
                let cause = env.workspace.catalog.scrub_for(env.node()?, error.summary());
                tracing::info!(cause, "abandoned the refresh");
                refresh.abandoned.get_or_insert(if error.is_damage() { Abandoned::Damaged } else { Abandoned::Failed });
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }
}

pub(super) fn find_fold(query: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut found = None;
    query.apply(|node| match node {
        LogicalPlan::Extension(extension) if extension.node.as_any().is::<KeyedNode>() => {
            found = Some(node.clone());
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(found)
}
