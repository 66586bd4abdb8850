//! What each slice has of the sliced inputs: a count of the rows, and a sum of their hashes.
//!
//! A sum is kept up by reading only the files that came and went, and it changes only if some row does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use elt_compiler::internal::{Calendar, Column, Node, Slicing, fingerprint};
use futures::TryStreamExt;
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Order;
use super::cut::{sliced_column, streams};
use crate::error::Result;
use crate::read::{Account, Input, Portion, RejectStore};
use crate::run::Counts;
use crate::run::job::Job;
use crate::table::{DataFile, Table, TableState};
use crate::task::{Crew, Post, Task, unique_name};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Census {
    format_version: u32,
    inputs: BTreeMap<String, InputCensus>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct InputCensus {
    /// A hash of how the rows were counted and hashed.
    method: String,
    slices: BTreeMap<i64, Tally>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    rows: i64,
    /// This and the hash take in the overlap too.
    read: i64,
    hash: u64,
}

impl Tally {
    fn add(&mut self, other: Tally, sign: i64) {
        self.rows += sign * other.rows;
        self.read += sign * other.read;
        self.hash = self.hash.wrapping_add(other.hash.wrapping_mul(sign.cast_unsigned()));
    }
}

impl Census {
    pub(super) async fn read(table: &Table, state: Option<&TableState>) -> Result<Option<Census>> {
        let Some(slices) = state.and_then(|state| state.slices.as_ref()) else { return Ok(None) };
        table.folder.file(&slices.census)?.read_derived(FORMAT_VERSION).await
    }

    /// Gives its path in the table's folder.
    pub(super) async fn write(&self, table: &Table) -> Result<String> {
        let path = format!("_elt/census/{}.json", unique_name());
        table.folder.file(&path)?.write_document(self, PutMode::Create).await.map(|_| path)
    }

    /// The slices that hold rows.
    pub(super) fn slices(&self) -> impl DoubleEndedIterator<Item = i64> + use<> {
        let tallies = self.inputs.values().flat_map(|input| &input.slices);
        tallies.filter(|(_, tally)| tally.rows > 0).map(|(slice, _)| *slice).collect::<BTreeSet<_>>().into_iter()
    }

    pub(super) fn has(&self, slice: i64) -> bool {
        self.inputs.values().any(|input| input.slices.get(&slice).is_some_and(|tally| tally.rows > 0))
    }

    pub(super) fn rows_read(&self, input: &str, slice: i64) -> u64 {
        self.inputs.get(input).and_then(|input| input.slices.get(&slice)).map_or(0, |tally| tally.read.unsigned_abs())
    }

    /// Differs whenever the rows that a slice reads do.
    pub(super) fn digest(&self, slice: i64) -> Vec<(i64, u64)> {
        let tallies = self.inputs.values().map(|input| input.slices.get(&slice).copied().unwrap_or_default());
        tallies.map(|tally| (tally.read, tally.hash)).collect()
    }

    pub(super) async fn take(job: &mut Job, order: &Order<'_>, earlier: Option<&Census>) -> Result<Census> {
        let (run, rule, mut inputs) = (Arc::clone(&job.run), Arc::clone(&job.node), BTreeMap::new());
        let crew = Crew { workspace: &run.workspace, node: &rule };
        for (name, column) in &order.slicing.on {
            let (node, Some(input)) = (run.workspace.node(name)?, order.inputs.get(name)) else { continue };
            let columns = surveyed_columns(order, node, column);
            let shape: Vec<Column> = node.columns.iter().map(Column::as_read).collect();
            let method =
                fingerprint(&(order.slicing.by, &order.slicing.timezone, reach(order.slicing), &columns, shape));
            let known = earlier.and_then(|earlier| earlier.inputs.get(name)).filter(|known| known.method == method);
            let known = known
                .zip(order.stored.as_ref().and_then(|stored| stored.inputs.get(name)))
                .filter(|_| !run.options.rebuild);
            let mut slices = known.map(|(known, _)| known.slices.clone()).unwrap_or_default();
            let survey =
                |portion, instance| Survey { input: name.clone(), portion, columns: columns.clone(), instance };
            match input {
                _ if known.is_some_and(|(_, position)| position.rows() == input.position().rows()) => {}
                Input::Table(table) => {
                    let bytes = |files: &[DataFile]| files.iter().map(|file| file.size).sum::<u64>();
                    let turnover = table.turnover.as_ref().filter(|turnover| {
                        known.is_some() && bytes(&turnover.added) + bytes(&turnover.removed) <= input.size(0)
                    });
                    let parts = turnover.map_or(vec![(table.files(0), 1)], |turnover| {
                        vec![(&turnover.added[..], 1), (&turnover.removed[..], -1)]
                    });
                    slices.retain(|_, _| turnover.is_some());
                    for (files, sign) in parts.into_iter().filter(|(files, _)| !files.is_empty()) {
                        survey(table.portion(node, files)?, None).count(crew, sign, &mut slices).await?;
                    }
                }
                Input::Files(files) => {
                    let skipped = known
                        .filter(|(_, position)| input.has_grown_since(position))
                        .map_or(0, |(_, position)| position.count());
                    slices.retain(|_, _| skipped > 0);
                    let instance = (!job.is_dry()).then(|| job.begin()).transpose()?;
                    for account in
                        survey(Portion::batches(files, skipped), instance).count(crew, 1, &mut slices).await?
                    {
                        *job.entry.counts.get_or_insert_default() +=
                            Counts { read: account.rows, rejected: account.rejected, ..Counts::default() };
                        job.report.notes.extend(account.notes);
                    }
                }
            }
            slices.retain(|_, tally| tally.read > 0);
            inputs.insert(name.clone(), InputCensus { method, slices });
        }
        Ok(Census { format_version: FORMAT_VERSION, inputs })
    }
}

/// The sliced one first.
fn surveyed_columns(order: &Order, input: &Node, sliced: &String) -> Vec<String> {
    // A row's batch and file count only for a rule that looks at them.
    let origins = &order.rule.lineage;
    let used = || origins.direct.values().chain(origins.indirect.values()).flatten().chain(&origins.rows);
    let hidden = input.hidden_columns().iter().map(|(name, _)| (*name).to_owned());
    let hidden = hidden.filter(|name| used().any(|source| *source == format!("{}.{name}", input.name)));
    let others = input.columns.iter().map(|column| column.name.clone()).filter(|name| name != sliced);
    [sliced.clone()].into_iter().chain(others).chain(hidden).collect()
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Survey {
    input: String,
    portion: Portion,
    columns: Vec<String>,
    /// The row in the ledger that a stream's rejects are kept under, if they are kept.
    instance: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Surveyed {
    tallies: Vec<(i64, Tally)>,
    account: Option<Account>,
}

impl Survey {
    async fn count(self, crew: Crew<'_>, sign: i64, slices: &mut BTreeMap<i64, Tally>) -> Result<Vec<Account>> {
        let portions = self.portion.divide(crew.mode(self.portion.size()).parts());
        let mut accounts = Vec::new();
        for Surveyed { tallies, account } in
            crew.ask(portions.into_iter().map(|portion| Survey { portion, ..self.clone() }).collect()).await?
        {
            tallies.into_iter().for_each(|(slice, tally)| slices.entry(slice).or_default().add(tally, sign));
            accounts.extend(account);
        }
        Ok(accounts)
    }
}

impl Task for Survey {
    type Reply = Surveyed;

    async fn perform(&self, post: &Post, reply: &mut Surveyed) -> Result<()> {
        let (workspace, rule, (slicing, _)) = (&post.workspace, post.node()?, sliced_column(post, &self.input)?);
        let rejects =
            self.instance.map(|instance| RejectStore::new(workspace, rule, instance, &post.name)).transpose()?;
        let (table, scan) = self.portion.open(workspace, workspace.node(&self.input)?, rejects)?;
        let (calendar, reach, mut tasks) = (slicing.calendar(), reach(slicing), JoinSet::new());
        for rows in streams(post, table, &self.columns, self.portion.size()).await? {
            tasks.spawn(rows.try_fold(HashMap::new(), move |mut found, rows| {
                std::future::ready(note(&rows, calendar, reach, &mut found).map(|()| found))
            }));
        }
        while let Some(found) = tasks.join_next().await {
            reply.tallies.extend(found??);
        }
        reply.account = scan.and_then(|scan| scan.account().cloned());
        Ok(())
    }
}

/// The overlap, and whether a row also makes the later slices whose overlap holds it.
fn reach(slicing: &Slicing) -> (i64, bool) {
    (slicing.overlap, slicing.keeps_later_times)
}

fn note(
    rows: &RecordBatch,
    calendar: Calendar,
    (overlap, makes_all): (i64, bool),
    found: &mut HashMap<i64, Tally>,
) -> Result<()> {
    let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let encoded = RowConverter::new(fields.collect())?.convert_columns(rows.columns())?;
    for (row, readers) in encoded.iter().zip(calendar.readers_of(rows.column(0), overlap)) {
        // Were a release to hash differently, some slices would be redone once, and none missed.
        let mut hasher = DefaultHasher::new();
        hasher.write(row.data());
        let (hash, own) = (hasher.finish(), *readers.start());
        readers.for_each(|slice| {
            found.entry(slice).or_default().add(Tally { rows: (slice == own || makes_all).into(), read: 1, hash }, 1)
        });
    }
    Ok(())
}
