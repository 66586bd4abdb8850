//! What differs between Singer and Airbyte.

use serde_json::Value;

use super::catalog::CatalogStream;
use super::json::Fields;
use super::state::ConnectorState;

pub(super) trait Protocol: Send + Sync {
    /// The kind of source in a project.
    fn name(&self) -> &'static str;

    /// The arguments that come before `--config FILE`, and those that come after it, to print the catalogue.
    fn discover_arguments(&self) -> [&'static [&'static str]; 2];

    /// The arguments that come before `--config FILE --catalog FILE`, to print the records.
    fn read_arguments(&self) -> &'static [&'static str];

    /// Finds the catalogue in all that discovery has printed.
    fn streams(&self, output: &str) -> Option<Vec<CatalogStream>>;

    /// The catalogue that asks for these streams, out of `all`.
    fn catalog(&self, chosen: &[&ChosenStream], all: &[CatalogStream]) -> Value;

    /// Reads the content of a file for `--state`.
    fn parse_state(&self, text: &str) -> ConnectorState;

    /// `kind` is the message's `type`, in upper case. Returns `None` if the message lacks what its kind must have.
    fn message<'a>(&self, kind: &str, fields: &Fields<'a>) -> Option<Message<'a>>;
}

/// A stream that a process is asked for.
pub(super) struct ChosenStream {
    pub(super) stream: CatalogStream,
    /// Whether it has `load full`.
    pub(super) is_full: bool,
    /// The fields that its columns read.
    pub(super) fields: Vec<String>,
    /// Its part of the state that it resumes from.
    pub(super) state: ConnectorState,
}

pub(super) enum Message<'a> {
    /// `stream` is an id or a name, here and below. `data` is an object.
    Record {
        stream: String,
        data: &'a str,
    },
    /// It covers the earlier records of one stream, and replaces only its state. With no stream it does so for all.
    State {
        stream: Option<String>,
        state: ConnectorState,
    },
    Schema {
        stream: String,
        key: Vec<String>,
        cursor: Vec<String>,
    },
    /// The stream's records are a whole copy of the table.
    WholeTable {
        stream: String,
    },
    /// The stream, or every stream, is incomplete whatever the exit code is.
    Failure {
        stream: Option<String>,
        report: String,
        is_transient: bool,
    },
    /// A line of the connector's log, which may explain a failed exit.
    LoggedError(String),
    ChangedConfig,
    Batch,
    Other,
}
