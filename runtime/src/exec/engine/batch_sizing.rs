//! Finds how many rows a record batch may have, so that it stays within a number of bytes.
//!
//! DataFusion's operators fill each batch with a number of rows that is fixed when the query starts. The rows' sizes
//! are not known by then: a file may have its long values at the end, and a query may compute them. So a query starts
//! with the usual number, and stops before it would gather too many long rows. Its caller then runs it again with
//! fewer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::error::DataFusionError;
use elt_io::base::Result;

tokio::task_local! {
    static CURRENT: BatchSizing;
}

/// Shared by the tries of one piece of work, which must be safe to repeat.
#[derive(Clone, Default)]
pub(crate) struct BatchSizing(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// `None` until the usual number has turned out to be too large.
    rows: Option<usize>,
    has_stopped_query: bool,
    is_final: bool,
}

impl BatchSizing {
    /// Runs `work` until its batches are small enough. Work that borrows something mutably needs a loop of its own.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
        let sizing = BatchSizing::default();
        loop {
            let result = sizing.scope(work()).await;
            if !sizing.wants_retry(&result) {
                return result;
            }
        }
    }

    /// The queries that `work` plans get this sizing. Outside any scope, queries have the usual batches and never stop.
    pub(crate) fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    /// Keeps the current scope for work that goes on in another thread.
    pub(crate) fn carry<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let current = BatchSizing::current();
        move || match current {
            Some(sizing) => CURRENT.sync_scope(sizing, work),
            None => work(),
        }
    }

    pub(crate) fn current() -> Option<BatchSizing> {
        CURRENT.try_with(BatchSizing::clone).ok()
    }

    /// Whether the work has failed only because it needs smaller batches.
    pub(crate) fn wants_retry<T>(&self, result: &Result<T>) -> bool {
        std::mem::take(&mut self.state().has_stopped_query) && result.is_err()
    }

    /// Call this before the work does what it cannot repeat. Unless it fails, no query is stopped any more.
    pub(crate) fn make_final(&self) -> Result<()> {
        let mut state = self.state();
        state.is_final = !state.has_stopped_query;
        if state.is_final { Ok(()) } else { Err(stopped()) }
    }

    pub(super) fn rows(&self) -> Option<usize> {
        self.state().rows
    }

    /// Returns the error that stops the query.
    pub(super) fn shrink_to(&self, rows: usize) -> Result<()> {
        let mut state = self.state();
        if state.is_final {
            return Ok(());
        }
        (state.rows, state.has_stopped_query) = (Some(state.rows.map_or(rows, |known| known.min(rows))), true);
        tracing::debug!(rows, "the rows are long, so the query starts again with smaller batches");
        Err(stopped())
    }

    /// Returns an error that asks for a run with low memory, and not for smaller batches.
    pub(super) fn run_out_of_memory(&self) -> Result<()> {
        if self.state().is_final { Ok(()) } else { Err(stopped()) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn stopped() -> elt_io::base::Error {
    DataFusionError::ResourcesExhausted("a record batch would be too large".to_owned()).into()
}
