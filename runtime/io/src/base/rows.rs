//! A stream of record batches, the form in which rows pass between all layers.

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;

use super::error::{Cause, Error, Result};

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, thiserror::Error)]
#[error("the rows are no longer being read")]
struct StreamDropped;

impl Cause for StreamDropped {}

/// The memory that these rows use. If they are a slice of larger buffers, only the slice counts.
pub fn own_bytes(rows: &RecordBatch) -> Result<usize> {
    Ok(rows.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?)
}

/// Runs `work` on a blocking thread, and returns the items that it sends as a stream. At most `ahead` items wait in the
/// stream. Sending fails after the stream has been dropped.
pub fn from_thread<T: Send + 'static>(
    ahead: usize,
    work: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(ahead);
    let span = tracing::Span::current();
    let thread = tokio::task::spawn_blocking(move || {
        span.in_scope(|| work(&|item| sender.blocking_send(item).map_err(|_| StreamDropped.into())))
    });
    // Wait for the thread's result too. Otherwise an error or a panic would look like the end of the data.
    let ending = stream::once(thread).filter_map(|ended| async { ended.map_err(Error::from).flatten().err().map(Err) });
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(ending).boxed()
}
