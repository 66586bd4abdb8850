//! Finds the batch whose rows made a rule fail, so that the error can name its file and the command that withdraws it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use elt_compiler::internal::{Goal, Node, Scope, executable, lower_rule};
use futures::{StreamExt, TryStreamExt, stream};

use super::attempt::Attempt;
use super::calculation::{Calculation, find_fold};
use super::findings::Findings;
use super::hash_keys::HashKeys;
use super::inputs::Place;
use super::key::as_text;
use super::reading::{Reading, Supply};
use crate::engine::{Judge, Mode, Planner, Tables};
use crate::error::{Error, Result};
use crate::read::{Batch, Portion};
use crate::task::whole;

/// A search reads the batches about once more, in this process. Past this size that would delay the error too long.
const MAX_SEARCHED_BYTES: u64 = 8 << 30;

/// What a search looks for.
#[derive(Clone, Copy)]
enum Sought<'a> {
    Failure,
    /// A row with this key, as text.
    Key(&'a [Option<String>]),
}

impl Attempt<'_> {
    /// Gives the error back, with the way to withdraw the batch that caused it, if one did.
    pub(super) async fn name_bad_batch(&self, error: Error, task: &Calculation, findings: &Findings) -> Error {
        // The batches of a test or a replay cannot be discarded.
        if !error.is_plain_failure() || self.crew.workspace.scratch.is_some() {
            return error;
        }
        let reading = &*task.reading;
        let told = error.batch().map(|place| usize::try_from(place).ok().and_then(|place| reading.order.get(place)));
        let found = match (unfinished_batch(reading, findings), told) {
            (Some(place), _) => vec![place],
            (_, Some(place)) => Vec::from_iter(place.cloned()),
            _ => self.search(reading, findings.repeated_key.as_deref()).await.unwrap_or_default(),
        };
        let batches = found.iter().filter_map(|place| {
            let batch = batches(reading, &place.input)?.0.get(place.batch)?;
            Some((format!("{} ({})", batch.describe(&place.input), files(batch)), &place.input, batch.number?))
        });
        let advice = match Vec::from_iter(batches).as_slice() {
            [] => return error,
            [(batch, stream, number)] => {
                format!("this is in {batch}; if the source will not correct it, run `elt discard {stream} {number}`")
            }
            [(first, ..), .., (last, stream, number)] => format!(
                "this is in {first} and in {last}; if the source will not correct it, `elt discard {stream} {number}` withdraws the later"
            ),
        };
        error.map(|cause| format!("{cause}\n{advice}"))
    }

    /// The first of the batches read on which the steps fail, or the last two that have the repeated key.
    async fn search(&self, reading: &Reading, key: Option<&[Option<String>]>) -> Result<Vec<Place>> {
        let is_read =
            |place: &&Place| batches(reading, &place.input).is_some_and(|(_, read)| read.contains(&place.batch));
        let mut places: Vec<Place> = reading.order.iter().filter(is_read).cloned().collect();
        let sought = key.map_or(Sought::Failure, Sought::Key);
        // What shows with no batch at all is no batch's fault.
        if places.is_empty() || reading.raw_bytes() > MAX_SEARCHED_BYTES || self.shows(reading, &[], sought).await? {
            return Ok(Vec::new());
        }
        if key.is_none() {
            return Ok(Vec::from_iter(self.bisect(reading, &places, sought).await?.map(|index| places[index].clone())));
        }
        places.reverse();
        let Some(last) = self.bisect(reading, &places, sought).await? else { return Ok(Vec::new()) };
        let earlier = self.bisect(reading, &places[last + 1..], sought).await?.map(|index| last + 1 + index);
        Ok(earlier.into_iter().chain([last]).map(|index| places[index].clone()).collect())
    }

    /// The index of the first of the places that shows what is sought.
    async fn bisect(&self, reading: &Reading, places: &[Place], sought: Sought<'_>) -> Result<Option<usize>> {
        let mut range = 0..places.len();
        while range.len() > 1 {
            let middle = range.start + range.len() / 2;
            let is_early = self.shows(reading, &places[range.start..middle], sought).await?;
            range = if is_early { range.start..middle } else { middle..range.end };
        }
        Ok((!range.is_empty() && self.shows(reading, &places[range.clone()], sought).await?).then_some(range.start))
    }

    /// Runs the steps before any keyed one over some neighbouring batches, and stores nothing.
    async fn shows(&self, reading: &Reading, places: &[Place], sought: Sought<'_>) -> Result<bool> {
        let (workspace, node, mut tables) = (self.crew.workspace, self.crew.node, Tables::default());
        for (name, supply) in &reading.inputs {
            let Supply::Whole(mut portion) = supply.clone() else { return Ok(false) };
            if let (Portion::Batches(_, read), false) = (&mut portion, reading.places_of(name).is_empty()) {
                let own = || places.iter().filter(|place| place.input == *name).map(|place| place.batch);
                *read = own().min().zip(own().max()).map_or(0..0, |(first, last)| first..last + 1);
            }
            let input = workspace.node(name)?;
            tables.add(name, portion.open(workspace, input, None)?.0, input.hidden_columns());
        }
        let secrets = HashKeys::read(workspace, node)?.values;
        let query = lower_rule(self.rule, &Scope { secrets, ..workspace.scope(&tables) }, None).map_err(Error::new)?;
        let query = find_fold(&query)?.map_or(query, |fold| fold.inputs()[0].clone());
        let planner = Planner { judge: Some(Arc::new(Judge::new(&workspace.pipeline, node, None))), merge: None };
        let query = executable(query, &workspace.pipeline, Goal::Store)?;
        let planned = workspace.engine.plan(&query, Mode::for_size(0), planner).await?;
        let rows = workspace.stop.rows(stream::select_all(whole(planned)?).boxed());
        let found = rows.try_any(|rows| std::future::ready(shows(&rows, node, sought))).await;
        match (found, sought) {
            (Err(error), Sought::Failure) if error.is_plain_failure() => Ok(true),
            (found, _) => found,
        }
    }
}

fn shows(rows: &RecordBatch, node: &Node, sought: Sought) -> bool {
    match sought {
        // The table's writer refuses these.
        Sought::Failure => node.columns.iter().any(|column| {
            !column.nullable && rows.column_by_name(&column.name).is_some_and(|values| values.null_count() > 0)
        }),
        Sought::Key(values) => {
            let texts: Vec<StringArray> =
                node.key.iter().filter_map(|name| rows.column_by_name(name)).map(as_text).collect();
            let mut matches = vec![texts.len() == values.len(); rows.num_rows()];
            for (column, value) in texts.iter().zip(values) {
                matches.iter_mut().zip(column).for_each(|(matches, text)| *matches &= text == value.as_deref());
            }
            matches.contains(&true)
        }
    }
}

/// An input's batches, and those of them that are read.
fn batches<'a>(reading: &'a Reading, input: &str) -> Option<(&'a [Batch], &'a Range<usize>)> {
    match reading.inputs.get(input)? {
        Supply::Whole(Portion::Batches(all, read)) => Some((all, read)),
        _ => None,
    }
}

/// The batch at which the reading of an input failed.
fn unfinished_batch(reading: &Reading, findings: &Findings) -> Option<Place> {
    let (&scan, account) = findings.accounts.iter().find(|(_, account)| account.failure.is_some())?;
    let (input, read) = reading.scans.get(scan)?;
    let batch = read.clone().find(|batch| !account.batches.contains_key(batch))?;
    Some(Place { input: input.clone(), batch, time: 0 })
}

fn files(batch: &Batch) -> String {
    let mut names = batch.file_names();
    let first = names.next().unwrap_or_default();
    if names.len() == 0 { first.to_owned() } else { format!("{first} and {} more", names.len()) }
}
