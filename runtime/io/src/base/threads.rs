//! The threads on which a command runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use elt_compiler::STACK_SIZE;
use tracing::Instrument;

use super::cancel::Cancellation;
use super::error::{Error, Result};
use super::library_errors::Context;

/// How soon waiting tasks notice that the stop flag has been set.
const FLAG_INTERVAL: Duration = Duration::from_millis(20);

/// Each partition of a sort keeps a thread until its rows have been read, and a merge needs all partitions at once. So
/// a query would wait forever at Tokio's limit of 512. A thread starts only when it is needed.
const MAX_BLOCKING_THREADS: usize = 1 << 16;

/// A runtime whose threads have enough stack for deep plans.
pub fn threads() -> Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.max_blocking_threads(MAX_BLOCKING_THREADS);
    builder.enable_all().thread_stack_size(STACK_SIZE / 4).build().context("cannot start threads")
}

/// Runs `work` to its end on a runtime of its own.
pub fn block_on<T: Send>(cancel: &Cancellation, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let (running, ended) = mpsc::channel::<()>();
    let work = work.in_current_span();
    // The caller may be async code, on whose thread no runtime may be entered or shut down.
    let run = move || {
        let _closed_at_the_end = running;
        let runtime = threads()?;
        let result = runtime.block_on(work);
        // Waiting lets cancelled writers remove their unfinished files.
        runtime.shutdown_timeout(Duration::from_secs(5));
        result
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, run);
        let thread = thread.context("cannot start a thread")?;
        while ended.recv_timeout(FLAG_INTERVAL) == Err(RecvTimeoutError::Timeout) && cancel.check().is_ok() {}
        thread.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
    })
}
