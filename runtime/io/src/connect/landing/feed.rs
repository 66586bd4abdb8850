//! Reads a feed, and lands the rows that are missing from raw.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use chrono::DateTime;
use elt_plan::{Column, Load, Node, Selection, Stream, fingerprint};
use futures::TryStreamExt;

use super::checkpoint::WatermarkCheckpoint;
use super::compare::{ComparedFile, MissingRows, RecordComparison, find_missing};
use super::erased::CheckedDelivery;
use super::margin::LateRowMargin;
use super::pass::ReadPass;
use super::reader::{RecordReader, is_intact, read_reply};
use super::writer::{DeliveryWriter, WrittenFiles};
use crate::base::{Cancellation, Cause, Context, Error, Result, Settings, TemporaryFolder};
use crate::connect::format::{RecordEraser, format, format_options};
use crate::connect::records::{MAX_BYTES_IN_MEMORY, WatermarkColumn};
use crate::connect::source::{Delivery, Feed, selection_hash};
use crate::lake::catalog::Catalog;
use crate::lake::current::StreamRows;
use crate::lake::raw::{
    LandedFile, Manifest, ManifestLog, ReplacedRecords, WatermarkCoverage, WatermarkRange, WatermarkSummary,
    WatermarkValue,
};
use crate::storage::Folder;

#[derive(Debug, thiserror::Error)]
#[error(
    "`{stream}` has batches that were landed by the source's `{before}`, so its watermark cannot change to `{now}`; \
     declare a new stream"
)]
struct WatermarkChanged {
    stream: String,
    before: String,
    now: String,
}

impl Cause for WatermarkChanged {}

/// A stream of a database or an API, with what it has landed so far.
pub struct FeedLanding {
    pub log: ManifestLog,
    settings: Arc<Settings>,
    node: Node,
    /// The run's time, in microseconds.
    pub(super) now: i64,
    cancel: Cancellation,
    /// The watermark column as the stream declares it.
    pub declared_watermark: Option<WatermarkColumn>,
    /// The same column as the records have it. In the records of an API, it already has its declared name and type.
    record_watermark: Option<WatermarkColumn>,
    key: Vec<Column>,
    columns: Vec<Column>,
    reader: RecordReader,
    /// For `load watermark`, a hash of all settings that decide which rows are read.
    pub(super) selection: String,
    pub(super) checkpoint: Option<WatermarkCheckpoint>,
    /// The greatest watermark value that this run has read, whether or not its row has landed.
    pub(super) greatest_read: Option<WatermarkValue>,
    /// For `reload`. A row lands again if it now has a declared column that its landed copy does not have.
    pub reloads: bool,
    /// Whether to land again the rows of discarded batches.
    pub reloads_discarded: bool,
    /// Whether the settings have changed, so that the source may now send other columns.
    pub restarts: bool,
    /// Whether this is a dry run, which only finds out if there is anything new.
    pub is_dry: bool,
    /// With `deletes = true`: each file that has rows which are no longer current, with those marked as repeats.
    without_removed: Option<HashMap<String, LandedFile>>,
}

/// The files of a batch that has no manifest yet.
pub struct PendingBatch {
    written: WrittenFiles,
    /// The number of records that the source returned, and how many of them are missing from raw.
    pub read: u64,
    pub missing: u64,
    replaces: Vec<ReplacedRecords>,
}

impl FeedLanding {
    pub async fn open(
        catalog: &Catalog,
        node: &Node,
        stream: &Stream,
        now: i64,
        cancel: &Cancellation,
    ) -> Result<FeedLanding> {
        // A program's output lands as an API's reply does.
        let is_api =
            matches!(stream.dataset.selection, Selection::Request { .. }) || stream.dataset.selection.runs_program();
        let options = is_api.then(|| format_options(&catalog.settings, node, &stream.dataset)).transpose()?;
        // The records of an API already have their declared names and types.
        let as_in_records = |column: &Column| {
            if is_api { Column::new(&column.name, column.data_type.clone(), true) } else { column.clone() }
        };
        let declared = WatermarkColumn::of(node, stream);
        // A landed reply may be older than a column. It is then compared on the other columns.
        let lenient = |column: &Column| Column { nullable: true, optional: true, ..column.clone() };
        let lenient: Vec<Column> = node.columns.iter().map(lenient).collect();
        let (mut selection, mut checkpoint) = (String::new(), None);
        if let (Load::Watermark(watermark), Some(watermark_column)) = (&stream.load, &declared) {
            let start = watermark.start.as_ref().map(|start| catalog.settings.text("`start`", start)).transpose()?;
            selection = fingerprint(&(
                selection_hash(catalog, node, &stream.dataset)?,
                start,
                watermark_column.interpretation(),
            ));
            // The checkpoint is read before the log, so that it cannot be newer than the log.
            checkpoint = WatermarkCheckpoint::read(&catalog.folder_of(node)?).await?;
        }
        let log = ManifestLog::read(catalog, node, stream).await?;
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.batches < log.next_batch());
        let landed_by = log.batches().find_map(|batch| batch.reach.as_ref()).map(|reach| &reach.field);
        if let Some((before, now)) =
            landed_by.zip(declared.as_ref().map(WatermarkColumn::field_id)).filter(|(before, now)| *before != now)
        {
            return Err(WatermarkChanged { stream: node.name.clone(), before: before.clone(), now }.into());
        }
        let mut landing = FeedLanding {
            log,
            settings: Arc::clone(&catalog.settings),
            node: node.clone(),
            now,
            cancel: cancel.clone(),
            record_watermark: declared
                .as_ref()
                .map(|watermark_column| WatermarkColumn { column: as_in_records(&watermark_column.column) }),
            declared_watermark: declared,
            key: node.key.iter().filter_map(|name| node.column(name)).map(as_in_records).collect(),
            columns: node.columns.iter().map(as_in_records).collect(),
            reader: RecordReader(options.map(|options| format(options, &lenient))),
            selection,
            checkpoint,
            greatest_read: None,
            reloads: false,
            reloads_discarded: false,
            restarts: false,
            is_dry: false,
            without_removed: stream.load.has_current_rows().then(HashMap::new),
        };
        landing.forget_removed_rows();
        Ok(landing)
    }

    /// A row that was deleted must land again if the source has it again. Call this after each batch of deletes.
    pub fn forget_removed_rows(&mut self) {
        let Some(files) = &mut self.without_removed else { return };
        let rows = StreamRows::of(&self.log);
        let not_current = !&rows.current_after(u64::MAX);
        for file in rows.files.iter().filter(|file| !self.log.is_discarded(file.batch)) {
            let repeats =
                Vec::from_iter(file.part_of(&not_current).set_slices().map(|(start, end)| (start as u64, end as u64)));
            if !repeats.is_empty() {
                files.insert(file.landed.path.clone(), LandedFile { repeats, ..file.landed.clone() });
            }
        }
    }

    fn writer(&self, folder: Folder) -> DeliveryWriter {
        let mut writer = DeliveryWriter::new(folder, self.record_watermark.as_ref(), self.now);
        writer.has_checksums = self.without_removed.is_some();
        writer
    }

    /// Ask again for each batch, since a lost commit may have brought new erased values.
    pub(super) fn eraser(&self) -> Result<Option<RecordEraser>> {
        RecordEraser::new(&self.settings, &self.node, self.log.erased())
    }

    pub fn record_watermark(&self) -> Option<&WatermarkColumn> {
        self.record_watermark.as_ref()
    }

    /// The values of `for_each` whose rows a new full extract would replace. See `Feed::expect_rows_for`.
    pub fn values_with_rows(&self) -> BTreeSet<Option<String>> {
        let active = self.log.predecessor("", false).filter(|_| self.record_watermark.is_none());
        active.iter().flat_map(|batch| batch.files.iter()).map(|file| file.each.clone()).collect()
    }

    /// Whether the batch's watermark values were interpreted in the same way as they are now.
    fn has_comparable_marks(&self, batch: &Manifest) -> bool {
        batch
            .reach
            .as_ref()
            .zip(self.declared_watermark.as_ref())
            .is_some_and(|(reach, watermark_column)| reach.reading == watermark_column.interpretation())
    }

    pub fn watermark(&self) -> Option<WatermarkValue> {
        let batches = self.log.live_batches().filter(|batch| self.has_comparable_marks(batch));
        batches.filter_map(|batch| batch.reach.as_ref()?.watermark).max()
    }

    /// The watermark and the load time of each batch after `earlier` that was read with the current settings.
    pub(super) fn watermarks(&self, earlier: u64) -> Vec<(WatermarkValue, WatermarkValue)> {
        let is_current = |batch: &&Manifest| {
            batch.reach.as_ref().and_then(|reach| reach.selection.as_ref()).is_none_or(|own| *own == self.selection)
        };
        let batches = self
            .log
            .live_batches()
            .filter(|batch| batch.batch > earlier && self.has_comparable_marks(batch))
            .filter(is_current);
        let marks = |batch: &Manifest| {
            Some((batch.reach.as_ref()?.watermark?, WatermarkValue::at(batch.loaded_at.timestamp_micros())))
        };
        batches.filter_map(marks).collect()
    }

    /// The landed files that may hold rows with these marks. With a key, all later files are included too, since they
    /// may hold later versions of the same keys.
    fn candidates(&self, marks: WatermarkSummary, is_keyed: bool) -> Vec<ComparedFile<'_>> {
        let mut candidates = Vec::new();
        for batch in self.log.batches().filter(|batch| !self.reloads_discarded || !self.log.is_discarded(batch.batch)) {
            // An earlier release did not record the declared columns.
            let unknown = (self.restarts && self.reader.reads_replies()).then_some(&[][..]);
            let declared =
                batch.reach.as_ref().map(|reach| &*reach.columns).filter(|names| !names.is_empty()).or(unknown);
            let selection = batch.reach.as_ref().and_then(|reach| reach.selection.as_ref());
            let has_other_settings = selection.map_or(self.restarts, |own| *own != self.selection);
            for file in &*batch.files {
                let file = self.without_removed.as_ref().and_then(|files| files.get(&file.path)).unwrap_or(file);
                // A value that could not be parsed when it landed may have any mark now.
                let may_overlap =
                    !self.has_comparable_marks(batch) || file.marks.is_none_or(|own| own.has_nulls || own.meets(marks));
                if may_overlap || is_keyed && !candidates.is_empty() {
                    let is_active = !self.log.is_discarded(batch.batch);
                    candidates.push(ComparedFile { file, batch: batch.batch, is_active, has_other_settings, declared });
                }
            }
        }
        candidates
    }

    /// Reads the source, and writes the rows that are missing from raw. Returns `None` if there are none. `on_new_rows`
    /// is called as soon as it is certain that there are some, and may be called again.
    pub async fn read(
        &mut self,
        feed: &mut dyn Feed,
        pass: &ReadPass,
        on_new_rows: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<Option<PendingBatch>> {
        let span = pass.span();
        let asked = WatermarkSummary {
            span: Some((
                span.from.unwrap_or(WatermarkValue(i128::MIN)),
                span.to.map_or(WatermarkValue(i128::MAX), |to| WatermarkValue(to.0 - 1)),
            )),
            has_nulls: true,
        };
        let is_all_new = match self.record_watermark {
            Some(_) => !self.reader.reads_replies() && self.candidates(asked, false).is_empty(),
            None => self.log.predecessor("", !self.reloads_discarded).is_none(),
        };
        // Rows that must first be compared are written to a temporary folder, and only the missing ones are copied.
        let is_temporary = self.is_dry || self.record_watermark.is_some() && !is_all_new;
        let temporary =
            is_temporary.then(TemporaryFolder::new).transpose().context("cannot make a temporary folder")?;
        let folder = temporary.as_ref().map_or(Ok(self.log.folder.clone()), Folder::temporary)?;
        let (mut writer, eraser) = (self.writer(folder), self.eraser()?);
        // Each range of a recheck could return the rows with a null watermark again. The last pass reads them anyway.
        writer.skips_null_marks = pass.is_recheck;
        let missing = async {
            for &range in &pass.ranges {
                let mut deliveries = feed.read(range);
                while let Some(delivery) = self.cancel.run(deliveries.try_next()).await? {
                    let checked = CheckedDelivery::new(delivery, eraser.as_ref(), self.reader.0.as_ref())?;
                    checked.write(&mut writer, range).await?;
                    if is_all_new && writer.has_rows() {
                        on_new_rows()?;
                        if self.is_dry {
                            return Ok(Some(MissingRows::all(1)));
                        }
                    }
                }
            }
            writer.close().await?;
            let written = &writer.written;
            let all = MissingRows::all(written.rows());
            match self.record_watermark {
                Some(_) if is_all_new => Ok(Some(all).filter(|all| all.count() > 0)),
                Some(_) => Ok(Some(self.missing_rows(written, pass).await?).filter(|missing| missing.count() > 0)),
                None => Ok::<_, Error>(self.is_new(written).await?.then_some(all)),
            }
        };
        let missing =
            missing.await.and_then(|missing| missing.map(|missing| on_new_rows().map(|()| missing)).transpose());
        let mut written = writer.written;
        self.greatest_read = self.greatest_read.max(self.greatest_mark(&written.files, span));
        let missing = match missing {
            Ok(Some(missing)) => missing,
            nothing => {
                written.discard().await;
                return nothing.map(|_| None);
            }
        };
        let read = written.rows();
        if is_temporary && !self.is_dry {
            let mut kept = self.writer(self.log.folder.clone());
            if let Err(error) = self.copy_missing(&written, &missing.is_missing, &mut kept).await {
                kept.written.discard().await;
                return Err(error);
            }
            written = kept.written;
        }
        Ok(Some(PendingBatch { written, read, missing: missing.count(), replaces: missing.replaced }))
    }

    fn comparison<'s>(&'s self, key: &'s [Column], landed: Vec<ComparedFile<'s>>) -> RecordComparison<'s> {
        RecordComparison {
            reader: &self.reader,
            watermark: self.record_watermark.as_ref(),
            key,
            declared: &self.columns,
            folder: &self.log.folder,
            landed,
            ranges: &[],
            margin: None,
            is_reload: false,
            cancel: &self.cancel,
        }
    }

    async fn missing_rows(&self, written: &WrittenFiles, pass: &ReadPass) -> Result<MissingRows> {
        // A recheck usually finds nothing. Comparing without the key shows that sooner, since it reads fewer files.
        if pass.is_recheck && !self.key.is_empty() {
            let missing = self.compare(written, pass, &[], None).await?;
            if missing.count() == 0 {
                return Ok(missing);
            }
        }
        self.compare(written, pass, &self.key, pass.margin.as_ref()).await
    }

    async fn compare(
        &self,
        written: &WrittenFiles,
        pass: &ReadPass,
        key: &[Column],
        margin: Option<&LateRowMargin>,
    ) -> Result<MissingRows> {
        let (mut marks, mut candidates) = (WatermarkSummary::default(), Vec::new());
        written.files.iter().filter_map(|file| file.marks).for_each(|own| marks.join(own));
        for candidate in self.candidates(marks, !key.is_empty()) {
            // A batch may have been discarded because its file was lost. Its rows then count as missing.
            if candidate.is_active || is_intact(&self.log.folder, candidate.file).await? {
                candidates.push(candidate);
            }
        }
        if candidates.is_empty() {
            return Ok(MissingRows::all(written.rows()));
        }
        let ranges = if pass.is_recheck { pass.ranges.as_slice() } else { &[] };
        let comparison =
            RecordComparison { ranges, margin, is_reload: self.reloads, ..self.comparison(key, candidates) };
        find_missing(&comparison, written).await
    }

    /// Whether a full extract differs from the last one. If the last is discarded, it must also differ from the active
    /// one.
    async fn is_new(&self, written: &WrittenFiles) -> Result<bool> {
        let [active, last] =
            [false, !self.reloads_discarded].map(|even_discarded| self.log.predecessor("", even_discarded));
        let is_discarded = last.is_some_and(|last| self.log.is_discarded(last.batch));
        Ok(self.differs(written, last).await? && (!is_discarded || self.differs(written, active).await?))
    }

    async fn differs(&self, written: &WrittenFiles, landed: Option<&Manifest>) -> Result<bool> {
        let Some(landed) = landed else { return Ok(true) };
        for file in landed.files.iter().filter(|_| self.log.is_discarded(landed.batch)) {
            if !is_intact(&self.log.folder, file).await? {
                return Ok(true);
            }
        }
        let content = |file: &LandedFile| (file.source_hash().clone(), file.each.clone());
        if landed.files.iter().map(content).eq(written.files.iter().map(content)) {
            return Ok(false);
        }
        let (Some(old), Some(new), false) = (landed.files.first(), written.files.first(), self.reader.reads_replies())
        else {
            return Ok(true);
        };
        let rows =
            |file: &LandedFile| Some(file.rows? - file.repeats.iter().map(|(start, end)| end - start).sum::<u64>());
        if landed.files.iter().map(rows).sum::<Option<u64>>() != Some(written.rows())
            || self.reader.names(&self.log.folder, old).await? != self.reader.names(&written.folder, new).await?
        {
            return Ok(true);
        }
        // The files differ, but a database may return the same rows in any order.
        let files = landed.files.iter().map(|file| ComparedFile {
            file,
            batch: landed.batch,
            is_active: true,
            has_other_settings: false,
            declared: None,
        });
        Ok(find_missing(&self.comparison(&[], files.collect()), written).await?.count() > 0)
    }

    /// Copies the missing rows. A reply that has any is copied whole, and its other records are listed in `repeats`.
    async fn copy_missing(&self, from: &WrittenFiles, missing: &BooleanBuffer, to: &mut DeliveryWriter) -> Result<()> {
        let mut done = 0;
        for file in &from.files {
            let own = missing.slice(done, file.rows.unwrap_or(0) as usize);
            done += own.len();
            if own.count_set_bits() == 0 {
                continue;
            } else if let Some(format) = self.reader.0.clone().filter(|_| file.size > MAX_BYTES_IN_MEMORY) {
                let (source, name, each) = (from.folder.file(&file.path)?, file.name.clone(), file.each.clone());
                let extension = source.path.extension().unwrap_or_default().to_owned();
                to.add(Delivery::File { file: source, name, extension, each, format }, WatermarkRange::default())
                    .await?;
                if let Some(file) = to.written.files.last_mut() {
                    file.repeats = (!&own).set_slices().map(|(start, end)| (start as u64, end as u64)).collect();
                }
                continue;
            }
            let (mut batches, mut index, mut records) =
                (self.cancel.stream(self.reader.read(&from.folder, file).await?), 0, Vec::new());
            while let Some(rows) = batches.try_next().await? {
                let kept = filter_record_batch(&rows, &BooleanArray::from(own.slice(index, rows.num_rows())))?;
                index += rows.num_rows();
                match self.reader.reads_replies() {
                    true => records.push(kept),
                    false => to.add(Delivery::Rows(kept), WatermarkRange::default()).await?,
                }
            }
            if self.reader.reads_replies() {
                let source = from.folder.file(&file.path)?;
                let bytes = read_reply(&source).await?;
                let extension = source.path.extension().unwrap_or_default().to_owned();
                to.add(
                    Delivery::Reply { bytes, extension, each: file.each.clone(), records },
                    WatermarkRange::default(),
                )
                .await?;
                let repeats = (!&own).set_slices().map(|(start, end)| (start as u64, end as u64)).collect();
                if let Some(file) = to.written.files.last_mut() {
                    file.repeats = repeats;
                }
            }
        }
        to.close().await
    }

    /// A stream with no batch needs no checkpoint, since it is read from its start.
    pub(super) async fn save_checkpoint(&mut self, checkpoint: WatermarkCheckpoint) -> Result<()> {
        let checkpoint = WatermarkCheckpoint { batches: self.log.next_batch() - 1, ..checkpoint };
        if checkpoint.batches > 0 && self.checkpoint.as_ref() != Some(&checkpoint) {
            checkpoint.write(&self.log.folder).await?;
            self.checkpoint = Some(checkpoint);
        }
        Ok(())
    }

    /// The greatest value to which the watermark may move, once these files of the range have landed.
    fn greatest_mark(&self, files: &[LandedFile], range: WatermarkRange) -> Option<WatermarkValue> {
        let greatest = files.iter().filter_map(|file| Some(file.marks?.span?.1)).max()?;
        // An API may return some rows beyond the range, without all the rows before them.
        let limits = range
            .to
            .into_iter()
            .chain(self.declared_watermark.as_ref()?.is_time().then(|| WatermarkValue::at(self.now)));
        Some(limits.fold(greatest, WatermarkValue::min))
    }

    /// Commits the manifest of a batch. Returns `None`, and removes the files, if another run has landed a batch first.
    pub async fn land(&mut self, pending: &PendingBatch, pass: &ReadPass) -> Result<Option<Manifest>> {
        let (now, range) = (self.now, pass.span());
        let mut manifest =
            self.log.draft(pending.written.files.clone(), DateTime::from_timestamp_micros(now).unwrap_or_default());
        manifest.reach = self.declared_watermark.as_ref().map(|watermark_column| WatermarkCoverage {
            field: watermark_column.field_id(),
            reading: watermark_column.interpretation(),
            range,
            watermark: self.greatest_mark(&pending.written.files, range).filter(|_| pass.advances_watermark),
            selection: Some(self.selection.clone()),
            columns: self
                .columns
                .iter()
                .filter(|_| self.reader.reads_replies())
                .map(|column| column.name.clone())
                .collect(),
            replaces: pending.replaces.clone(),
        });
        if self.log.commit(&manifest).await? {
            return Ok(Some(manifest));
        }
        pending.written.discard().await;
        self.forget_removed_rows();
        Ok(None)
    }
}
