//! The ledger's tables, in an SQLite file or in PostgreSQL.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use elt_io::base::{Cancellation, Cause, Error, Result};
use elt_io::connect::database::{Cell, Connection, ConnectionMode, Connector, Dialect};
use elt_io::lake::branch::ledger_folder;
use elt_io::lake::catalog::Catalog;
use elt_plan::{Database, DatabaseKind, Text, Type, check_ledger, is_postgres_url};

const FORMAT_VERSION: u32 = 1;

const MAX_JOURNAL_WAIT: Duration = Duration::from_secs(60);

pub(super) const TEXT: Type = Type::String(None);

/// The columns of `elt.instances`. A time is stored as microseconds from 1970.
pub(super) const COLUMNS: &[(&str, Type)] = &[
    ("id", Type::Int64),
    ("run_id", TEXT),
    ("node", TEXT),
    ("kind", TEXT),
    ("status", TEXT),
    ("attempt", Type::Int64),
    ("reload", Type::Bool),
    ("batch", Type::Int64),
    ("range_from", TEXT),
    ("range_to", TEXT),
    ("inputs", TEXT),
    ("output", TEXT),
    ("table_version", Type::Int64),
    ("rows_read", Type::Int64),
    ("rows_rejected", Type::Int64),
    ("rows_filtered", Type::Int64),
    ("rows_inserted", Type::Int64),
    ("rows_updated", Type::Int64),
    ("rows_deleted", Type::Int64),
    ("rows_unchanged", Type::Int64),
    ("started_at", Type::Timestamptz),
    ("duration_ms", Type::Int64),
    ("error", TEXT),
    ("user_name", TEXT),
    ("host", TEXT),
    ("git_commit", TEXT),
    ("plan_hash", TEXT),
];

#[derive(Debug, thiserror::Error)]
#[error("{ledger} has format version {version}, and this elt reads up to {FORMAT_VERSION}: upgrade elt")]
struct LedgerTooNew {
    ledger: String,
    version: u32,
}

impl Cause for LedgerTooNew {}

pub(super) struct LedgerStore {
    connector: Connector,
    connection: Box<dyn Connection>,
    /// For messages.
    name: String,
}

impl LedgerStore {
    /// `None` if no run has created the ledger yet.
    pub(super) fn open(catalog: &Catalog) -> Result<Option<LedgerStore>> {
        let file = sqlite_file(catalog)?;
        if file.as_ref().is_some_and(|file| !file.exists()) {
            return Ok(None);
        }
        let mut store = LedgerStore::connect(catalog, file)?;
        Ok((store.version()? > 0).then_some(store))
    }

    pub(super) fn create(catalog: &Catalog) -> Result<LedgerStore> {
        let mut store = LedgerStore::connect(catalog, sqlite_file(catalog)?)?;
        let is_new = store.version()? == 0;
        store.prepare(is_new).map_err(|error| store.cannot_open(error)).map(|()| store)
    }

    fn connect(catalog: &Catalog, sqlite_file: Option<PathBuf>) -> Result<LedgerStore> {
        let (kind, name) = match sqlite_file {
            Some(path) => (DatabaseKind::Sqlite, format!("the ledger {}", path.display())),
            None => (DatabaseKind::Postgres, "the ledger".to_owned()),
        };
        let database = Database::new(kind, address(catalog));
        // The ledger ignores the run's cancellation, since an interrupted attempt must still be recorded.
        let connector =
            Connector::new(&catalog.settings, &name, &database, &Cancellation::default())?.logging_at_trace();
        Ok(LedgerStore { connection: connector.connect(ConnectionMode::Writing)?, connector, name })
    }

    /// The format version, or 0 if the tables do not exist yet.
    fn version(&mut self) -> Result<u32> {
        let connection = &mut self.connection;
        let found = match connection.dialect() {
            Dialect::Sqlite => connection.value("pragma user_version"),
            _ if !connection.has_table(&["elt_ledger".to_owned()])? => Ok(None),
            _ => connection.value("select max(format_version) from elt_ledger"),
        };
        match found.map_err(|error| self.cannot_open(error))?.unwrap_or(0) {
            version @ ..=FORMAT_VERSION => Ok(version),
            version => Err(LedgerTooNew { ledger: self.name.clone(), version }.into()),
        }
    }

    fn prepare(&mut self, is_new: bool) -> Result<()> {
        let (start, end) = match self.connection.dialect() {
            Dialect::Sqlite => {
                // SQLite does not wait for its lock when it changes the journal's mode.
                let since = Instant::now();
                while let Err(error) = self.connection.texts("pragma journal_mode = wal") {
                    if !error.is_transient() || since.elapsed() > MAX_JOURNAL_WAIT {
                        return Err(error);
                    }
                    std::thread::sleep(Duration::from_millis(10));
                }
                self.connection.execute("pragma synchronous = normal")?;
                ("", format!("pragma user_version = {FORMAT_VERSION}"))
            }
            _ => (
                "select pg_advisory_xact_lock(hashtext('elt_ledger'));",
                format!("create table if not exists elt_ledger as select {FORMAT_VERSION} as format_version"),
            ),
        };
        // In SQLite, only a key of the type `integer` is stored as the row id.
        let number = if self.connection.dialect() == Dialect::Sqlite { "integer" } else { "bigint" };
        let columns = COLUMNS
            .iter()
            .map(|(name, data_type)| format!("{name} {}", if *data_type == TEXT { "text" } else { number }));
        let tables = format!(
            "{start}
            create table if not exists {{instances}} ({}, process_id {number}, process_start {number}, primary key (id));
            create index if not exists {{running}} on {{instances}} (host) where status = 'running';
            create table if not exists {{file_hashes}} (stream text, file text, size {number}, version text, hash text, primary key (stream, file));
            {end}",
            columns.collect::<Vec<_>>().join(", ")
        );
        if !is_new {
            return Ok(());
        }
        self.connection.begin()?;
        self.connection.execute(&self.named(&tables))?;
        self.connection.end(true)
    }

    /// Expands the names in braces. In PostgreSQL they get the prefix `elt_`, since the database may be shared.
    fn named(&self, sql: &str) -> String {
        sql.replace('{', if self.connection.dialect() == Dialect::Sqlite { "" } else { "elt_" }).replace('}', "")
    }

    /// Runs a statement and returns its rows. `sql` has the names of tables in braces, and a `?` for each of `values`.
    pub(super) fn run_sql(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Option<String>>>> {
        let (dialect, has_rows) =
            (self.connection.dialect(), sql.starts_with("select") || sql.ends_with("returning id"));
        let literal = |value: &Cell| match value {
            Cell::Text(text) => dialect.text(text),
            other => other.text().map_or("null".to_owned(), Into::into),
        };
        let literals = values.iter().map(literal).chain([String::new()]);
        let sql: String =
            self.named(sql).split('?').zip(literals).map(|(part, literal)| part.to_owned() + &literal).collect();
        let run = |connection: &mut Box<dyn Connection>| match has_rows {
            true => connection.texts(&sql),
            false => connection.execute(&sql).map(|()| Vec::new()),
        };
        let answer = match run(&mut self.connection) {
            // A server may close a connection that was idle while a long rule ran.
            Err(error) if error.is_transient() && dialect != Dialect::Sqlite => {
                tracing::info!("connecting to the ledger again after a transient error");
                self.connection = self.connector.connect(ConnectionMode::Writing)?;
                run(&mut self.connection)
            }
            answer => answer,
        };
        let verb = if sql.starts_with("select") { "read" } else { "write" };
        answer.map_err(|error| error.map(|cause| format!("cannot {verb} {}: {cause}", self.name)))
    }

    fn cannot_open(&self, error: Error) -> Error {
        let is_file = self.connection.dialect() == Dialect::Sqlite;
        let advice = if is_file { " (it is only history, and may be moved away)" } else { "" };
        error.map(|cause| format!("cannot open {}{advice}: {cause}", self.name))
    }
}

/// A branch has a ledger of its own on this machine, so that it needs no right to write production's.
fn address(catalog: &Catalog) -> Text {
    match catalog.branch() {
        Some(name) => Text::Template(format!("{}/ledger.db", ledger_folder(name))),
        None => catalog.pipeline.ledger.clone(),
    }
}

/// The ledger's file, or `None` if the ledger is in PostgreSQL.
fn sqlite_file(catalog: &Catalog) -> Result<Option<PathBuf>> {
    let checked = |text: &str| check_ledger(text).map(|()| text.to_owned());
    let address = catalog.settings.parse("`ledger`", &address(catalog), checked)?;
    Ok((!is_postgres_url(&address)).then(|| catalog.settings.path(&address)))
}

pub(super) fn text<'a>(text: impl Into<Option<&'a String>>) -> Cell<'a> {
    text.into().map_or(Cell::Null, |text| Cell::Text(text.into()))
}

pub(super) fn number(number: Option<impl TryInto<i64>>) -> Cell<'static> {
    number.and_then(|number| number.try_into().ok()).map_or(Cell::Null, Cell::Integer)
}
