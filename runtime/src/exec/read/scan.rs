//! Reads the files of a stream or an external. One thread splits them into pieces, all cores convert the pieces to
//! typed rows, and the rows come out in file order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use elt_io::base::{Error, Progress, Result, Rows, cores, from_thread};
use elt_io::connect::format::{Chunk, Content, Piece, PieceOptions, ReadError, Reject};
use elt_io::lake::raw::{LandedFile, RowSet};
use elt_io::lake::rejects::RejectStore;
use elt_io::storage::OnDamage;
use elt_plan::{ExtraColumns, Load, NodeKind};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tracing::Span;

use super::batch::InputBatch;
use super::error::{InputError, refuse_undeclared};
use super::file_input::FileInput;
use super::hidden::{ChunkOrigin, LINE, Projection};
use super::removals::{self, RemovedRows};
use super::repeats::RepeatFilter;
use super::summary::{ScanCounter, ScanSummary};

/// Takes a reject after the name of its file and its place among the records of its batch.
type RejectWatcher = Arc<dyn Fn(&str, i64, &Reject) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Scan {
    input: Arc<FileInput>,
    batches: Range<usize>,
    /// The partitions share one stream, so there may be several only if the plan reads each exactly once.
    pub(super) partitions: usize,
    /// Each batch's position in the order in which the rule reads its batches.
    positions: Arc<[i64]>,
    rejects: Option<RejectStore>,
    watcher: Option<RejectWatcher>,
    progress: Progress,
    /// Whether a read has started. A query may read a table twice, and only the first read counts rows and stores
    /// rejects.
    has_started: Arc<AtomicBool>,
    summary: Arc<OnceLock<ScanSummary>>,
    /// The node's span, which DataFusion does not pass on to the tasks that it spawns.
    span: Span,
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Scan({})", self.input.node.name)
    }
}

/// What a scan produces, in file order. `T` is a piece of a file, before or after it is typed.
enum ScanItem<T> {
    Piece(ChunkOrigin, T),
    Note(String),
    EndOfBatch(usize),
}

impl Scan {
    /// Scans all of an input, for a query that does not belong to a rule.
    pub(crate) fn whole(input: Arc<FileInput>) -> Scan {
        let batches = 0..input.batches.len();
        Scan::of_batches(input, batches)
    }

    pub(super) fn of_batches(input: Arc<FileInput>, batches: Range<usize>) -> Scan {
        let (positions, has_started, summary) = Default::default();
        Scan {
            input,
            batches,
            partitions: 1,
            positions,
            rejects: None,
            watcher: None,
            progress: Progress::ignored(),
            has_started,
            summary,
            span: Span::current(),
        }
    }

    pub(crate) fn reporting(self, rejects: Option<RejectStore>, progress: Progress) -> Scan {
        Scan { rejects, progress, ..self }
    }

    pub(super) fn watching(self, watcher: impl Fn(&str, i64, &Reject) + Send + Sync + 'static) -> Scan {
        let watcher: RejectWatcher = Arc::new(watcher);
        Scan { watcher: Some(watcher), ..self }
    }

    pub(crate) fn at_positions(self, positions: Arc<[i64]>, partitions: usize) -> Scan {
        Scan { positions, partitions, ..self }
    }

    /// `None` until the first read has finished or failed.
    pub(crate) fn summary(&self) -> Option<&ScanSummary> {
        self.summary.get()
    }

    /// Reads all rows, only to count them and store the rejects.
    pub(crate) async fn count(&self) -> Result<()> {
        self.read(Vec::new(), true).try_for_each(|_| async { Ok(()) }).await
    }

    pub(super) fn start(&self, projection: Vec<usize>) -> Rows {
        self.read(projection, !self.has_started.swap(true, Ordering::Relaxed))
    }

    fn read(&self, projection: Vec<usize>, is_counted: bool) -> Rows {
        let progress = if is_counted { self.progress.clone() } else { Progress::ignored() };
        let scan = Scan { progress, ..self.clone() };
        let pieces = from_thread(2, move |send| scan.span.in_scope(|| scan.split_files(send)));
        let (scan, with_lines) = (self.clone(), projection.contains(&(self.input.node.columns.len() + LINE)));
        let typed = pieces.map(move |item| {
            let scan = scan.clone();
            let task = tokio::spawn(async move { scan.type_item(item?, with_lines) });
            async { task.await? }
        });
        let counter = is_counted.then(|| {
            ScanCounter::new(
                Arc::clone(&self.input),
                self.batches.start,
                self.rejects.clone(),
                Arc::clone(&self.summary),
            )
        });
        let (input, positions, watcher) = (Arc::clone(&self.input), Arc::clone(&self.positions), self.watcher.clone());
        let (mut projection, mut repeats) =
            (Projection { input, positions, columns: projection, earlier: 0 }, RepeatFilter::default());
        let project = move |item: Result<ScanItem<Chunk>>| {
            let mut item = item?;
            match &mut item {
                ScanItem::Piece(origin, piece) => {
                    let (batch, file) = (origin.batch, origin.file);
                    let landed = &projection.input.batches[batch].files[file];
                    repeats.apply((batch, file), &landed.repeats, piece)?;
                    if let Some(watcher) = &watcher {
                        for reject in &piece.rejects {
                            let position = projection.earlier + reject.position as i64;
                            watcher(&piece.file_name(&landed.name), position, reject);
                        }
                    }
                    projection.apply(origin, piece)?;
                }
                ScanItem::EndOfBatch(_) => projection.earlier = 0,
                ScanItem::Note(_) => {}
            }
            Ok(item)
        };
        let items = typed.buffered(cores() + 1).map(project).boxed();
        stream::try_unfold((items, counter), |(mut items, mut counter)| async move {
            let mut outcome = next_rows(&mut items, counter.as_mut()).await;
            if let (Ok(None) | Err(_), Some(counter)) = (&outcome, counter.as_mut()) {
                outcome = outcome.map_err(|error| counter.with_discard_advice(error));
                counter.close(outcome.as_ref().err()).await?;
            }
            Ok(outcome?.map(|rows| (rows, (items, counter))))
        })
        .boxed()
    }

    /// Opens each file in turn and splits it into pieces. It stops when the stream of rows is dropped.
    fn split_files(&self, send: &dyn Fn(ScanItem<Piece>) -> Result<()>) -> Result<()> {
        let input = &self.input;
        for (batch, files) in self.batches.clone().map(|batch| (batch, &input.batches[batch].files)) {
            let (number, bytes) = (input.batches[batch].number, input.batches[batch].size());
            tracing::debug!(input = input.node.name, batch = number, files = files.len(), bytes, "reading a batch");
            let mut empty_files = 0;
            for (file, landed @ LandedFile { name, .. }) in files.iter().enumerate() {
                let selection = input.batches[batch].selection(file);
                if selection.is_some_and(RowSet::is_empty) {
                    continue;
                }
                let selection = selection.map(|rows| rows.bits(landed.rows.unwrap_or(0) as usize));
                let has_content = self.split_file(ChunkOrigin { batch, file, removals: None }, selection, send)?;
                // An erasure may have taken all that a file had.
                if !has_content && landed.original.is_none() {
                    empty_files += 1;
                    // An empty file is normal for an incremental stream. If all files of the newest full extract are
                    // empty, the export has failed.
                    if !matches!(&input.node.kind, NodeKind::Stream(stream) if stream.load != Load::Full)
                        && empty_files == files.len()
                        && batch + 1 == input.batches.len()
                    {
                        return Err(InputError::EmptyFile { file: name.clone() }.into());
                    }
                    send(ScanItem::Note(format!("{name}: the file is empty")))?;
                }
            }
            send(ScanItem::EndOfBatch(batch))?;
        }
        removals::for_each_file(input, self.batches.clone(), &|RemovedRows { batch, file, selection, removals }| {
            self.split_file(ChunkOrigin { batch, file, removals: Some(removals) }, Some(selection), send).map(drop)
        })
    }

    /// Returns false for an empty file.
    fn split_file(
        &self,
        origin: ChunkOrigin,
        selection: Option<BooleanBuffer>,
        send: &dyn Fn(ScanItem<Piece>) -> Result<()>,
    ) -> Result<bool> {
        let (input, batch) = (&self.input, &self.input.batches[origin.batch]);
        let landed @ LandedFile { name, size, .. } = &batch.files[origin.file];
        // A file's name may hold a labelled value, so the log has only its index.
        tracing::debug!(
            input = input.node.name,
            batch = batch.number,
            file = origin.file,
            bytes = size,
            "reading a file"
        );
        let content = tokio::runtime::Handle::current().block_on(self.content(batch, landed))?;
        let content = content.watched(Arc::clone(&self.progress.0)).selecting(selection);
        let content = content.loaded_at(batch.number.map(|_| batch.loaded_at));
        let failure = content.failure();
        let explain = |error: ReadError| failure.get().unwrap_or_else(|| self.explain(error, name));
        let Some(opened) = input.format.open(name, content).map_err(explain)? else { return Ok(false) };
        refuse_undeclared(&input.node, &input.dataset, name, &opened.undeclared.unwrap_or_default())?;
        opened.note.map_or(Ok(()), |note| send(ScanItem::Note(format!("{name}: {note}"))))?;
        for piece in opened.pieces {
            send(ScanItem::Piece(origin.clone(), piece.map_err(explain)?))?;
        }
        failure.get().map_or(Ok(true), Err)
    }

    /// Adds the file's name. Also adds advice if a watermark stream's old batches lack a column that was declared
    /// later.
    fn explain(&self, error: ReadError, file: &str) -> Error {
        let node = &self.input.node;
        let has_watermark = matches!(&node.kind, NodeKind::Stream(stream) if matches!(stream.load, Load::Watermark(_)));
        if node.has_current_rows() && !has_watermark && error.is_missing_field() {
            let advice = "If the table has gained or lost the column, declare it `optional`";
            return error.in_file(file).map(|cause| format!("{cause}. {advice}"));
        } else if !has_watermark || !error.is_missing_field() {
            return error.in_file(file);
        }
        error.in_file(file).map(|cause| {
            format!(
                "{cause}. If the source has the field now, `elt reload {}` fetches it for them. If this error stays after that, the source no longer has those rows, so declare the column `optional`",
                node.name
            )
        })
    }

    /// A landed file is checked against its hash before any of it is read.
    async fn content(&self, batch: &InputBatch, landed: &LandedFile) -> Result<Content> {
        let stored = self.input.folder.file(&landed.path)?;
        if let Some(number) = batch.number.filter(|_| !batch.is_just_landed) {
            let checked = landed.verify(&stored).await.advise(LandedFile::remedy(&self.input.node.name, number));
            if let Some(bytes) = checked? {
                return Ok(Content::in_memory(bytes));
            }
        }
        let content = Content::stored(&stored).await?;
        if content.size() != landed.size {
            let (file, expected, found) = (stored.to_string(), landed.size, content.size());
            return Err(InputError::SizeChanged { file, expected, found }.into());
        }
        let Some(layout) = &batch.delta else { return Ok(content) };
        let logged = layout.of_file(&self.input.folder, &landed.path, landed.each.as_deref()).await;
        Ok(content.in_delta_table(logged.map_err(|error| error.map(|cause| format!("{}: {cause}", landed.name)))?))
    }

    /// Converts every declared column, even if the query does not use it, so that all readers reject the same rows.
    fn type_item(&self, item: ScanItem<Piece>, with_lines: bool) -> Result<ScanItem<Chunk>> {
        Ok(match item {
            ScanItem::Piece(origin, piece) => {
                let (name, mut found) = (&self.input.batches[origin.batch].files[origin.file].name, BTreeSet::new());
                let lines = with_lines || origin.removals.is_some();
                let undeclared = (self.input.dataset.extra_columns == ExtraColumns::Fail).then_some(&mut found);
                let piece = piece(PieceOptions { lines, undeclared }).map_err(|error| error.in_file(name))?;
                refuse_undeclared(
                    &self.input.node,
                    &self.input.dataset,
                    &piece.file_name(name),
                    &Vec::from_iter(found),
                )?;
                ScanItem::Piece(origin, piece)
            }
            ScanItem::Note(note) => ScanItem::Note(note),
            ScanItem::EndOfBatch(batch) => ScanItem::EndOfBatch(batch),
        })
    }
}

async fn next_rows(
    items: &mut BoxStream<'static, Result<ScanItem<Chunk>>>,
    mut counter: Option<&mut ScanCounter>,
) -> Result<Option<RecordBatch>> {
    while let Some(item) = items.try_next().await? {
        match (item, counter.as_mut()) {
            (ScanItem::Piece(origin, piece), counter) => {
                match counter {
                    // A removed row that does not fit was a reject when it appeared.
                    Some(counter) if origin.removals.is_some() => counter.count_removed(piece.rows.num_rows()),
                    Some(counter) => counter.count(origin.batch, origin.file, &piece).await?,
                    None => {}
                }
                return Ok(Some(piece.rows));
            }
            (ScanItem::Note(note), Some(counter)) => counter.note(note),
            (ScanItem::EndOfBatch(batch), Some(counter)) => counter.end_batch(batch)?,
            (_, None) => {}
        }
    }
    Ok(None)
}
