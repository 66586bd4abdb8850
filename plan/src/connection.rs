//! What a pipeline connects to (stores, databases and APIs), and what it reads from them or publishes to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::template::Text;
use crate::types::Type;

/// A folder, on this machine or in a cloud.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StorageLocation {
    pub location: Text,
    /// Options under the names that `object_store` uses. A local folder ignores them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, Text>,
    /// Whether the machine's own identity may be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambient: bool,
}

impl StorageLocation {
    pub fn local(folder: &str) -> StorageLocation {
        StorageLocation { location: Text::Template(folder.to_owned()), options: BTreeMap::new(), ambient: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub kind: DatabaseKind,
    /// For ADBC, this is the driver's name or path.
    pub url: Text,
    /// The options of an ADBC driver.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, Text>,
    /// How to get an Entra ID token for SQL Server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// The folder from which Synapse or Fabric loads the rows of a publish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<StorageLocation>,
}

impl Database {
    pub fn new(kind: DatabaseKind, url: Text) -> Database {
        Database { kind, url, options: BTreeMap::new(), auth: None, staging: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DatabaseKind {
    Postgres,
    Mysql,
    Sqlite,
    Odbc,
    Sqlserver,
    Adbc,
}

impl DatabaseKind {
    pub const ALL: [DatabaseKind; 6] =
        [Self::Postgres, Self::Mysql, Self::Sqlite, Self::Odbc, Self::Sqlserver, Self::Adbc];

    pub fn name(self) -> &'static str {
        match self {
            DatabaseKind::Postgres => "postgres",
            DatabaseKind::Mysql => "mysql",
            DatabaseKind::Sqlite => "sqlite",
            DatabaseKind::Odbc => "odbc",
            DatabaseKind::Sqlserver => "sqlserver",
            DatabaseKind::Adbc => "adbc",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Api {
    pub url: Text,
    pub headers: BTreeMap<String, Text>,
    pub auth: Option<Auth>,
    /// How long the server may be silent.
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Auth {
    Bearer { token: Text },
    Basic { user: Text, password: Text },
    Oauth2 { token_url: Text, client_id: Text, client_secret: Text, scope: Option<Text> },
}

/// The program of a `command`, `singer` or `airbyte` source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executable {
    /// The program and its first arguments. None of them is a secret.
    pub run: Vec<Text>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, Text>,
    /// A connector's settings, which it gets as a file of JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Payload>,
    /// How long it may run, unless a stream says otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

static NO_TEXT: Text = Text::Template(String::new());

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    #[serde(flatten)]
    pub kind: SourceKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SourceKind {
    Files(StorageLocation),
    Rest(Api),
    Kusto {
        #[serde(flatten)]
        api: Api,
        database: Text,
    },
    Command(Executable),
    Singer(Executable),
    Airbyte(Executable),
    #[serde(untagged)]
    Database(Database),
}

impl SourceKind {
    pub fn name(&self) -> &'static str {
        match self {
            SourceKind::Files(_) => "files",
            SourceKind::Rest(_) => "rest",
            SourceKind::Kusto { .. } => "kusto",
            SourceKind::Command(_) => "command",
            SourceKind::Singer(_) => "singer",
            SourceKind::Airbyte(_) => "airbyte",
            SourceKind::Database(database) => database.kind.name(),
        }
    }

    pub fn executable(&self) -> Option<&Executable> {
        match self {
            SourceKind::Command(own) | SourceKind::Singer(own) | SourceKind::Airbyte(own) => Some(own),
            SourceKind::Files(_) | SourceKind::Rest(_) | SourceKind::Kusto { .. } | SourceKind::Database(_) => None,
        }
    }

    /// Its `location` or `url`. A program has none, so that is empty.
    pub fn address(&self) -> &Text {
        match self {
            SourceKind::Files(place) => &place.location,
            SourceKind::Rest(api) | SourceKind::Kusto { api, .. } => &api.url,
            SourceKind::Command(_) | SourceKind::Singer(_) | SourceKind::Airbyte(_) => &NO_TEXT,
            SourceKind::Database(database) => &database.url,
        }
    }
}

/// What a stream or an external takes from its source.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Selection {
    Files {
        path: Text,
    },
    Table {
        table: Text,
    },
    Query {
        query: Text,
    },
    Request {
        request: Box<Request>,
    },
    /// The arguments after those of `run`. In addition to params, they may contain `${from}` and `${to}`.
    Command {
        args: Vec<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout_ms: Option<u64>,
    },
    /// A stream of a Singer or an Airbyte connector, and the field by which it should resume.
    Connector {
        stream: Text,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cursor: Option<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout_ms: Option<u64>,
    },
}

impl Selection {
    /// The main setting, and its value.
    pub fn setting(&self) -> (&'static str, &Text) {
        match self {
            Selection::Files { path } => ("path", path),
            Selection::Table { table } => ("table", table),
            Selection::Query { query } => ("query", query),
            Selection::Request { request } => ("path", &request.path),
            Selection::Command { .. } => ("args", &NO_TEXT),
            Selection::Connector { stream, .. } => ("table", stream),
        }
    }

    /// Whether reading it starts a user's program.
    pub fn runs_program(&self) -> bool {
        matches!(self, Selection::Command { .. } | Selection::Connector { .. })
    }
}

/// An HTTP request. In addition to params, its texts may contain `${from}`, `${to}` and `${each}`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub path: Text,
    /// A name may appear several times.
    pub params: Vec<(String, Text)>,
    pub body: Option<Payload>,
    pub paging: Option<Paging>,
    /// The HTTP status by which the server says that a page is past the last one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_status: Option<u16>,
    /// Whether a reply with a success status counts as a success, even if its body looks like an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trusts_replies: bool,
}

impl Request {
    /// Whether it has `${name}` anywhere.
    pub fn mentions(&self, name: &str) -> bool {
        self.path.mentions(name)
            || self.params.iter().any(|(_, value)| value.mentions(name))
            || self.body.as_ref().is_some_and(|body| body.mentions(name))
    }
}

impl Payload {
    fn mentions(&self, name: &str) -> bool {
        match self {
            Payload::Text(text) => text.mentions(name),
            Payload::Literal(_) => false,
            Payload::List(items) => items.iter().any(|item| item.mentions(name)),
            Payload::Map(entries) => entries.iter().any(|(_, value)| value.mentions(name)),
        }
    }
}

/// A request's body. A single text is sent as it is, and anything else as JSON or as a form.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Text(Text),
    /// A number, `true`, `false` or `null`.
    Literal(String),
    List(Vec<Payload>),
    Map(Vec<(String, Payload)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Paging {
    NextLink,
    NextUrl { path: Text },
    Cursor { path: Text, param: Text },
    Offset { param: Text, size_param: Option<Text>, size: Option<u64> },
    Page { param: Text, start: Option<u64> },
    Fetchxml,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForEach {
    pub node: String,
    pub column: String,
    /// The type and the labels of the column `_each`.
    #[serde(rename = "type")]
    pub data_type: Type,
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sink {
    #[serde(flatten)]
    pub kind: SinkKind,
    /// Labels, sorted.
    pub deny: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SinkKind {
    Files(StorageLocation),
    Kusto {
        #[serde(flatten)]
        api: Api,
        database: Text,
        /// The cluster's ingestion endpoint, if it is not `url` with `ingest-` in front of the host.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ingest_url: Option<Text>,
    },
    #[serde(untagged)]
    Database(Database),
}

impl SinkKind {
    pub fn name(&self) -> &'static str {
        match self {
            SinkKind::Files(_) => "files",
            SinkKind::Kusto { .. } => "kusto",
            SinkKind::Database(database) => database.kind.name(),
        }
    }

    /// Its `location` or `url`.
    pub fn address(&self) -> &Text {
        match self {
            SinkKind::Files(place) => &place.location,
            SinkKind::Kusto { api, .. } => &api.url,
            SinkKind::Database(database) => &database.url,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub rule: String,
    pub sink: String,
    /// A table's name, or a file's path.
    pub target: Text,
    pub after: Option<Text>,
    /// In CSV, whether text that a spreadsheet would run gets a quote in front.
    pub escape_formulas: bool,
    /// For Data Explorer, the column that tells the age of a row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creation_time: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
}

/// How a Synapse dedicated pool spreads a table's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    /// By the hash of this column.
    Hash(String),
    RoundRobin,
    Replicate,
}

impl std::fmt::Display for Distribution {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Distribution::Hash(column) => write!(formatter, "hash({column})"),
            Distribution::RoundRobin => formatter.write_str("round_robin"),
            Distribution::Replicate => formatter.write_str("replicate"),
        }
    }
}
