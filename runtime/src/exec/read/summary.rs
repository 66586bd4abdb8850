//! Counts the rows and rejects of each batch in a scan, stores the rejects, and checks their limit.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use elt_io::base::{Cause, Error, Result, SerializedError, counted};
use elt_io::connect::format::{Chunk, Reject};
use elt_io::lake::rejects::{RejectStore, RejectWriter, StoredReject, WITHHELD_REASON};
use elt_plan::Rejects;
use serde::{Deserialize, Serialize};

use super::discard::offer_discard;
use super::file_input::FileInput;

/// Reading goes on for this many rejects beyond a batch's limit, so that one run can show them all.
const MAX_REJECTS_PAST_LIMIT: u64 = 10_000;
const MAX_EXAMPLES: usize = 5;

/// What one scan has read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScanSummary {
    /// Includes the rejected rows.
    pub(crate) rows: u64,
    pub(crate) rejected: u64,
    /// `rows` and `rejected` for each batch, by its index.
    pub(crate) batches: BTreeMap<usize, (u64, u64)>,
    pub(crate) notes: Vec<String>,
    pub(crate) failure: Option<SerializedError>,
}

pub(super) struct ScanCounter {
    input: Arc<FileInput>,
    writer: Option<RejectWriter>,
    /// Whether any column is withheld. Then no record is stored, since in a malformed line any value may be in any
    /// field.
    withholds: bool,
    summary: ScanSummary,
    published: Arc<OnceLock<ScanSummary>>,
    /// The index of the batch that is being read, and its counts.
    current: usize,
    batch: CurrentBatch,
    /// False for a test or a replay, whose batches cannot be discarded and whose rejects are not in `elt.rejects`.
    is_in_lake: bool,
    empty_rows: u64,
}

#[derive(Default)]
struct CurrentBatch {
    rows: u64,
    rejected: u64,
    /// The first rejects, each described without and with its value.
    examples: Vec<(String, String)>,
}

impl ScanCounter {
    pub(super) fn new(
        input: Arc<FileInput>,
        first_batch: usize,
        store: Option<RejectStore>,
        published: Arc<OnceLock<ScanSummary>>,
    ) -> ScanCounter {
        ScanCounter {
            withholds: store
                .as_ref()
                .is_some_and(|store| input.node.columns.iter().any(|column| store.withholds(&column.name))),
            is_in_lake: store.as_ref().is_some_and(RejectStore::is_in_lake),
            current: first_batch,
            input,
            writer: store.map(RejectWriter::new),
            summary: ScanSummary::default(),
            published,
            batch: CurrentBatch::default(),
            empty_rows: 0,
        }
    }

    pub(super) fn note(&mut self, note: String) {
        self.summary.notes.push(note);
    }

    pub(super) async fn count(&mut self, batch: usize, file: usize, chunk: &Chunk) -> Result<()> {
        let name = chunk.file_name(&self.input.batches[batch].files[file].name).into_owned();
        self.summary.notes.extend(chunk.note.iter().map(|note| format!("{name}: {note}")));
        let stored = |reject: &Reject| {
            let reason = match self.withholds {
                true => reject.reason_without_values().unwrap_or_else(|| WITHHELD_REASON.to_owned()),
                false => reject.reason(),
            };
            StoredReject {
                file: Some(name.clone()),
                line: Some(reject.line.cast_signed()),
                column: reject.column().map(str::to_owned),
                reason,
                record: (!self.withholds).then(|| reject.record.clone()),
            }
        };
        let rejects: Vec<StoredReject> = chunk.rejects.iter().map(stored).collect();
        if let Some(writer) = &mut self.writer {
            writer.write(&self.input.node.name, &rejects).await?;
        }
        for (reject, stored) in chunk.rejects.iter().zip(rejects).take(MAX_EXAMPLES - self.batch.examples.len()) {
            let reason = reject.reason_without_values().unwrap_or_else(|| {
                match reject.column().and_then(|name| self.input.node.column(name)) {
                    Some(column) => format!("the value does not fit {}", column.data_type),
                    None => "the value does not fit its type".to_owned(),
                }
            });
            let with_value = stored.describe();
            self.batch.examples.push((StoredReject { reason, ..stored }.describe(), with_value));
        }
        self.empty_rows += chunk.empty_rows;
        let (rows_before, rejected_before) = (self.batch.rows, self.batch.rejected);
        let (rejected, rows) = (chunk.rejects.len() as u64, (chunk.rows.num_rows() + chunk.rejects.len()) as u64);
        self.batch.rows += rows;
        self.batch.rejected += rejected;
        self.summary.rows += rows;
        self.summary.rejected += rejected;
        match self.input.dataset.rejects {
            Rejects::Count { limit } if self.batch.rejected > limit.saturating_add(MAX_REJECTS_PAST_LIMIT) => {
                Err(self.over_limit(batch, self.batch.rejected, self.batch.rows, true))
            }
            // The first rows of a batch are no sample of it once some have been removed.
            Rejects::Share { sample: Some(sample @ 1..), .. } if self.input.batches[batch].selections.is_none() => {
                let mut sample_ends = (rows_before / sample + 1..=self.batch.rows / sample).map(|count| count * sample);
                sample_ends.try_for_each(|end| {
                    let so_far = rejected_before
                        + chunk.rejects.partition_point(|reject| rows_before + (reject.position as u64) < end) as u64;
                    if self.input.dataset.rejects.is_exceeded(so_far, end) {
                        Err(self.over_limit(batch, so_far, end, true))
                    } else {
                        Ok(())
                    }
                })
            }
            _ => Ok(()),
        }
    }

    /// Counts rows that are read again because they have been removed.
    pub(super) fn count_removed(&mut self, rows: usize) {
        self.summary.rows += rows as u64;
    }

    pub(super) fn end_batch(&mut self, batch: usize) -> Result<()> {
        // Removed rows count too, so that a batch which has once kept to its limit always does.
        let own = &self.input.batches[batch];
        let landed = own.files.iter().filter_map(|file| file.rows).sum();
        let rows = if own.selections.is_some() { landed } else { self.batch.rows };
        if self.input.dataset.rejects.is_exceeded(self.batch.rejected, rows) {
            return Err(self.over_limit(batch, self.batch.rejected, rows, false));
        }
        self.summary.batches.insert(batch, (self.batch.rows, self.batch.rejected));
        (self.current, self.batch) = (batch + 1, CurrentBatch::default());
        Ok(())
    }

    /// Adds how to discard the current batch, if its data may have caused the error.
    pub(super) fn with_discard_advice(&self, error: Error) -> Error {
        match self.input.batches.get(self.current).filter(|_| self.is_in_lake && error.is_plain_failure()) {
            Some(batch) => offer_discard(error, &[(self.input.node.name.clone(), batch.clone())]),
            None => error,
        }
    }

    /// Stores the rejects and publishes the summary, unless another read has done so.
    pub(super) async fn close(&mut self, failure: Option<&Error>) -> Result<()> {
        if self.published.get().is_some() {
            return Ok(());
        }
        if let Some(writer) = &mut self.writer {
            writer.close().await?;
        }
        if self.empty_rows > 0 {
            self.note(format!(
                "skipped {} of bare delimiters in `{}`",
                counted(self.empty_rows, "row"),
                self.input.node.name
            ));
        }
        let failure = failure.cloned().map(Error::serialized);
        self.published.get_or_init(|| ScanSummary { failure, ..std::mem::take(&mut self.summary) });
        Ok(())
    }

    fn over_limit(&self, batch: usize, rejected: u64, rows: u64, is_sample: bool) -> Error {
        let input = self.input.node.name.clone();
        let (examples, examples_with_values) = self.batch.examples.iter().cloned().unzip();
        Error::from(InputOverLimit {
            batch: self.input.batches[batch].describe(&input),
            input,
            rejected,
            rows,
            is_sample,
            limit: self.input.dataset.rejects,
            are_rejects_in_lake: self.is_in_lake,
            examples,
            examples_with_values,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message(examples))]
struct InputOverLimit {
    input: String,
    batch: String,
    rejected: u64,
    rows: u64,
    /// Whether `rows` counts only the first rows of the batch.
    is_sample: bool,
    limit: Rejects,
    are_rejects_in_lake: bool,
    examples: Vec<String>,
    examples_with_values: Vec<String>,
}

impl InputOverLimit {
    fn heading(&self) -> String {
        let (rejects, rows) = (counted(self.rejected, "reject"), counted(self.rows, "row"));
        let first = if self.is_sample { "the first " } else { "" };
        format!("{} has {rejects} in {first}{rows}, and its limit is {}", self.batch, self.limit)
    }

    fn message(&self, examples: &[String]) -> String {
        format!(
            "{}{}:\n  {}\nfix the file or the declaration, or allow more with `rejects {{ limit = … }}` in `{}`",
            self.heading(),
            if self.are_rejects_in_lake { " (see `elt.rejects`)" } else { "" },
            examples.join("\n  "),
            self.input
        )
    }
}

impl Cause for InputOverLimit {
    fn with_values(&self) -> Option<String> {
        Some(self.message(&self.examples_with_values))
    }

    fn summary(&self) -> Option<String> {
        Some(self.heading())
    }
}
