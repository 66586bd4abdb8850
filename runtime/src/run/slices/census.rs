//! What each slice has of the sliced inputs: a count of the rows, and a sum of their hashes.
//!
//! A sum is kept up by reading only the files that came and went, and it changes only if some row does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use datafusion::catalog::TableProvider;
use elt_compiler::internal::{Calendar, Column, Node, fingerprint};
use futures::TryStreamExt;
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Order;
use super::cut::streams;
use crate::error::Result;
use crate::read::{Input, Progress, RejectStore, Scan};
use crate::run::Counts;
use crate::run::job::Job;
use crate::table::{DataFile, Table, TableState};
use crate::workspace::Workspace;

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
        table.folder.file(&slices.census)?.read_document(FORMAT_VERSION).await
    }

    /// Gives its path in the table's folder.
    pub(super) async fn write(&self, table: &Table) -> Result<String> {
        let path = format!("_elt/census/{}.json", uuid::Uuid::now_v7().simple());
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
        let (run, mut inputs) = (Arc::clone(&job.run), BTreeMap::new());
        for (name, column) in &order.slicing.on {
            let (node, Some(input)) = (run.workspace.node(name)?, order.inputs.get(name)) else { continue };
            let survey = Survey::new(order, node, column);
            let shape: Vec<Column> = node.columns.iter().map(Column::as_read).collect();
            let method =
                fingerprint(&(order.slicing.by, &order.slicing.timezone, survey.overlap, &survey.columns, shape));
            let known = earlier.and_then(|earlier| earlier.inputs.get(name)).filter(|known| known.method == method);
            let known = known
                .zip(order.stored.as_ref().and_then(|stored| stored.inputs.get(name)))
                .filter(|_| !run.options.rebuild);
            let mut slices = known.map(|(known, _)| known.slices.clone()).unwrap_or_default();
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
                        survey
                            .count(
                                &run.workspace,
                                Arc::new(table.as_planned(node, files)?),
                                bytes(files),
                                sign,
                                &mut slices,
                            )
                            .await?;
                    }
                }
                Input::Files(files) => {
                    let skipped = known
                        .filter(|(_, position)| input.has_grown_since(position))
                        .map_or(0, |(_, position)| position.count());
                    slices.retain(|_, _| skipped > 0);
                    let instance = (!job.is_dry()).then(|| job.begin()).transpose()?;
                    let rejects =
                        instance.map(|instance| RejectStore::new(&run.workspace, &job.node, instance)).transpose()?;
                    let scan = Scan::new(Arc::clone(files), skipped, 1, rejects, Progress::unseen());
                    survey.count(&run.workspace, Arc::new(scan.clone()), input.size(skipped), 1, &mut slices).await?;
                    if let Some(account) = scan.account() {
                        *job.entry.counts.get_or_insert_default() +=
                            Counts { read: account.rows, rejected: account.rejected, ..Counts::default() };
                        job.report.notes.extend(account.notes.iter().cloned());
                    }
                }
            }
            slices.retain(|_, tally| tally.read > 0);
            inputs.insert(name.clone(), InputCensus { method, slices });
        }
        Ok(Census { format_version: FORMAT_VERSION, inputs })
    }
}

#[derive(Clone)]
struct Survey {
    calendar: Calendar,
    overlap: i64,
    /// The sliced one first.
    columns: Vec<String>,
}

impl Survey {
    fn new(order: &Order, input: &Node, sliced: &String) -> Survey {
        // A row's batch and file count only for a rule that looks at them.
        let origins = &order.rule.lineage;
        let used = || origins.direct.values().chain(origins.indirect.values()).flatten().chain(&origins.rows);
        let hidden = input.hidden_columns().iter().map(|(name, _)| (*name).to_owned());
        let hidden = hidden.filter(|name| used().any(|source| *source == format!("{}.{name}", input.name)));
        let others = input.columns.iter().map(|column| column.name.clone()).filter(|name| name != sliced);
        let columns = [sliced.clone()].into_iter().chain(others).chain(hidden).collect();
        Survey { calendar: order.slicing.calendar(), overlap: order.slicing.overlap, columns }
    }

    async fn count(
        &self,
        workspace: &Workspace,
        table: Arc<dyn TableProvider>,
        bytes: u64,
        sign: i64,
        slices: &mut BTreeMap<i64, Tally>,
    ) -> Result<()> {
        let mut tasks = JoinSet::new();
        for rows in streams(workspace, table, &self.columns, bytes).await? {
            let survey = self.clone();
            tasks.spawn(rows.try_fold(HashMap::new(), move |mut found, rows| {
                std::future::ready(survey.note(&rows, &mut found).map(|()| found))
            }));
        }
        while let Some(found) = tasks.join_next().await {
            found??.into_iter().for_each(|(slice, tally)| slices.entry(slice).or_default().add(tally, sign));
        }
        Ok(())
    }

    fn note(&self, rows: &RecordBatch, found: &mut HashMap<i64, Tally>) -> Result<()> {
        let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(rows.columns())?;
        for (row, readers) in encoded.iter().zip(self.calendar.readers_of(rows.column(0), self.overlap)) {
            // Were a release to hash differently, some slices would be redone once, and none missed.
            let mut hasher = DefaultHasher::new();
            hasher.write(row.data());
            let (hash, own) = (hasher.finish(), *readers.start());
            readers.for_each(|slice| {
                found.entry(slice).or_default().add(Tally { rows: (slice == own).into(), read: 1, hash }, 1)
            });
        }
        Ok(())
    }
}
