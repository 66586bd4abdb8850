//! The keyed step as a part of a query's plan: reads the stored rows, sorts them with the new ones, and folds them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, Int8Array, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use elt_io::base::{Error, QuerySession, Result, Rows, split_by_weight};
use elt_io::lake::sort::whole_groups;
use elt_io::lake::table::{DataFiles, ParquetWriter};
use elt_plan::{Keyed, KeyedKind};
use futures::{StreamExt, TryStreamExt, stream};

use super::changes::FoldResult;
use super::key_filter::{KeyFilter, KeySummary};
use super::keys::BatchFold;
use super::row::{FROM_KEPT_FILE, FROM_TABLE, TimedRow};
use super::sorted_rows::SortedRows;
use super::stored::StoredFiles;
use super::tags::FoldSchemas;
use super::timeline::Timeline;
use crate::exec::operators::{StepExec, StepGrouping, leaf, partition};

/// The keyed step of one query.
pub(crate) struct FoldStep {
    pub(crate) keyed: Keyed,
    pub(crate) schemas: Arc<FoldSchemas>,
    /// The table's stored files. Empty if the step starts from scratch.
    pub(crate) table: DataFiles,
    /// The stored kept files.
    pub(crate) kept: DataFiles,
    /// Whether the new rows are the whole input again. The stored rows are then only compared with the result.
    pub(crate) folds_again: bool,
    /// Whether the new rows are only those of the keys that have changed. A key may then be missing only if it has a
    /// row that is marked as `REMOVED_ROW`.
    pub(crate) has_only_changed_keys: bool,
    /// Whether a history drops what it recorded after the run's time.
    pub(crate) discards_future: bool,
    /// The columns whose values no message may show.
    pub(crate) private: Vec<String>,
    /// Called once the new rows have been read, with their number.
    pub(crate) timeline: Box<dyn Fn(u64) -> Result<Timeline> + Send + Sync>,
    pub(crate) partitioning: Option<FoldPartitioning>,
    pub(crate) session: QuerySession,
    pub(crate) outcome: Mutex<FoldResult>,
}

/// For a step whose keys are spread over partitions, so that no partition sees all new rows.
pub(crate) struct FoldPartitioning {
    pub(crate) partitions: usize,
    /// If an earlier pass has read the new rows: its files of tagged rows, and the summary of their keys.
    pub(crate) gathered: Option<(DataFiles, KeySummary)>,
}

impl FoldStep {
    pub(crate) fn outcome(&self) -> MutexGuard<'_, FoldResult> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a stored key may change even if it has no new row.
    fn visits_all_keys(&self) -> bool {
        self.folds_again || self.keyed.delete_missing && !self.has_only_changed_keys || self.discards_future
    }

    /// An empty filter for the new keys. `None` if all stored rows must be read anyway, or if there are none.
    pub(crate) fn key_filter(&self) -> Result<Option<KeyFilter>> {
        let (key, files) = (self.schemas.key_schema()?, self.table.files.iter().chain(&self.kept.files));
        Ok((!self.visits_all_keys() && files.clone().next().is_some()).then(|| KeyFilter::new(key, files)))
    }

    /// Returns the step's plan, given the plan of its new rows.
    pub(crate) async fn plan(
        self: &Arc<Self>,
        input: Arc<dyn ExecutionPlan>,
        result: SchemaRef,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (step, tagged) = (Arc::clone(self), &self.schemas.tagged);
        let Some(FoldPartitioning { partitions, gathered }) = &self.partitioning else {
            let run =
                move |rows, context| stream::iter([step.fold_in_one_partition(rows, context)]).try_flatten().boxed();
            return Ok(StepExec::over(input, result, StepGrouping::All, Arc::new(run)));
        };
        let mut filter = self.key_filter()?;
        let mut parts = vec![match gathered {
            Some((files, new_keys)) => {
                filter.iter_mut().for_each(|filter| filter.absorb(new_keys));
                files.table(tagged)?.scan(session, None, &[], None).await?
            }
            None => {
                let step = Arc::clone(self);
                StepExec::over(
                    input,
                    Arc::clone(tagged),
                    StepGrouping::Any,
                    Arc::new(move |rows, _| step.tag_new_rows(rows)),
                )
            }
        }];
        let (files, filter) = (self.files_to_read(filter.as_ref()), filter.map(Arc::new));
        let stored =
            split_by_weight(files.iter().map(|&(origin, number)| self.files(origin).files[number].size), *partitions);
        let stored = stored.into_iter().map(|range| {
            let (step, files, filter) = (Arc::clone(self), files[range].to_vec(), filter.clone());
            partition(tagged, move || step.stored_rows(files.clone(), filter.clone()))
        });
        parts.extend((!files.is_empty()).then(|| leaf(tagged, stored.collect())).transpose()?);
        let key = self.keyed.by.iter().map(|name| col(name, tagged)).collect::<Result<_, _>>()?;
        let run = move |rows: SendableRecordBatchStream, context| {
            stream::iter([step.fold(rows.map_err(Into::into).boxed(), context)]).try_flatten().boxed()
        };
        Ok(StepExec::over(UnionExec::try_new(parts)?, result, StepGrouping::ByKey(key), Arc::new(run)))
    }

    fn fold_in_one_partition(
        self: &Arc<Self>,
        input: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> Result<Rows> {
        let filter = Arc::new(Mutex::new(self.key_filter()?));
        let new_rows = self.collect_keys(self.tag_new_rows(input), Arc::clone(&filter));
        // Which files matter is known only once every new key has been seen.
        let step = Arc::clone(self);
        let stored_rows = stream::once(async move {
            let filter = filter.lock().unwrap_or_else(PoisonError::into_inner).take();
            step.stored_rows(step.files_to_read(filter.as_ref()), filter.map(Arc::new))
        });
        self.fold(new_rows.chain(stored_rows.flatten()).boxed(), context)
    }

    pub(crate) fn tag_new_rows<E: Into<Error>>(
        self: &Arc<Self>,
        input: impl futures::Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Rows {
        let step = Arc::clone(self);
        let tag = move |rows: Result<RecordBatch, E>| {
            let rows = rows.map_err(Into::into)?;
            step.outcome().new_rows += rows.num_rows() as u64;
            step.schemas.tag_new(&rows)
        };
        input.map(tag).boxed()
    }

    /// Passes the tagged rows on, and inserts their keys into the filter.
    pub(crate) fn collect_keys(&self, rows: Rows, filter: Arc<Mutex<Option<KeyFilter>>>) -> Rows {
        let schemas = Arc::clone(&self.schemas);
        let insert = move |rows: Result<RecordBatch>| {
            let (rows, mut filter) = (rows?, filter.lock().unwrap_or_else(PoisonError::into_inner));
            filter.as_mut().map_or(Ok(()), |filter| filter.insert(&schemas.key_of(&rows))).map(|()| rows)
        };
        rows.map(insert).boxed()
    }

    fn files(&self, origin: i64) -> &DataFiles {
        if origin == FROM_TABLE { &self.table } else { &self.kept }
    }

    /// The origin and the number of each stored file that may have one of the new keys.
    fn files_to_read(&self, filter: Option<&KeyFilter>) -> Vec<(i64, usize)> {
        let all = [FROM_TABLE, FROM_KEPT_FILE]
            .into_iter()
            .flat_map(|origin| (0..self.files(origin).files.len()).map(move |number| (origin, number)));
        let wanted = (0..).zip(all).filter(|(index, _)| filter.is_none_or(|filter| filter.may_contain(*index)));
        let files = Vec::from_iter(wanted.map(|(_, file)| file));
        let stored = self.table.files.len() + self.kept.files.len();
        tracing::debug!(files = files.len(), of = stored, "reading the stored files that may have the new keys");
        files
    }

    fn stored_rows(self: &Arc<Self>, files: Vec<(i64, usize)>, filter: Option<Arc<KeyFilter>>) -> Rows {
        let of_origin = |origin: i64| StoredFiles {
            schemas: Arc::clone(&self.schemas),
            origin,
            files: self.files(origin).clone(),
            numbers: files.iter().filter(|(own, _)| *own == origin).map(|(_, number)| *number).collect(),
            session: self.session.clone(),
        };
        stream::iter([FROM_TABLE, FROM_KEPT_FILE].map(of_origin)).flat_map(move |own| own.read(filter.clone())).boxed()
    }

    /// `rows` must be tagged, and must include all rows of each of their keys.
    fn fold(self: &Arc<Self>, rows: Rows, context: Arc<TaskContext>) -> Result<Rows> {
        let groups = whole_groups(rows, &self.schemas.tagged, &self.schemas.key, context)?;
        let start = (Arc::clone(self), groups, ParquetWriter::new(&self.kept.folder, "", &self.schemas.kept)?, None);
        let folding = stream::try_unfold(start, |(step, mut groups, mut writer, timeline)| async move {
            let rows = groups.try_next().await?;
            let new_rows = step.outcome().new_rows;
            let timeline = timeline.map_or_else(|| (step.timeline)(new_rows), Ok)?;
            let Some(rows) = rows else {
                let file = if writer.is_empty() { None } else { Some(writer.close().await?) };
                step.outcome().new_kept.extend(file);
                return Ok(None);
            };
            let FoldSchemas { width, key, kept, .. } = &*step.schemas;
            let changes = BatchFold {
                keyed: &step.keyed,
                rows: SortedRows::new(&step.keyed, &rows)?,
                key,
                timeline: &timeline,
                folds_again: step.folds_again,
                visits_all_keys: step.visits_all_keys(),
                discards_future: step.discards_future,
                private: &step.private,
            }
            .fold()?;
            step.outcome().add(&changes);
            if !changes.kept.is_empty() {
                let times = Arc::new(Int64Array::from_iter_values(changes.kept.iter().map(|timed| timed.time)));
                let kinds = Arc::new(Int8Array::from_iter_values(changes.kept.iter().map(|timed| timed.kind as i8)));
                writer.write(&take_rows(&rows, *width, &changes.kept, vec![times, kinds], Arc::clone(kept))?).await?;
            }
            let added = result_rows(step.keyed.kind, &step.schemas, &rows, &changes.table)?;
            Ok(Some((added, (step, groups, writer, Some(timeline)))))
        });
        Ok(folding.boxed())
    }
}

/// The step's output for these of the sorted rows.
pub(super) fn result_rows(
    kind: KeyedKind,
    schemas: &FoldSchemas,
    rows: &RecordBatch,
    table: &[TimedRow],
) -> Result<RecordBatch> {
    let FoldSchemas { width, result, .. } = schemas;
    let timed_rows = table.iter();
    let versions = match (kind, result.fields().get(*width)) {
        (KeyedKind::History, Some(time)) => vec![
            cast(&Int64Array::from_iter_values(timed_rows.clone().map(|timed| timed.time)), time.data_type())?,
            cast(&Int64Array::from_iter(timed_rows.clone().map(|timed| timed.until)), time.data_type())?,
            Arc::new(BooleanArray::from_iter(timed_rows.map(|timed| Some(timed.until.is_none())))),
        ],
        _ => Vec::new(),
    };
    take_rows(rows, *width, table, versions, Arc::clone(result))
}

/// Returns the rule's columns for the given rows, followed by `extra`.
fn take_rows(
    rows: &RecordBatch,
    width: usize,
    timed_rows: &[TimedRow],
    extra: Vec<ArrayRef>,
    schema: SchemaRef,
) -> Result<RecordBatch> {
    if timed_rows.iter().map(|timed| timed.row).eq(0..rows.num_rows()) {
        return Ok(RecordBatch::try_new(schema, [&rows.columns()[..width], &extra].concat())?);
    }
    let indices = UInt32Array::from_iter_values(timed_rows.iter().map(|timed| timed.row as u32));
    let picked =
        rows.columns()[..width].iter().map(|column| take(column, &indices, None)).collect::<Result<Vec<_>, _>>()?;
    Ok(RecordBatch::try_new(schema, [picked, extra].concat())?)
}
