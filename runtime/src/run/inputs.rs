//! A rule's inputs as they are now, and the one order in which it takes the batches of its streams.

use std::collections::{BTreeMap, BTreeSet};

use elt_compiler::internal::{Node, NodeKind, Rule, Strategy};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::{Forecast, load_times};
use crate::error::Result;
use crate::raw::Log;
use crate::read::{Batch, Input};
use crate::store::OnDamage;
use crate::table::{Position, SeenManifests, StreamReader, TableState, replays_extracts};
use crate::workspace::Workspace;

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) opened: BTreeMap<String, Input>,
    /// In a dry run, the tables that would change, and whether they would only grow. They are not opened.
    pub(super) forecasts: BTreeMap<String, bool>,
    /// The externals of databases. A dry run does not open them.
    pub(super) live: BTreeSet<String>,
    /// The externals of files that may not be asked, each as the table last read it.
    pub(super) assumed: BTreeMap<String, Position>,
    pub(super) order: Vec<Place>,
    pub(super) seen: BTreeMap<String, SeenManifests>,
}

/// A stream's batch, at its place in the rule's order.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) input: String,
    /// Its index among that input's batches.
    pub(super) batch: usize,
    /// Its load time, unless that is out of order in its stream.
    pub(super) time: i64,
}

impl Inputs {
    /// `stored` is the state of the rule's table. Unless it `foresees`, a dry run too takes the inputs as they are.
    pub(super) async fn open(job: &Job, rule: &Rule, stored: Option<&TableState>, foresees: bool) -> Result<Inputs> {
        let workspace = &job.run.workspace;
        let replays = replays_extracts(rule);
        let mut inputs = Inputs::default();
        for name in &rule.inputs {
            let node = workspace.node(name)?;
            inputs.live.extend(node.is_live().then(|| name.clone()));
            let mut input = match job.forecast_of(name).filter(|_| foresees) {
                None if (foresees || job.run.options.lake_only) && job.is_dry() && node.is_live() => continue,
                None if job.run.options.lake_only && matches!(node.kind, NodeKind::External(_)) => {
                    let earlier = stored.and_then(|stored| stored.inputs.get(name));
                    inputs.assumed.insert(name.clone(), Input::assumed_position(workspace, node, earlier)?);
                    continue;
                }
                None => match &node.kind {
                    NodeKind::Stream(stream) => {
                        let log = Log::read(workspace, node, stream).await?;
                        inputs.see_stream(job, node, &log, stored).await?;
                        Input::from_log(workspace, node, &log, replays)?
                    }
                    _ => Input::open(workspace, node, replays).await?,
                },
                Some(Forecast::Stream(log)) => {
                    let log = if job.is_dry() { log } else { log.refreshed().await? };
                    inputs.see_stream(job, node, &log, stored).await?;
                    Input::from_log(workspace, node, &log, replays)?
                }
                Some(Forecast::Table { only_grows }) => {
                    inputs.forecasts.insert(name.clone(), only_grows);
                    continue;
                }
            };
            let is_sliced = rule.slicing.as_ref().is_some_and(|slicing| slicing.on.contains_key(name));
            if (is_sliced || rule.strategy == Strategy::Append)
                && matches!(input, Input::Table(_))
                && let Some(earlier) = stored.and_then(|stored| stored.inputs.get(name))
                && earlier.rows() != input.position().rows()
                && let Input::Table(input) = &mut input
            {
                input.turnover = input.table.turnover_since(earlier, is_sliced).await?;
            }
            inputs.opened.insert(name.clone(), input);
        }
        // A slice is one batch.
        for name in rule.sources().iter().filter(|_| rule.slicing.is_none()) {
            let Some(Input::Files(files)) = inputs.opened.get(name) else { continue };
            let times = load_times::in_order(&placed_at(&files.batches));
            inputs.order.extend(times.into_iter().enumerate().map(|(batch, time)| Place {
                input: name.clone(),
                batch,
                time,
            }));
        }
        inputs.order.sort_by_key(|place| place.time);
        Ok(inputs)
    }

    /// Fails if the stream has lost batches that the table has, unless a rebuild was asked for.
    async fn see_stream(&mut self, job: &Job, stream: &Node, log: &Log, stored: Option<&TableState>) -> Result<()> {
        let reader = StreamReader { workspace: &job.run.workspace, reader: &job.node, stream };
        if let (Some(stored), NodeKind::Stream(settings), false) = (stored, &stream.kind, job.run.options.rebuild)
            && let Some(loss) = reader.loss(stored, log).await?
            // A dry run's log may be older than the table, if another run is at work.
            && (!job.is_dry() || reader.loss(stored, &Log::read(reader.workspace, stream, settings).await?).await?.is_some())
        {
            return Err(loss.error).advise(loss.remedy);
        }
        self.seen.insert(stream.name.clone(), reader.seen(log)?);
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Input> {
        self.opened.get(name)
    }

    /// A key that is proved from the inputs' keys holds only if theirs do.
    pub(super) fn prove_key(&self, rule: &Rule, workspace: &Workspace) -> bool {
        rule.key_is_proved
            && self.opened.iter().all(|(name, input)| match input {
                Input::Table(table) => workspace.node(name).is_ok_and(|node| table.is_as_planned(node)),
                Input::Files(_) => true,
            })
    }

    pub(super) fn positions(&self) -> BTreeMap<String, Position> {
        let opened = self.opened.iter().map(|(name, input)| (name.clone(), input.position()));
        opened.chain(self.assumed.clone()).collect()
    }

    /// Whether the batches that are `done` all come before the others, and keep the times that they had.
    pub(super) fn follow_on(&self, done: &BTreeMap<String, usize>) -> bool {
        let keeps_times = |(name, &done): (&String, &usize)| {
            let Some(Input::Files(files)) = self.opened.get(name) else { return true };
            let times = placed_at(&files.batches);
            load_times::in_order(&times).starts_with(&load_times::in_order(&times[..done.min(times.len())]))
        };
        self.order.is_sorted_by_key(|place| done.get(&place.input).is_none_or(|&done| place.batch >= done))
            && done.iter().all(keeps_times)
    }
}

/// An external's one batch has no time.
fn placed_at(batches: &[Batch]) -> Vec<i64> {
    batches.iter().filter(|batch| batch.number.is_some()).map(|batch| batch.placed_at).collect()
}
