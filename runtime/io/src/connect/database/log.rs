//! Logs each call of a `Connection`, whichever driver is behind it.
//!
//! Statements are logged without their literals, and bound values are never logged. Of an error only the kind is
//! logged, because a server's message may quote the statement.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch};
use elt_plan::DatabaseKind;

use super::cell::Cell;
use super::connection::{Connection, CopyTarget};
use super::dialect::Dialect;
use super::masking::{QueryLanguage, masked_sql};
use super::query_column::QueryColumn;
use crate::base::{Result, Settings, elapsed_ms};

/// `tracing` needs a constant level. It evaluates the fields only if that level is on.
macro_rules! event {
    ($log:expr, $($fields:tt)+) => {
        if $log.is_trace { tracing::trace!($($fields)+) } else { tracing::debug!($($fields)+) }
    };
}

#[derive(Clone)]
pub(super) struct DatabaseLog {
    pub(super) settings: Arc<Settings>,
    pub(super) kind: DatabaseKind,
    /// Whether the level is trace instead of debug.
    pub(super) is_trace: bool,
    /// Whether statements are logged as `***`.
    pub(super) hides_sql: bool,
}

impl DatabaseLog {
    /// Calls `connect`, and returns a connection that logs its statements.
    pub(super) fn connect(&self, connect: impl FnOnce() -> Result<Box<dyn Connection>>) -> Result<Box<dyn Connection>> {
        event!(self, driver = self.kind.name(), "connecting to a database");
        let start = Instant::now();
        let inner = connect().inspect_err(|error| {
            event!(self, kind = ?error.kind(), elapsed_ms = elapsed_ms(start), "connecting failed");
        })?;
        event!(self, dialect = ?inner.dialect(), elapsed_ms = elapsed_ms(start), "connected");
        Ok(Box::new(LoggedConnection { inner, log: self.clone(), inserts: None }))
    }

    fn safe_to_show(&self, sql: &str, dialect: Dialect) -> String {
        if self.hides_sql {
            "***".to_owned()
        } else {
            masked_sql(&self.settings.scrub(sql), QueryLanguage::Sql(dialect))
        }
    }

    fn statement_ended<T>(&self, result: &Result<T>, rows: Option<usize>, start: Instant) {
        match result {
            Ok(_) => event!(self, rows, elapsed_ms = elapsed_ms(start), "statement ended"),
            Err(error) => event!(self, kind = ?error.kind(), rows, elapsed_ms = elapsed_ms(start), "statement failed"),
        }
    }
}

struct LoggedConnection {
    inner: Box<dyn Connection>,
    log: DatabaseLog,
    inserts: Option<InsertSeries>,
}

/// Consecutive calls of `insert` for one table. They are logged as one statement.
struct InsertSeries {
    table: String,
    rows: usize,
    start: Instant,
}

impl LoggedConnection {
    fn start_statement(&mut self, sql: &str, message: &str) -> Instant {
        self.end_inserts(&Ok(()));
        event!(self.log, sql = self.log.safe_to_show(sql, self.inner.dialect()), "{message}");
        Instant::now()
    }

    fn end_inserts(&mut self, result: &Result<()>) {
        if let Some(InsertSeries { rows, start, .. }) = self.inserts.take() {
            self.log.statement_ended(result, Some(rows), start);
        }
    }

    fn logged_insert(
        &mut self,
        table: &str,
        rows: usize,
        call: impl FnOnce(&mut dyn Connection) -> Result<()>,
    ) -> Result<()> {
        if self.inserts.as_ref().is_none_or(|series| series.table != table) {
            let start = self.start_statement(&format!("insert into {table}"), "sending rows");
            self.inserts = Some(InsertSeries { table: table.to_owned(), rows: 0, start });
        }
        let result = call(&mut *self.inner);
        match (&result, &mut self.inserts) {
            (Ok(()), Some(series)) => series.rows += rows,
            _ => self.end_inserts(&result),
        }
        result
    }

    fn logged<T>(
        &mut self,
        sql: &str,
        message: &str,
        call: impl FnOnce(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        let start = self.start_statement(sql, message);
        let result = call(&mut *self.inner);
        self.log.statement_ended(&result, None, start);
        result
    }
}

impl Connection for LoggedConnection {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.logged(sql, "sending a statement", |inner| inner.execute(sql))
    }

    fn describe(&mut self, query: &str) -> Result<Vec<QueryColumn>> {
        self.logged(query, "describing a query", |inner| inner.describe(query))
    }

    fn read(&mut self, query: &str, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let (start, mut rows) = (self.start_statement(query, "sending a query"), 0);
        let result = self.inner.read(query, &mut |batch| {
            rows += batch.num_rows();
            take(batch)
        });
        self.log.statement_ended(&result, Some(rows), start);
        result
    }

    fn insert(&mut self, table: &str, types: &[String], rows: &[Vec<Cell>]) -> Result<()> {
        self.logged_insert(table, rows.len(), |inner| inner.insert(table, types, rows))
    }

    fn append(&mut self, temporary_table: &str, rows: RecordBatch) -> Result<()> {
        self.logged_insert(temporary_table, rows.num_rows(), |inner| inner.append(temporary_table, rows))
    }

    fn has_copy(&self) -> bool {
        self.inner.has_copy()
    }

    fn copy(&mut self, target: &CopyTarget, batches: &mut dyn Iterator<Item = Result<Vec<ArrayRef>>>) -> Result<()> {
        let (start, mut rows) = (self.start_statement(&format!("insert into {}", target.table), "sending rows"), 0);
        let count = |columns: &Result<Vec<ArrayRef>>| {
            rows += columns.iter().flatten().next().map_or(0, |column| column.len());
        };
        let result = self.inner.copy(target, &mut batches.inspect(count));
        self.log.statement_ended(&result, Some(rows), start);
        result
    }

    fn begin(&mut self) -> Result<()> {
        self.logged("begin", "sending a statement", |inner| inner.begin())
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        self.logged(if commits { "commit" } else { "rollback" }, "sending a statement", |inner| inner.end(commits))
    }
}
