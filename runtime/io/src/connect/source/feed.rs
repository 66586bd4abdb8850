//! The interface of every source that is queried: a database's table or an API's resource.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use elt_plan::{Column, Dataset, Node};
use futures::stream::BoxStream;

use crate::base::{Cancellation, Cause, Error, Result, Settings, from_thread};
use crate::connect::format::Format;
use crate::connect::records::{Buckets, WatermarkColumn};
use crate::lake::raw::{WatermarkRange, WatermarkValue};
use crate::storage::File;

/// An open connection to the rows of one stream or external.
///
/// A feed only reads. `landing` keeps the watermark, chooses the ranges, and drops the rows that raw already has. So a
/// feed may always return more rows than it was asked for, and the simplest one ignores the range:
///
/// ```ignore
/// /// Reads the rows that a queue server still holds.
/// struct QueueFeed {
///     client: QueueClient,
/// }
///
/// #[async_trait]
/// impl Feed for QueueFeed {
///     fn read(&mut self, _: WatermarkRange) -> BoxStream<'_, Result<Delivery>> {
///         let client = self.client.clone();
///         // The client blocks, so it gets a thread of its own.
///         blocking_rows(move |send| client.batches().try_for_each(|rows| send(rows?)))
///     }
///
///     async fn next_value(&mut self, _: Option<WatermarkValue>) -> Result<NextValue> {
///         Ok(NextValue::Unknown)
///     }
/// }
/// ```
///
/// That is correct under every `load`, but reads everything at each run. To read less, filter on the server by
/// `FeedContext::watermark`. To find late rows cheaply, also implement `count`. `kusto/mod.rs` does both.
///
/// The same module implements `FeedSource`, which opens the feed, and `registry.rs` gets one line for it.
#[async_trait]
pub trait Feed: Send {
    /// Returns at least the rows whose watermark is in the range, from one snapshot if the source has snapshots.
    /// A range with no upper end includes the rows whose watermark is null.
    fn read(&mut self, range: WatermarkRange) -> BoxStream<'_, Result<Delivery>>;

    /// Finds the least watermark value at or after `from`, so that empty windows can be skipped. The answer may be too
    /// low, but never too high.
    async fn next_value(&mut self, from: Option<WatermarkValue>) -> Result<NextValue>;

    /// Counts the rows of the range into `buckets`. Returns false if the source cannot count without sending the rows.
    async fn count(&mut self, _range: WatermarkRange, _buckets: &mut Buckets) -> Result<bool> {
        Ok(false)
    }

    /// Returns just these columns of all rows, in this order. Only a source that allows `deletes = true` needs it.
    fn read_keys(&mut self, _key: &[Column]) -> Result<BoxStream<'_, Result<Delivery>>> {
        Err(Error::bug("this source cannot list its keys"))
    }

    /// The values of `for_each` that `read` asks for.
    fn each_values(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes later reads ask for these values of `for_each`.
    fn select_each(&mut self, _values: Vec<String>) {}

    /// Names the values of `for_each` whose landed rows an empty read would remove. `None` stands for a stream that has
    /// no `for_each`.
    fn expect_rows_for(&mut self, _values: BTreeSet<Option<String>>) {}

    /// Returns the notes for the user that have come up since the last call.
    fn take_notes(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// One kind of source, with its settings from the plan.
pub(super) trait FeedSource {
    fn open(
        &self,
        settings: &Arc<Settings>,
        node: &Node,
        dataset: &Dataset,
        context: FeedContext,
    ) -> Result<Box<dyn Feed>>;

    /// The values of the settings that choose the rows, such as the host and the table. When one changes, a watermark
    /// stream is read again from its start. Their hash is stored, so their order and form must never change.
    ///
    /// Credentials must be left out, so that a new password changes nothing, and no hash of one is stored.
    fn selection(&self, settings: &Settings, node: &Node, dataset: &Dataset) -> Result<Vec<String>>;
}

/// What a feed needs to know about the run that reads it.
pub struct FeedContext<'a> {
    /// `None` unless the feed will be read in ranges.
    pub watermark: Option<WatermarkColumn>,
    /// The values of `for_each`, if the stream has that setting.
    pub each: Option<Vec<String>>,
    /// The run's time, in microseconds.
    pub now: i64,
    pub cancel: &'a Cancellation,
}

pub enum NextValue {
    /// `None` if there are no more rows.
    Known(Option<WatermarkValue>),
    /// It can be found only by reading the rows.
    Unknown,
}

pub enum Delivery {
    /// Rows of a database, which land as Parquet.
    Rows(RecordBatch),
    /// A reply of an API. Its `bytes` land as a file, and its parsed `records` are used to find what is new.
    Reply { bytes: Bytes, extension: String, each: Option<String>, records: Vec<RecordBatch> },
    /// As `Reply`, for one that is too large for memory. `format` parses it, and messages call it `name`.
    File { file: File, name: String, extension: String, each: Option<String>, format: Arc<dyn Format> },
}

/// Only a plan that was edited by hand can have these errors.
#[derive(Debug, thiserror::Error)]
pub(super) enum WrongSourceError {
    #[error("`{node}` does not read files")]
    NotFiles { node: String },
    #[error("`{node}` does not fit its source")]
    Mismatch { node: String },
}

impl Cause for WrongSourceError {}

/// Runs `work` on a thread that may block, and returns the rows that it sends. Sending fails once the stream is
/// dropped.
pub(super) fn blocking_rows(
    work: impl FnOnce(&mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<Delivery>> {
    let span = tracing::Span::current();
    from_thread(2, move |send| span.in_scope(|| work(&mut |rows| send(Delivery::Rows(rows)))))
}

/// Starts an error's message with what was being read. An interruption is left as it is.
pub(super) fn with_prefix(prefix: impl std::fmt::Display, error: Error) -> Error {
    if error.is_interruption() { error } else { error.map(|cause| format!("{prefix}: {cause}")) }
}
