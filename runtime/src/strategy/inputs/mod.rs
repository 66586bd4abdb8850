//! A rule's inputs as they are now, and the one order in which it reads the batches of its streams.

mod forecast;
mod load_times;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use elt_io::base::Result;
use elt_io::lake::catalog::Catalog;
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::table::{FileChanges, InputPosition, SeenManifests, StreamInput, TableState, replays_extracts};
use elt_io::storage::OnDamage;
use elt_plan::{Node, NodeKind, Rule, StrategyKind};
pub(crate) use forecast::{Forecast, Forecasts};
use serde::{Deserialize, Serialize};

use super::options::UpdateOptions;
use super::situation::{BatchesRead, InputStates};
use crate::exec::read::{FileInput, Input, InputBatch};
use crate::exec::workspace::Workspace;

#[derive(Default)]
pub(crate) struct Inputs {
    pub(super) opened: BTreeMap<String, Input>,
    /// In a dry run, whether any input has something to do first.
    pub(crate) would_change: bool,
    /// In a dry run, the tables that would change, whether they would only grow, and their rows. They are not opened.
    changing_tables: BTreeMap<String, (bool, u64)>,
    /// The externals in databases. A dry run does not open them.
    live: BTreeSet<String>,
    /// When only the lake may be read: the externals of files, each at the position where the table last read it.
    pub(super) assumed: BTreeMap<String, InputPosition>,
    pub(super) order: Vec<OrderedBatch>,
    pub(super) seen: BTreeMap<String, SeenManifests>,
}

/// A batch of one of the rule's streams.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OrderedBatch {
    pub(crate) input: String,
    /// Its index among that input's batches.
    pub(super) batch: usize,
    /// Its load time, adjusted if that is out of order in its stream.
    pub(crate) time: i64,
}

impl Inputs {
    /// `stored` is the state of the rule's table. Without `forecasts`, even a dry run takes the inputs as they are.
    pub(crate) async fn open(
        workspace: &Arc<Workspace>,
        (reader, rule): (&Node, &Rule),
        stored: Option<&TableState>,
        options: &UpdateOptions,
        forecasts: Option<&Forecasts>,
    ) -> Result<Inputs> {
        let (catalog, replays, mut inputs) = (&workspace.catalog, replays_extracts(rule), Inputs::default());
        for name in &rule.inputs {
            let (node, earlier) = (workspace.node(name)?, stored.and_then(|stored| stored.inputs.get(name)));
            inputs.live.extend(node.is_live().then(|| name.clone()));
            inputs.would_change |= options.dry_run && forecasts.is_some_and(|forecasts| forecasts.would_change(name));
            let log = match (forecasts.and_then(|forecasts| forecasts.get(name)), &node.kind) {
                (None, _) if (forecasts.is_some() || options.lake_only) && options.dry_run && node.is_live() => {
                    continue;
                }
                (None, NodeKind::External(_)) if options.lake_only => {
                    inputs
                        .assumed
                        .insert(name.clone(), FileInput::assumed_position(&workspace.settings, node, earlier)?);
                    continue;
                }
                (Some(Forecast::Table { only_grows, rows }), _) => {
                    inputs.changing_tables.insert(name.clone(), (only_grows, rows));
                    continue;
                }
                (Some(Forecast::Stream(log)), _) => Some(if options.dry_run { log } else { log.refreshed().await? }),
                (None, NodeKind::Stream(stream)) => Some(Arc::new(ManifestLog::read(catalog, node, stream).await?)),
                (None, _) => None,
            };
            let mut input = match log {
                Some(log) => {
                    let stream = StreamInput { catalog, reader, stream: node };
                    if let Some(stored) = stored.filter(|_| !options.rebuild) {
                        check_no_batch_is_lost(&stream, &log, stored, options.dry_run).await?;
                    }
                    inputs.seen.insert(name.clone(), stream.seen(&log)?);
                    Input::Files(FileInput::of_stream(catalog, node, &log, replays)?)
                }
                None => Input::open(workspace, node, replays).await?,
            };
            let is_sliced = rule.slicing.as_ref().is_some_and(|slicing| slicing.on.contains_key(name));
            let is_refreshed = rule.refresh_plan().is_some() && !options.rebuild;
            if (is_sliced || is_refreshed || rule.strategy == StrategyKind::Append)
                && matches!(input, Input::Table(_))
                && let Some(earlier) = earlier.filter(|earlier| earlier.rows() != input.position().rows())
                && let Input::Table(input) = &mut input
            {
                input.changes = input.table.file_changes_since(earlier, is_sliced || is_refreshed).await?;
            }
            inputs.opened.insert(name.clone(), input);
        }
        inputs.order = batch_order(rule, |name| inputs.opened.get(name));
        Ok(inputs)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Input> {
        self.opened.get(name)
    }

    /// Whether the rule's key needs no check. The compiler proves it from the inputs' keys, so those must hold.
    pub(super) fn prove_key(&self, rule: &Rule, catalog: &Catalog) -> bool {
        rule.key_is_proved
            && self.opened.iter().all(|(name, input)| match input {
                Input::Table(table) => catalog.node(name).is_ok_and(|node| table.is_as_planned(node)),
                // Two keys of the source may be read as one, as '1' and '01' are in an integer column.
                Input::Files(files) => !files.node.has_current_rows(),
            })
    }

    /// Whether both have the same rows, in the same files of the raw zone.
    pub(crate) fn are_same_as(&self, other: &Inputs) -> bool {
        self.positions() == other.positions() && self.seen == other.seen && self.raw_paths().eq(other.raw_paths())
    }

    fn raw_paths(&self) -> impl Iterator<Item = &str> {
        let files =
            self.opened.values().filter_map(|input| if let Input::Files(files) = input { Some(files) } else { None });
        files.flat_map(|input| &input.batches).flat_map(InputBatch::paths)
    }

    pub(super) fn positions(&self) -> BTreeMap<String, InputPosition> {
        let opened = self.opened.iter().map(|(name, input)| (name.clone(), input.position()));
        opened.chain(self.assumed.clone()).collect()
    }
}

impl InputStates for Inputs {
    fn would_only_grow(&self, input: &str) -> Option<bool> {
        self.changing_tables.get(input).map(|&(only_grows, _)| only_grows)
    }

    fn is_live(&self, input: &str) -> bool {
        self.live.contains(input)
    }

    fn has_grown_since(&self, input: &str, earlier: &InputPosition) -> bool {
        self.get(input).is_some_and(|input| input.has_grown_since(earlier))
    }

    fn rows(&self, input: &str) -> u64 {
        self.get(input)
            .map(|input| input.rows(0))
            .or(self.changing_tables.get(input).map(|&(_, rows)| rows))
            .unwrap_or(0)
    }

    fn changed_rows(&self, input: &str, earlier: &InputPosition) -> Option<u64> {
        match self.get(input) {
            Some(Input::Table(table)) => table.changes.as_ref().map(FileChanges::rows),
            Some(input @ Input::Files(files)) => Some(files.removed_since(earlier)?.1 + input.rows(earlier.count())),
            None => self.changing_tables.contains_key(input).then_some(0),
        }
    }

    fn new_batches_come_last(&self, read: &BatchesRead) -> bool {
        let keeps_times = |(name, &read): (&String, &usize)| {
            let Some(Input::Files(files)) = self.opened.get(name) else { return true };
            let times = placed_at(&files.batches);
            load_times::in_order(&times).starts_with(&load_times::in_order(&times[..read.min(times.len())]))
        };
        self.order.is_sorted_by_key(|batch| read.get(&batch.input).is_none_or(|&read| batch.batch >= read))
            && read.iter().all(keeps_times)
    }
}

/// The batches of a rule's streams, in the order in which it reads them.
pub(crate) fn batch_order<'a>(rule: &Rule, opened: impl Fn(&str) -> Option<&'a Input>) -> Vec<OrderedBatch> {
    let mut order = Vec::new();
    // A slice counts as one batch, so a sliced rule needs no order.
    for name in rule.sources().iter().filter(|_| rule.slicing.is_none()) {
        let Some(Input::Files(files)) = opened(name) else { continue };
        let times = load_times::in_order(&placed_at(&files.batches)).into_iter().enumerate();
        order.extend(times.map(|(batch, time)| OrderedBatch { input: name.clone(), batch, time }));
    }
    order.sort_by_key(|batch| batch.time);
    order
}

/// Fails if the stream's log lacks batches that the table has read.
async fn check_no_batch_is_lost(
    stream: &StreamInput<'_>,
    log: &ManifestLog,
    stored: &TableState,
    is_dry: bool,
) -> Result<()> {
    let Some(loss) = stream.loss(stored, log).await? else { return Ok(()) };
    // A dry run's log may be older than the table, if another run is at work.
    if let (NodeKind::Stream(settings), true) = (&stream.stream.kind, is_dry)
        && stream.loss(stored, &ManifestLog::read(stream.catalog, stream.stream, settings).await?).await?.is_none()
    {
        return Ok(());
    }
    Err(loss.error).advise(loss.remedy)
}

/// The load times of a stream's batches. An external's one batch has none, and nor have the rows of a table.
fn placed_at(batches: &[InputBatch]) -> Vec<i64> {
    batches
        .iter()
        .filter(|batch| batch.number.is_some() && !batch.is_part_of_table())
        .map(|batch| batch.placed_at)
        .collect()
}
