//! Finds the batch whose rows made a rule fail, so that the error can name its file and the command that withdraws it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use elt_compiler::internal::{Goal, Scope, executable, lower_rule};
use elt_io::base::{Error, ErrorKind, Result, phase};
use elt_io::lake::table::FileLayout;
use elt_plan::{Node, arrow_schema};
use futures::{StreamExt, stream};

use super::query::find_fold;
use super::read_plan::{InputRows, ReadPlan};
use crate::exec::engine::{Planner, QueryMode, QueryTables};
use crate::exec::read::{InputBatch, Portion, offer_discard};
use crate::exec::row_checks::RowChecker;
use crate::exec::runner::TaskRunner;
use crate::exec::task::execute_all;
use crate::strategy::hash_keys::HashKeys;
use crate::strategy::inputs::OrderedBatch;
use crate::strategy::key_check::as_text;
use crate::strategy::update::Update;

/// A search reads the batches about once more, in this process. Beyond this size, that would delay the error too long.
const MAX_SEARCHED_BYTES: u64 = 8 << 30;

/// A search among some of the batches that an attempt read.
struct BatchSearch<'a> {
    update: Update<'a>,
    read_plan: &'a ReadPlan,
    /// The streams whose batches are searched. Other inputs are read whole.
    streams: &'a [String],
    symptom: Symptom<'a>,
}

/// What shows that some batches include the bad one.
#[derive(Clone, Copy)]
enum Symptom<'a> {
    /// The same error.
    Failure(&'a Error),
    /// A row with this key, as text.
    Key(&'a [Option<String>]),
}

/// Returns the error, with the way to withdraw the batch that caused it, if one did.
pub(super) async fn name(
    error: Error,
    update: Update<'_>,
    read_plan: &ReadPlan,
    repeated_key: Option<&[Option<String>]>,
) -> Error {
    // The batches of a test or a replay cannot be discarded.
    if !error.is_plain_failure() || update.runner.workspace.catalog.scratch.is_some() {
        return error;
    }
    let found = match error.kind() {
        ErrorKind::BadBatch { position } => {
            Vec::from_iter(usize::try_from(position).ok().and_then(|position| read_plan.order.get(position)).cloned())
        }
        // The search only adds advice, so the first error stands if the search fails too.
        _ => {
            let symptom = repeated_key.map_or(Symptom::Failure(&error), Symptom::Key);
            phase("find the bad batch", search(update, read_plan, symptom)).await.unwrap_or_default()
        }
    };
    let batch = |candidate: &OrderedBatch| {
        Some((candidate.input.clone(), batches(read_plan, &candidate.input)?.0.get(candidate.batch)?.clone()))
    };
    offer_discard(error, &Vec::from_iter(found.iter().filter_map(batch)))
}

async fn search(update: Update<'_>, read_plan: &ReadPlan, symptom: Symptom<'_>) -> Result<Vec<OrderedBatch>> {
    let rule = update.rule;
    // A search would call a user's function many more times, and with only some of its rows.
    if read_plan.raw_bytes() > MAX_SEARCHED_BYTES || rule.slicing.is_some() || rule.has_python() {
        return Ok(Vec::new());
    } else if !read_plan.order.is_empty() {
        let streams =
            Vec::from_iter(rule.sources().iter().filter(|name| !read_plan.positions_of(name).is_empty()).cloned());
        return BatchSearch { update, read_plan, streams: &streams, symptom }.among(read_plan.order.clone()).await;
    }
    // A query may join its streams, so each is searched while the others are read whole.
    for name in &rule.inputs {
        let Some((all, _)) = batches(read_plan, name) else { continue };
        let landed = (0..all.len()).filter(|&batch| all[batch].number.is_some() && !all[batch].is_part_of_table());
        let candidates = Vec::from_iter(landed.map(|batch| OrderedBatch { input: name.clone(), batch, time: 0 }));
        let found =
            BatchSearch { update, read_plan, streams: std::slice::from_ref(name), symptom }.among(candidates).await?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

impl BatchSearch<'_> {
    /// Returns the first of the batches on which the steps fail, or the last two that have the key.
    async fn among(&self, mut candidates: Vec<OrderedBatch>) -> Result<Vec<OrderedBatch>> {
        candidates.retain(|candidate| {
            batches(self.read_plan, &candidate.input).is_some_and(|(_, read)| read.contains(&candidate.batch))
        });
        // If the symptom shows with no batch at all, then no batch causes it.
        if candidates.is_empty() || self.shows(&[]).await? {
            return Ok(Vec::new());
        } else if let Symptom::Failure(_) = self.symptom {
            return Ok(Vec::from_iter(self.bisect(&candidates).await?.map(|index| candidates[index].clone())));
        }
        candidates.reverse();
        let Some(last) = self.bisect(&candidates).await? else { return Ok(Vec::new()) };
        let earlier = self.bisect(&candidates[last + 1..]).await?.map(|index| last + 1 + index);
        Ok(earlier.into_iter().chain([last]).map(|index| candidates[index].clone()).collect())
    }

    /// The index of the first of the candidates that shows the symptom.
    async fn bisect(&self, candidates: &[OrderedBatch]) -> Result<Option<usize>> {
        let mut range = 0..candidates.len();
        while range.len() > 1 {
            let middle = range.start + range.len() / 2;
            let is_early = self.shows(&candidates[range.start..middle]).await?;
            range = if is_early { range.start..middle } else { middle..range.end };
        }
        Ok((!range.is_empty() && self.shows(&candidates[range.clone()]).await?).then_some(range.start))
    }

    /// Runs the steps before any keyed one over some neighbouring batches, and stores nothing.
    async fn shows(&self, candidates: &[OrderedBatch]) -> Result<bool> {
        let (rule, TaskRunner { workspace, node, .. }, mut tables) =
            (self.update.rule, self.update.runner, QueryTables::default());
        for (name, rows) in &self.read_plan.inputs {
            let InputRows::Whole(mut portion) = rows.clone() else { return Ok(false) };
            if let (Portion::Batches(_, read), true) = (&mut portion, self.streams.contains(name)) {
                let own =
                    || candidates.iter().filter(|candidate| candidate.input == *name).map(|candidate| candidate.batch);
                *read = own().min().zip(own().max()).map_or(0..0, |(first, last)| first..last + 1);
            }
            let input = workspace.node(name)?;
            tables.add(name, portion.open(workspace, input, None)?.0, input.hidden_columns());
        }
        let secrets = HashKeys::read(&workspace.settings, node)?.values;
        let query = lower_rule(rule, &Scope { secrets, ..workspace.scope(&tables) }, None).map_err(Error::new)?;
        let query = find_fold(&query)?.map_or(query, |fold| fold.inputs()[0].clone());
        let planner =
            Planner { checker: Some(Arc::new(RowChecker::new(&workspace.pipeline, node, None))), ..Planner::default() };
        let query = executable(query, &workspace.pipeline, Goal::Store)?;
        let planned = workspace.engine.plan(&query, QueryMode::for_size(0), planner).await?;
        let mut batches = workspace.cancel.stream(stream::select_all(execute_all(planned)?).boxed());
        while let Some(rows) = batches.next().await {
            let is_found = match self.symptom {
                Symptom::Key(values) => has_key(&rows?, &node.key, values),
                Symptom::Failure(original) => match rows.and_then(|rows| check_storable(&rows, node)) {
                    Err(error) if error.is_plain_failure() => return Ok(error.is_same_as(original)),
                    checked => checked.map(|()| false)?,
                },
            };
            if is_found {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Fails as the table's writer would. The rows may lack the columns that a keyed step adds.
fn check_storable(rows: &RecordBatch, node: &Node) -> Result<()> {
    let schema = rows.schema();
    let found = node.columns.iter().filter_map(|column| Some((column.clone(), schema.index_of(&column.name).ok()?)));
    let (columns, indices): (Vec<_>, Vec<_>) = found.unzip();
    FileLayout { schema: arrow_schema(&columns, &[]), ..FileLayout::of(node) }.check(&rows.project(&indices)?)
}

fn has_key(rows: &RecordBatch, key: &[String], values: &[Option<String>]) -> bool {
    let texts: Vec<StringArray> = key.iter().filter_map(|name| rows.column_by_name(name)).map(as_text).collect();
    let mut matches = vec![texts.len() == values.len(); rows.num_rows()];
    for (column, value) in texts.iter().zip(values) {
        matches.iter_mut().zip(column).for_each(|(matches, text)| *matches &= text == value.as_deref());
    }
    matches.contains(&true)
}

/// An input's batches, and those of them that are read.
fn batches<'a>(read_plan: &'a ReadPlan, input: &str) -> Option<(&'a [InputBatch], &'a Range<usize>)> {
    match read_plan.inputs.get(input)? {
        InputRows::Whole(Portion::Batches(all, read)) => Some((all, read)),
        _ => None,
    }
}
