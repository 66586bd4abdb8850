//! Finds the batch whose rows made a rule fail, so that the error can name its file and the command that withdraws it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use elt_compiler::internal::{Goal, Node, Rule, Scope, arrow_schema, executable, lower_rule};
use futures::{StreamExt, stream};

use super::attempt::Attempt;
use super::calculation::find_fold;
use super::findings::Findings;
use super::hash_keys::HashKeys;
use super::inputs::Place;
use super::key::as_text;
use super::reading::{Reading, Supply};
use crate::engine::{Judge, Mode, Planner, Tables};
use crate::error::{Error, Result};
use crate::read::{Batch, Portion, offer_discard};
use crate::table::Layout;
use crate::task::{Crew, whole};

/// A search reads the batches about once more, in this process. Past this size that would delay the error too long.
const MAX_SEARCHED_BYTES: u64 = 8 << 30;

/// A search among some of the batches that an attempt read.
struct Search<'a> {
    attempt: &'a Attempt<'a>,
    reading: &'a Reading,
    /// The streams whose batches are searched. Other inputs are read whole.
    streams: &'a [String],
    sought: Sought<'a>,
}

#[derive(Clone, Copy)]
enum Sought<'a> {
    /// An error with this message.
    Failure(&'a str),
    /// A row with this key, as text.
    Key(&'a [Option<String>]),
}

impl Attempt<'_> {
    /// Gives the error back, with the way to withdraw the batch that caused it, if one did.
    pub(super) async fn name_bad_batch(&self, error: Error, reading: &Reading, findings: &Findings) -> Error {
        // The batches of a test or a replay cannot be discarded, and a batch that cannot be read has been named.
        if !error.is_plain_failure() || self.crew.workspace.scratch.is_some() || findings.has_unreadable_input() {
            return error;
        }
        let message = error.to_string();
        let sought = findings.repeated_key.as_deref().map_or(Sought::Failure(&message), Sought::Key);
        let found = match error.batch() {
            Some(place) => {
                Vec::from_iter(usize::try_from(place).ok().and_then(|place| reading.order.get(place)).cloned())
            }
            None => self.search(reading, sought).await.unwrap_or_default(),
        };
        let batch =
            |place: &Place| Some((place.input.clone(), batches(reading, &place.input)?.0.get(place.batch)?.clone()));
        offer_discard(error, &Vec::from_iter(found.iter().filter_map(batch)))
    }

    async fn search(&self, reading: &Reading, sought: Sought<'_>) -> Result<Vec<Place>> {
        if reading.raw_bytes() > MAX_SEARCHED_BYTES || self.slice.is_some() {
            return Ok(Vec::new());
        } else if !reading.order.is_empty() {
            let streams =
                Vec::from_iter(self.rule.sources().iter().filter(|name| !reading.places_of(name).is_empty()).cloned());
            return Search { attempt: self, reading, streams: &streams, sought }.among(reading.order.clone()).await;
        }
        // A query may join its streams, so each is searched while the others are whole.
        for name in &self.rule.inputs {
            let Some((all, _)) = batches(reading, name) else { continue };
            let landed = (0..all.len()).filter(|&batch| all[batch].number.is_some());
            let places = Vec::from_iter(landed.map(|batch| Place { input: name.clone(), batch, time: 0 }));
            let found =
                Search { attempt: self, reading, streams: std::slice::from_ref(name), sought }.among(places).await?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }
}

impl Search<'_> {
    /// The first of the batches on which the steps fail, or the last two that have the key.
    async fn among(&self, mut places: Vec<Place>) -> Result<Vec<Place>> {
        places.retain(|place| batches(self.reading, &place.input).is_some_and(|(_, read)| read.contains(&place.batch)));
        // What shows with no batch at all is no batch's fault.
        if places.is_empty() || self.shows(&[]).await? {
            return Ok(Vec::new());
        } else if let Sought::Failure(_) = self.sought {
            return Ok(Vec::from_iter(self.bisect(&places).await?.map(|index| places[index].clone())));
        }
        places.reverse();
        let Some(last) = self.bisect(&places).await? else { return Ok(Vec::new()) };
        let earlier = self.bisect(&places[last + 1..]).await?.map(|index| last + 1 + index);
        Ok(earlier.into_iter().chain([last]).map(|index| places[index].clone()).collect())
    }

    /// The index of the first of the places that shows what is sought.
    async fn bisect(&self, places: &[Place]) -> Result<Option<usize>> {
        let mut range = 0..places.len();
        while range.len() > 1 {
            let middle = range.start + range.len() / 2;
            let is_early = self.shows(&places[range.start..middle]).await?;
            range = if is_early { range.start..middle } else { middle..range.end };
        }
        Ok((!range.is_empty() && self.shows(&places[range.clone()]).await?).then_some(range.start))
    }

    /// Runs the steps before any keyed one over some neighbouring batches, and stores nothing.
    async fn shows(&self, places: &[Place]) -> Result<bool> {
        let (rule, Crew { workspace, node }, mut tables) = (self.attempt.rule, self.attempt.crew, Tables::default());
        for (name, supply) in &self.reading.inputs {
            let Supply::Whole(mut portion) = supply.clone() else { return Ok(false) };
            if let (Portion::Batches(_, read), true) = (&mut portion, self.streams.contains(name)) {
                let own = || places.iter().filter(|place| place.input == *name).map(|place| place.batch);
                *read = own().min().zip(own().max()).map_or(0..0, |(first, last)| first..last + 1);
            }
            let input = workspace.node(name)?;
            tables.add(name, portion.open(workspace, input, None)?.0, input.hidden_columns());
        }
        let secrets = HashKeys::read(workspace, node)?.values;
        let query = lower_rule(rule, &Scope { secrets, ..workspace.scope(&tables) }, None).map_err(Error::new)?;
        let query = find_fold(&query)?.map_or(query, |fold| fold.inputs()[0].clone());
        let planner = Planner { judge: Some(Arc::new(Judge::new(&workspace.pipeline, node, None))), merge: None };
        let query = executable(query, &workspace.pipeline, Goal::Store)?;
        let planned = workspace.engine.plan(&query, Mode::for_size(0), planner).await?;
        let mut batches = workspace.stop.rows(stream::select_all(whole(planned)?).boxed());
        while let Some(rows) = batches.next().await {
            let is_found = match self.sought {
                Sought::Key(values) => has_key(&rows?, &node.key, values),
                Sought::Failure(message) => match rows.and_then(|rows| check_storable(&rows, node, rule)) {
                    Err(error) if error.is_plain_failure() => return Ok(error.to_string() == message),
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
fn check_storable(rows: &RecordBatch, node: &Node, rule: &Rule) -> Result<()> {
    let schema = rows.schema();
    let found = node.columns.iter().filter_map(|column| Some((column.clone(), schema.index_of(&column.name).ok()?)));
    let (columns, indices): (Vec<_>, Vec<_>) = found.unzip();
    let (key, partition_by) = (node.key.clone(), rule.partition_by.clone());
    Layout { schema: arrow_schema(&columns, &[]), key, partition_by, prefix: String::new() }
        .check(&rows.project(&indices)?)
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
fn batches<'a>(reading: &'a Reading, input: &str) -> Option<(&'a [Batch], &'a Range<usize>)> {
    match reading.inputs.get(input)? {
        Supply::Whole(Portion::Batches(all, read)) => Some((all, read)),
        _ => None,
    }
}
