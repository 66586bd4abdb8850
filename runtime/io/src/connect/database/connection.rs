//! The interface that every database driver implements.

use arrow::array::{ArrayRef, RecordBatch};

use super::cell::Cell;
use super::dialect::Dialect;
use super::query_column::QueryColumn;
use crate::base::{Error, Result};

/// A session with a database, in the time zone UTC. Dropping it rolls back what is not committed.
///
/// Every method blocks, because the drivers of SQLite and ODBC do. On PostgreSQL, a call outside `begin` and `end` is a
/// transaction of its own. No state may last from one transaction to the next, since a pool such as PgBouncer may run
/// each in another session.
///
/// # Adding a driver
///
/// Implement this trait in a module that has a `connect` function, and name that function in `driver` in
/// `connector.rs`. The database then works as a source and as a sink, and its statements are logged. A driver for a
/// server on a network waits through a `Watch`, which ends the wait on cancellation or when the server goes silent.
///
/// ```ignore
/// pub(super) fn connect(endpoint: &DatabaseEndpoint, _: Purpose) -> Result<Box<dyn Connection>> {
///     let client = endpoint.within_timeout(async { Ok(acme::connect(&endpoint.url).await?) })?;
///     Ok(Box::new(Acme { client, watch: Watch::new(endpoint) }))
/// }
///
/// impl Connection for Acme {
///     fn dialect(&self) -> Dialect {
///         Dialect::Acme
///     }
///
///     fn execute(&mut self, sql: &str) -> Result<()> {
///         self.watch.wait(async { Ok(self.client.execute(sql).await?) })
///     }
///
///     fn read(&mut self, query: &str, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
///         let mut batch = BatchBuilder::new(&self.describe(query)?)?;
///         let mut rows = self.watch.wait(async { Ok(self.client.query(query).await?) })?;
///         while let Some(row) = self.watch.wait(async { Ok(rows.next().await?) })? {
///             row.iter().enumerate().for_each(|(column, value)| batch.push(column, &cell(value)));
///             if batch.is_full() {
///                 take(batch.finish()?)?;
///             }
///         }
///         take(batch.finish()?)
///     }
///
///     // `describe` and `insert` are left out here. `sqlite.rs` is the shortest complete driver.
/// }
///
/// // This decides whether the error is retried, and whether the server's message may be shown.
/// impl From<acme::Error> for Error {
///     fn from(error: acme::Error) -> Error {
///         DriverError::from_state(error.sqlstate(), error.message(), error.is_disconnect()).into()
///     }
/// }
/// ```
pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Runs one or more statements, and ignores their rows.
    fn execute(&mut self, sql: &str) -> Result<()>;

    /// The columns that a query would return.
    fn describe(&mut self, query: &str) -> Result<Vec<QueryColumn>>;

    /// Passes a query's rows to `take`, in at least one batch. A column's type may differ between batches: see
    /// `BatchBuilder`.
    fn read(&mut self, query: &str, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>;

    /// `table` is quoted, and may be followed by a list of columns. `types` are the SQL types of the columns.
    fn insert(&mut self, table: &str, types: &[String], rows: &[Vec<Cell>]) -> Result<()>;

    /// For DuckDB, it takes the place of `insert`, since lists and structs keep their types. The name has no quotes.
    fn append(&mut self, _temporary_table: &str, _rows: RecordBatch) -> Result<()> {
        Err(Error::bug("the driver takes no Arrow batches"))
    }

    /// Whether `copy` takes the place of `insert`. That is so for PostgreSQL, except over ODBC.
    fn has_copy(&self) -> bool {
        false
    }

    /// Sends each batch's columns. A `jsonb` column is an array of large strings, and any other has an elt type.
    fn copy(&mut self, _: &CopyTarget, _batches: &mut dyn Iterator<Item = Result<Vec<ArrayRef>>>) -> Result<()> {
        Err(Error::bug("the driver has no `copy`"))
    }

    fn begin(&mut self) -> Result<()> {
        self.execute(self.dialect().begin())
    }

    /// Commits the transaction, or rolls it back.
    fn end(&mut self, commits: bool) -> Result<()> {
        self.execute(if commits { "commit" } else { "rollback" })
    }
}

/// The table that `Connection::copy` fills.
pub struct CopyTarget<'a> {
    /// Its quoted name.
    pub table: &'a str,
    /// The SQL types of all its columns.
    pub types: &'a [String],
    /// Whether it is a permanent table that this transaction has created.
    pub is_new: bool,
}

impl dyn Connection + '_ {
    /// Returns all rows of a small query, as text.
    pub fn texts(&mut self, query: &str) -> Result<Vec<Vec<Option<String>>>> {
        let mut found = Vec::new();
        self.read(query, &mut |rows| {
            let row = |row| rows.columns().iter().map(|column| Cell::at(column, row).text().map(Into::into)).collect();
            found.extend((0..rows.num_rows()).map(row));
            Ok(())
        })?;
        Ok(found)
    }

    /// The first value of the first row. `None` if there is no row, or the value is null or is not a `T`.
    pub fn value<T: std::str::FromStr>(&mut self, query: &str) -> Result<Option<T>> {
        Ok(self.texts(query)?.into_iter().flatten().next().flatten().and_then(|text| text.parse().ok()))
    }
}

/// How many of the first rows fit into the parameters of one `insert`. It is at least 1.
pub(super) fn rows_per_insert(rows: &[Vec<Cell>], max_parameters: usize) -> usize {
    const MAX_BYTES: usize = 1 << 20;
    let (mut parameters, mut bytes) = (0, 0);
    let fits = |row: &&Vec<Cell>| {
        parameters += row.len();
        bytes += row.iter().map(Cell::size).sum::<usize>();
        parameters <= max_parameters && bytes <= MAX_BYTES
    };
    // SQL Server accepts at most 1,000 rows in a `values` clause.
    rows.iter().take(1_000).take_while(fits).count().max(1)
}
