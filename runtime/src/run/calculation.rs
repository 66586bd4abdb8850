//! The task that runs a rule's query and writes the rows that its table is to gain.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use elt_compiler::internal::{Column, Fold, Goal, Keyed, Rule, Scope, Type, arrow_schema, executable, lower_rule};
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use super::hash_keys::HashKeys;
use super::reading::{Reading, Supply};
use crate::engine::{Judge, Planned, Planner, Tables};
use crate::error::{Error, Result, Sent};
use crate::keyed::{Division, Merge, Shape, Timeline, Traces};
use crate::read::{Portion, RejectStore, Scan, Scans};
use crate::table::{DataFile, Files, KEPT, Layout};
use crate::task::{Post, Task};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Calculation {
    pub(super) reading: Arc<Reading>,
    /// Unlike any other attempt's.
    pub(super) name: String,
    /// Its row in the ledger.
    pub(super) instance: i64,
    pub(super) slice: Option<i64>,
    /// A hash of where it starts to read its inputs. Empty if it reads them whole.
    pub(super) read_from: String,
    /// What the files' names start with.
    pub(super) prefix: String,
    /// A hash of each hash key, by which a process knows that it has the same.
    pub(super) hash_keys: BTreeMap<String, String>,
    pub(super) stored: Arc<Stored>,
    pub(super) pass: Pass,
}

/// What a keyed step carries on from.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) table: Vec<DataFile>,
    pub(super) kept: Vec<DataFile>,
    pub(super) afresh: bool,
    pub(super) now: i64,
    pub(super) discards_future: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Pass {
    /// All of the query, with any keyed step in one process.
    Whole,
    /// What comes before the keyed step, into the work folder.
    Gather,
    /// The keyed step, divided by key, and what follows. Unless its rows are gathered, also what comes before.
    Fold { timeline: Timeline, gathered: Option<(Vec<DataFile>, Traces)> },
    /// A scan that the query left unfinished, for its account alone.
    Count(usize),
}

/// What a query reports to while it runs.
#[derive(Clone)]
struct Meters {
    judge: Arc<Judge>,
    scans: Vec<Scan>,
}

impl Meters {
    fn findings(&self) -> Findings {
        let accounts = (0..).zip(&self.scans).filter_map(|(number, scan)| Some((number, scan.account()?.clone())));
        Findings { tally: self.judge.tally().clone(), accounts: accounts.collect(), ..Findings::default() }
    }
}

impl Calculation {
    pub(super) fn with(&self, pass: Pass) -> Calculation {
        Calculation { pass, ..self.clone() }
    }

    fn open(&self, post: &Post, rule: &Rule) -> Result<(Tables, Meters)> {
        let (workspace, node, mode) = (&post.workspace, post.node()?, self.reading.mode);
        let (mut tables, mut scans) = (Tables::default(), Vec::new());
        let partitions = if rule.sources().is_empty() { 1 } else { mode.partitions / mode.parts() };
        let store = |file: &str| {
            Ok::<_, Error>(RejectStore::new(workspace, node, self.instance, file)?.reading_from(&self.read_from))
        };
        for (name, supply) in &self.reading.inputs {
            let input = workspace.node(name)?;
            let table = match supply {
                Supply::Slice(cut) => cut.table(post, input, self.slice.unwrap_or_default())?,
                Supply::Whole(portion @ Portion::Files(_)) => portion.open(workspace, input, None)?.0,
                Supply::Whole(portion) => {
                    let (first, places) = (scans.len(), Arc::<[i64]>::from(self.reading.places_of(name)));
                    for scan in portion.scans(workspace, input, mode.parts())? {
                        let file = format!("{}-{:05}", self.name, scans.len());
                        let rejects = store(&file)?;
                        scans.push(
                            scan.reporting(Some(rejects), post.progress.clone())
                                .placed(Arc::clone(&places), partitions),
                        );
                    }
                    Arc::new(Scans::new(input, scans[first..].to_vec()))
                }
            };
            tables.add(name, table, input.hidden_columns());
        }
        let judge = Judge::new(&workspace.pipeline, node, Some(store(&post.name)?));
        Ok((tables, Meters { judge: Arc::new(judge), scans }))
    }

    async fn query(&self, post: &Post, tables: &Tables, meters: &Meters) -> Result<(Planned, Option<Arc<Merge>>)> {
        let (workspace, rule) = (&post.workspace, post.rule()?);
        let secrets = HashKeys::read(workspace, post.node()?)?.matching(&self.hash_keys)?;
        let mut logical =
            lower_rule(rule, &Scope { secrets, ..workspace.scope(tables) }, self.slice).map_err(Error::new)?;
        let mut merge = None;
        if let Some((keyed, fold)) = rule.keyed().zip(find_fold(&logical)?) {
            let input = fold.inputs()[0].clone();
            let shape = Shape::new(keyed, input.schema().as_arrow(), Arc::clone(fold.schema().inner()))?;
            merge = Some(Arc::new(self.merge(post, keyed, shape, meters)?));
            if let Pass::Gather = self.pass {
                logical = input;
            }
        }
        let planner = Planner { judge: Some(Arc::clone(&meters.judge)), merge: merge.clone() };
        let query = executable(logical, &workspace.pipeline, Goal::Store)?;
        Ok((workspace.engine.plan(&query, self.reading.mode, planner).await?, merge))
    }

    fn merge(&self, post: &Post, keyed: &Keyed, shape: Shape, meters: &Meters) -> Result<Merge> {
        let (home, work) = (post.workspace.home(post.node()?)?, post.work(&post.rule)?);
        let (mut division, mut known) = (None, None);
        if let Pass::Fold { timeline, gathered } = self.pass.clone() {
            let gathered = gathered.map(|(files, traces)| (Files { folder: work, files }, traces));
            (division, known) = (Some(Division { partitions: self.reading.mode.partitions, gathered }), Some(timeline));
        }
        let (reading, meters, step, now) = (Arc::clone(&self.reading), meters.clone(), keyed.clone(), self.stored.now);
        let timeline = move |new_rows| {
            let mut findings = meters.findings();
            findings.outcome.new_rows = new_rows;
            known.clone().map_or_else(|| reading.timeline(&step, now, &findings), Ok)
        };
        Ok(Merge {
            keyed: keyed.clone(),
            shape: Arc::new(shape),
            kept: Files { folder: home.folder(KEPT)?, files: self.stored.kept.clone() },
            table: Files { folder: home, files: self.stored.table.clone() },
            afresh: self.stored.afresh,
            discards_future: self.stored.discards_future,
            private: post.workspace.pipeline.private_columns(post.node()?),
            timeline: Box::new(timeline),
            division,
            session: post.workspace.engine.plain_session(),
            outcome: Mutex::default(),
        })
    }

    async fn write(&self, post: &Post, tables: &Tables, meters: &Meters, findings: &mut Findings) -> Result<()> {
        let (node, (query, merge)) = (post.node()?, self.query(post, tables, meters).await?);
        let streams = post.execute(query)?;
        let written = match merge.as_ref().filter(|_| matches!(self.pass, Pass::Gather)) {
            Some(merge) => {
                let probe = Arc::new(Mutex::new(merge.probe()?));
                let tagged = streams.into_iter().map(|rows| merge.noting(merge.new_rows(rows), Arc::clone(&probe)));
                let (key, partition_by, prefix) = Default::default();
                let layout = Layout { schema: Arc::clone(&merge.shape.tagged), key, partition_by, prefix };
                let written = layout.write(tagged.collect(), &post.work(&post.rule)?).await;
                let probe = probe.lock().unwrap_or_else(PoisonError::into_inner).take();
                findings.traces = probe.map(|probe| probe.traces()).unwrap_or_default();
                written
            }
            None => {
                let layout = Layout {
                    schema: arrow_schema(&node.columns, &[]),
                    key: node.key.clone(),
                    partition_by: post.rule()?.partition_by.clone(),
                    prefix: self.prefix.clone(),
                };
                layout.write(streams, &post.workspace.home(node)?).await
            }
        };
        if let Some(merge) = merge {
            findings.outcome = std::mem::take(&mut *merge.outcome());
            let columns = merge.shape.kept.fields().iter();
            let columns =
                columns.filter_map(|field| Some(Column::new(field.name(), Type::from_arrow(field.data_type())?, true)));
            findings.kept_columns = columns.collect();
        }
        written.map(|files| findings.files = files)
    }
}

impl Task for Calculation {
    type Reply = Findings;

    async fn plan(&self, post: &Post) -> Result<Option<Planned>> {
        if self.reading.mode.parts() == 1 || matches!(self.pass, Pass::Count(_)) {
            return Ok(None);
        }
        let (tables, meters) = self.open(post, post.rule()?)?;
        Ok(Some(self.query(post, &tables, &meters).await?.0))
    }

    async fn perform(&self, post: &Post, findings: &mut Findings) -> Result<()> {
        let (tables, meters) = self.open(post, post.rule()?)?;
        let outcome = match self.pass {
            Pass::Count(scan) => post.workspace.stop.watch(meters.scans[scan].count()).await,
            _ => self.write(post, &tables, &meters, findings).await,
        };
        let closed = meters.judge.close().await;
        findings.absorb(meters.findings());
        // An executor leaves its findings in the lake.
        for Sent(error) in findings.accounts.values_mut().filter_map(|account| account.failure.as_mut()) {
            *error = error.clone().map(|message| post.workspace.scrub(message));
        }
        outcome.and(closed)
    }
}

pub(super) fn find_fold(query: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut found = None;
    query.apply(|node| match node {
        LogicalPlan::Extension(extension) if extension.node.as_any().is::<Fold>() => {
            found = Some(node.clone());
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(found)
}
