//! The driver for PostgreSQL. It reads and writes rows with `copy`.

mod binary;
mod encode;
pub(super) mod logical;
mod settings;
mod socket_thread;
mod types;
mod upload;

use std::error::Error as _;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use binary::ColumnDecoder;
use futures::TryStreamExt;
pub(super) use settings::is_transient;
use socket_thread::SocketThread;
use tokio::sync::mpsc;
use tokio_postgres::config::Host;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, CopyOutStream, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::endpoint::{ConnectionMode, DatabaseEndpoint};
use super::error::{DriverError, error_kind, refusal_of};
use super::session::ServerSession;
use super::watch::Watch;
use super::{BatchBuilder, Cell, Connection, CopyTarget, Dialect, QueryColumn};
use crate::base::{Cause, Error, ErrorKind, Result};

#[derive(Debug, thiserror::Error)]
enum PostgresError {
    #[error("the server sent a row that cannot be read")]
    MalformedRow,
    #[error("the connection ended before the rows did")]
    EndedEarly,
}

impl Cause for PostgresError {
    fn kind(&self) -> ErrorKind {
        if matches!(self, PostgresError::EndedEarly) { ErrorKind::Transient } else { ErrorKind::Failure }
    }
}

struct Postgres {
    client: Arc<Client>,
    thread: SocketThread,
    /// It must be aborted to close the socket at once, since it would wait for a running statement to end.
    socket_task: tokio::task::AbortHandle,
    purpose: ConnectionMode,
    watch: Watch,
    /// Whether the server can notice that a client is gone. Versions before 14, and servers on Windows, cannot.
    checks_client: bool,
    is_in_transaction: bool,
    /// Whether the next transaction needs a new connection.
    must_reconnect: bool,
}

/// Without this, a statement would keep running and holding its locks after this process has died.
const CHECK_CLIENT: &str = "select set_config('client_connection_check_interval', '1000', true)";

pub(super) fn connect(endpoint: &DatabaseEndpoint, purpose: ConnectionMode) -> Result<Box<dyn Connection>> {
    Ok(Box::new(open(endpoint, purpose)?))
}

fn open(endpoint: &DatabaseEndpoint, purpose: ConnectionMode) -> Result<Postgres> {
    let (mut config, tls) = settings::configuration(endpoint)?;
    let connector = MakeRustlsConnect::new(tls.client()?);
    // Each of several hosts gets a share of the time, so that a silent one leaves some for the next.
    if let Ok(hosts @ 2..) = u32::try_from(config.get_hosts().len()) {
        config.connect_timeout(endpoint.timeout / hosts);
    }
    let thread = SocketThread::start(config.get_hosts().iter().all(|host| matches!(host, Host::Tcp(_))))?;
    let (client, socket) = endpoint.within_timeout(async {
        let connected = thread.run(async move { config.connect(connector).await }).await;
        Ok(connected.inspect_err(|error| error.as_db_error().iter().for_each(|_| endpoint.note_refusal()))?)
    })?;
    let watch = Watch::new(endpoint);
    let activity = watch.activity.clone();
    let socket_task = thread.spawn(async move { activity.during(socket).await });
    let mut postgres = Postgres {
        client: Arc::new(client),
        thread,
        socket_task,
        purpose,
        watch,
        checks_client: false,
        is_in_transaction: false,
        must_reconnect: false,
    };
    // A probe may have to wait for a full pool, which must not count as a failure to connect.
    if !endpoint.is_probe() {
        (postgres.checks_client, postgres.watch.session) = endpoint.within_timeout(async {
            let checks_client = postgres.client.batch_execute(CHECK_CLIENT).await.is_ok();
            Ok((checks_client, postgres.session_after("").await?))
        })?;
    }
    Ok(postgres)
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.watch.endpoint.cancel.check().is_err() || self.watch.is_lost() {
            self.socket_task.abort();
        }
    }
}

impl Postgres {
    /// The rows of all the statements, as text.
    async fn simple_rows(&self, statements: &str) -> Result<Vec<Vec<Option<String>>>> {
        let texts = |message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|index| row.get(index).map(Into::into)).collect()),
            _ => None,
        };
        Ok(self.client.simple_query(statements).await?.into_iter().filter_map(texts).collect())
    }

    async fn session_after(&self, statements: &str) -> Result<Option<ServerSession>> {
        let mut rows = self.simple_rows(&format!("{statements}; {}", ServerSession::query(Dialect::Postgres))).await?;
        Ok(rows.pop().and_then(|row| ServerSession::new(Dialect::Postgres, row)))
    }

    /// Runs `work` in the open transaction, or in one of its own.
    fn in_transaction<T>(&mut self, work: impl FnOnce(&mut Postgres) -> Result<T>) -> Result<T> {
        if self.is_in_transaction {
            return work(self);
        }
        let outcome = self.begin().and_then(|()| work(self)).and_then(|value| self.end(true).map(|()| value));
        if outcome.is_err() {
            // A rollback would first wait for all the rows that are still to come.
            self.socket_task.abort();
            (self.is_in_transaction, self.must_reconnect) = (false, true);
        }
        outcome
    }

    fn decoders(&mut self, query: &str) -> Result<Vec<(QueryColumn, ColumnDecoder)>> {
        let statement = self.watch.wait(async { Ok(self.client.prepare(query).await?) })?;
        let decoders = statement.columns().iter().map(ColumnDecoder::of).collect();
        let has_custom_type = statement.columns().iter().any(|column| Type::from_oid(column.type_().oid()).is_none());
        drop(statement);
        if has_custom_type {
            self.remove_type_queries()?;
        }
        Ok(decoders)
    }

    /// The driver looks up custom types with prepared statements that it never closes. Behind a pool, they would stay
    /// in the session, and their names would clash with the next client's.
    fn remove_type_queries(&mut self) -> Result<()> {
        let query = "select name from pg_prepared_statements where name ~ '^s[0-9]+$' and prepare_time >= now()";
        for name in self.watch.wait(self.simple_rows(query))?.into_iter().flatten().flatten() {
            self.must_reconnect = true;
            self.watch.wait(self.simple_rows(&format!("deallocate {name}")))?;
        }
        Ok(())
    }

    fn download(&mut self, query: &str, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let (fields, decoders): (Vec<QueryColumn>, Vec<ColumnDecoder>) = self.decoders(query)?.into_iter().unzip();
        let builder = BatchBuilder::new(&fields)?;
        let query = recast(query, &decoders, |name, decoder| format!("{name}{}", decoder.cast()));
        let copy = format!("copy ({query}\n) to stdout (format binary)");
        let messages = self.watch.wait(async { Ok(self.client.copy_out(&copy).await?) })?;
        let (sender, mut batches) = mpsc::channel(1);
        let (decoding, mut bulk_read) = (self.thread.run(decode(messages, decoders, builder, sender)), None);
        while let Some(batch) = self.watch.wait(async { Ok(batches.recv().await) })? {
            // The pauses start with the first full batch, so they do not delay a small query.
            bulk_read.get_or_insert_with(|| self.thread.start_bulk_read());
            take(batch)?;
        }
        take(self.watch.wait(decoding)?)
    }
}

/// Sends each full batch, and returns the last.
async fn decode(
    messages: CopyOutStream,
    decoders: Vec<ColumnDecoder>,
    mut builder: BatchBuilder,
    full_batches: mpsc::Sender<RecordBatch>,
) -> Result<RecordBatch> {
    let (mut messages, mut is_first, mut has_trailer) = (std::pin::pin!(messages), true, false);
    while let Some(message) = messages.try_next().await? {
        let read = binary::read_row(&message, std::mem::take(&mut is_first), &decoders, &mut builder);
        has_trailer = !read.ok_or(PostgresError::MalformedRow)?;
        if builder.is_full() {
            full_batches.send(builder.finish()?).await.map_err(|_| Error::interrupted())?;
        }
    }
    if has_trailer { builder.finish() } else { Err(PostgresError::EndedEarly.into()) }
}

impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.in_transaction(|postgres| postgres.watch.wait(async { Ok(postgres.client.batch_execute(sql).await?) }))
    }

    fn describe(&mut self, query: &str) -> Result<Vec<QueryColumn>> {
        Ok(self.in_transaction(|postgres| postgres.decoders(query))?.into_iter().map(|(field, _)| field).collect())
    }

    fn read(&mut self, query: &str, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        // Preparing the query takes a lock, so its columns cannot change before the rows are copied.
        self.in_transaction(|postgres| postgres.download(query, take))
    }

    fn begin(&mut self) -> Result<()> {
        if self.must_reconnect {
            *self = open(&self.watch.endpoint, self.purpose)?;
        }
        let begin = if self.purpose == ConnectionMode::Reading { "begin read only" } else { Dialect::Postgres.begin() };
        let check_client = if self.checks_client { CHECK_CLIENT } else { "" };
        let statements = format!("{begin}; {}; {check_client}", Dialect::Postgres.settings().join("; "));
        self.watch.leave_session();
        self.watch.session = self.watch.wait(self.session_after(&statements))?;
        self.is_in_transaction = true;
        Ok(())
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        self.is_in_transaction = false;
        self.watch.wait(self.simple_rows(if commits { "commit" } else { "rollback" })).map(drop)
    }

    fn insert(&mut self, _: &str, _: &[String], _: &[Vec<Cell>]) -> Result<()> {
        Err(Error::bug("PostgreSQL takes rows only through `copy`"))
    }

    fn has_copy(&self) -> bool {
        true
    }

    fn copy(&mut self, target: &CopyTarget, batches: &mut dyn Iterator<Item = Result<Vec<ArrayRef>>>) -> Result<()> {
        self.in_transaction(|own| upload::upload(&own.client, &own.thread, &own.watch, target, batches))
    }
}

/// Wraps the query so that `change` is applied to each column. If that changes none, the query is returned as it is.
pub(super) fn recast<T>(query: &str, columns: &[T], change: impl Fn(&str, &T) -> String) -> String {
    let names: Vec<String> = (0..columns.len()).map(|index| format!("c{index}")).collect();
    let items: Vec<String> = names.iter().zip(columns).map(|(name, column)| change(name, column)).collect();
    match items == names {
        true => query.to_owned(),
        false => format!("select {} from ({query}\n) as q ({})", items.join(", "), names.join(", ")),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        let Some(reported) = error.as_db_error() else {
            let message = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
            let is_disconnect =
                error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()).is_some_and(|cause| {
                    // TLS reports a refused certificate as invalid data.
                    cause.kind() != std::io::ErrorKind::InvalidData
                });
            return DriverError::plain(message, error.is_closed() || is_disconnect).into();
        };
        // Its `detail` is left out, since that quotes rows.
        let hint = reported.hint().map(|hint| format!(" ({hint})")).unwrap_or_default();
        let (state, message) = (reported.code().code(), format!("{}{hint}", reported.message()));
        // The message about a violated constraint has names, and no values.
        match state.starts_with("23") && reported.table().is_some() {
            true => DriverError::Plain { message, kind: error_kind(false, refusal_of(state)) }.into(),
            false => DriverError::from_state(state, &message, is_transient(state)).into(),
        }
    }
}
