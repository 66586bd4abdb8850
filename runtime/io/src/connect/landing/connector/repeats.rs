//! Finds the records that a connector has sent before.
//!
//! Records are compared on the declared columns, the connector's key and its cursor. With a key or a cursor, an equal
//! record is the same one. With neither it may be a new event that looks the same, so it counts as a repeat only where
//! the connector is known to send rows again.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use elt_plan::{Column, Node, Origin, PathStep, Type, json_path};
use futures::TryStreamExt;

use super::changes_back::with_changes_back;
use crate::base::{Cancellation, Context, Error, Result, TemporaryFolder};
use crate::connect::format::{Format, format, format_options};
use crate::connect::landing::compare::{ComparedFile, RecordComparison, find_missing};
use crate::connect::landing::feed::FeedLanding;
use crate::connect::landing::reader::{RecordReader, is_intact};
use crate::connect::landing::writer::{DeliveryWriter, WrittenFiles};
use crate::connect::records::WatermarkColumn;
use crate::connect::source::{Delivery, Feed, SpoolFeed, StreamOutput};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{ResumeState, WatermarkRange, WatermarkSummary};
use crate::storage::Folder;

/// With more repeats than this, the connector is sending its whole table and not a sequence of changes.
const MAX_REPEATS_IN_ORDER: usize = 1 << 20;

pub(super) struct RepeatSearch {
    format: Arc<dyn Format>,
    /// The columns that `format` returns, and those of them that are the key.
    columns: Vec<Column>,
    key: Vec<Column>,
    has_cursor: bool,
    /// The cursor, if it is declared as a time or an integer: as it is declared, and as the records have it. The least
    /// and greatest value in each landed file then show which files need not be read.
    marked: Option<(WatermarkColumn, WatermarkColumn)>,
    cancel: Cancellation,
}

impl RepeatSearch {
    pub(super) fn new(catalog: &Catalog, node: &Node, output: &StreamOutput, cancel: &Cancellation) -> Result<Self> {
        let dataset = node.dataset().ok_or_else(|| Error::bug("a connector's node is no stream"))?;
        // Any value fits a string. No declared column has a name that starts like these.
        let field = |name: String, path: &[String]| {
            let path = Vec::from_iter(path.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\"")))).join(".");
            Column { from: Some(Origin::Name(path)), ..Column::new(name, Type::String(None), true) }
        };
        let own_key = output.key.iter().filter(|path| !path.is_empty()).enumerate();
        let own_key = Vec::from_iter(own_key.map(|(index, path)| field(format!("elt key {index}"), path)));
        let cursor = (!output.cursor.is_empty()).then(|| field("elt cursor".to_owned(), &output.cursor));
        let all = node.columns.iter().chain(&own_key).chain(&cursor);
        // Whether a record fits its columns is for the rules that read it to say.
        let lenient = Vec::from_iter(all.map(|column| Column { nullable: true, optional: true, ..column.clone() }));

        let as_in_records = |column: &Column| Column::new(&column.name, column.data_type.clone(), true);
        let declared_key = Vec::from_iter(node.key.iter().filter_map(|name| node.column(name)).map(as_in_records));
        let cursor_path = Vec::from_iter(output.cursor.iter().cloned().map(PathStep::Name));
        let is_cursor = |column: &&Column| {
            let paths = Vec::from_iter(column.field_names().filter_map(|name| json_path(name).ok()));
            cursor.is_some() && paths == std::slice::from_ref(&cursor_path)
        };
        let marked =
            node.columns.iter().filter(is_cursor).find(|own| own.data_type.is_time() || own.data_type.is_integer());
        Ok(RepeatSearch {
            format: format(format_options(&catalog.settings, node, dataset)?, &lenient),
            columns: lenient.iter().map(as_in_records).collect(),
            key: if declared_key.is_empty() { own_key.iter().map(as_in_records).collect() } else { declared_key },
            has_cursor: cursor.is_some(),
            marked: marked
                .map(|own| (WatermarkColumn { column: own.clone() }, WatermarkColumn { column: as_in_records(own) })),
            cancel: cancel.clone(),
        })
    }

    pub(super) fn format(&self) -> Arc<dyn Format> {
        Arc::clone(&self.format)
    }

    pub(super) fn has_identity(&self) -> bool {
        self.has_cursor || !self.key.is_empty()
    }

    pub(super) fn marked_column(&self) -> Option<&WatermarkColumn> {
        self.marked.as_ref().map(|(_, in_records)| in_records)
    }

    /// Marks can be compared only with those of the same name.
    pub(super) fn marked_name(&self) -> Option<String> {
        self.marked.as_ref().map(|(declared, _)| format!("{} as {}", declared.field_id(), declared.interpretation()))
    }

    /// Returns a bit for each record in the first `end` bytes, which is set if raw lacks it. `None` if it lacks all.
    pub(super) async fn missing(
        &self,
        landing: &FeedLanding,
        stored: &ResumeState,
        output: &mut StreamOutput,
        end: u64,
    ) -> Result<Option<BooleanBuffer>> {
        let first = if self.has_identity() || !output.has_resumed { Some((0, 0)) } else { stored.uncovered_from };
        let Some(first) = first.filter(|_| end > 0 && landing.log.next_batch() > 1) else { return Ok(None) };
        let is_complete = output.failure.is_none();
        let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
        let mut writer = DeliveryWriter::new(Folder::temporary(&temporary)?, self.marked_column(), landing.now);
        let mut spool = SpoolFeed { spool: &mut output.records, bytes: (0, end), format: self.format() };
        let mut deliveries = spool.read(WatermarkRange::default());
        while let Some(delivery) = self.cancel.run(deliveries.try_next()).await? {
            writer.add(delivery, WatermarkRange::default()).await?;
        }
        let (new, reader) = (writer.written, RecordReader(Some(self.format())));
        let comparison = RecordComparison {
            reader: &reader,
            watermark: self.marked_column(),
            key: &self.key,
            declared: &self.columns,
            folder: &landing.log.folder,
            landed: self.candidates(landing, first, &new).await?,
            ranges: &[],
            margin: None,
            is_reload: false,
            cancel: &self.cancel,
        };
        if comparison.landed.is_empty() {
            return Ok(None);
        }
        let missing = find_missing(&comparison, &new).await?.is_missing;
        let repeats = missing.len() - missing.count_set_bits();
        let may_go_back = output.has_resumed && !self.key.is_empty() && !self.has_cursor;
        if !may_go_back || !(1..MAX_REPEATS_IN_ORDER).contains(&repeats) {
            return Ok(Some(missing));
        }
        let missing = with_changes_back(&comparison, &new, missing, is_complete).await?;
        Ok(Some(missing))
    }

    /// The landed files from `first` on that may hold one of the new records, or a later version of one.
    async fn candidates<'a>(
        &self,
        landing: &'a FeedLanding,
        first: (u64, usize),
        new: &WrittenFiles,
    ) -> Result<Vec<ComparedFile<'a>>> {
        let (log, name, mut marks) = (&landing.log, self.marked_name(), WatermarkSummary::default());
        new.files.iter().filter_map(|file| file.marks).for_each(|own| marks.join(own));
        let mut candidates = Vec::new();
        for batch in Vec::from_iter(log.batches()) {
            let is_active = !log.is_discarded(batch.batch);
            let is_comparable = name.is_some() && batch.state.as_ref().is_some_and(|state| state.marked == name);
            for (index, file) in batch.files.iter().enumerate() {
                let may_overlap = !is_comparable || file.marks.is_none_or(|own| own.has_nulls || own.meets(marks));
                let is_wanted = may_overlap || !self.key.is_empty() && !candidates.is_empty();
                // A batch may have been discarded because its file was lost. Its rows then count as missing.
                if (batch.batch, index) >= first
                    && is_wanted
                    && (is_active || !landing.reloads_discarded && is_intact(&log.folder, file).await?)
                {
                    let batch = batch.batch;
                    candidates.push(ComparedFile { file, batch, is_active, has_other_settings: false, declared: None });
                }
            }
        }
        Ok(candidates)
    }
}

/// Keeps the missing records of a spool's delivery, which has one on each line. `done` counts the records so far.
pub(super) fn only_lines(
    delivery: Delivery,
    missing: Option<&BooleanBuffer>,
    done: &mut usize,
) -> Result<Option<Delivery>> {
    let Delivery::Reply { bytes, extension, each, records } = delivery else { return Ok(Some(delivery)) };
    let (start, count) = (*done, records.iter().map(RecordBatch::num_rows).sum::<usize>());
    *done += count;
    let Some(missing) = missing else { return Ok(Some(Delivery::Reply { bytes, extension, each, records })) };
    if memchr::memchr_iter(b'\n', &bytes).count() != count || *done > missing.len() {
        return Err(Error::bug("a connector's records do not match their lines"));
    }
    let (own, mut index) = (missing.slice(start, count), 0);
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').zip(&own).filter(|(_, is_missing)| *is_missing);
    let kept = Vec::from_iter(lines.map(|(line, _)| line)).concat();
    let mut filter = |rows: &RecordBatch| {
        index += rows.num_rows();
        filter_record_batch(rows, &BooleanArray::from(own.slice(index - rows.num_rows(), rows.num_rows())))
    };
    let records = records.iter().map(&mut filter).collect::<Result<_, _>>()?;
    Ok((!kept.is_empty()).then(|| Delivery::Reply { bytes: kept.into(), extension, each, records }))
}
