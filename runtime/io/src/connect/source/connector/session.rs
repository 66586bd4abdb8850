//! Starts a connector: once for its catalogue, and once for each set of streams that can share a state.

use std::io::Read;

use elt_plan::SourceKind;

use super::airbyte::Airbyte;
use super::catalog::{CatalogStream, find};
use super::error::{ConnectorError, MAX_CATALOG_BYTES};
use super::protocol::{ChosenStream, Protocol};
use super::receiver::{Receiver, StreamOutput};
use super::singer::Singer;
use super::state::ConnectorState;
use crate::base::{Cancellation, Context, Program, Result};
use crate::connect::source::program::Launcher;
use crate::lake::catalog::Catalog;

/// What one of a project's streams asks of its connector.
pub(crate) struct StreamRequest {
    /// The id or the name of the connector's stream.
    pub(crate) stream: String,
    pub(crate) cursor: Option<String>,
    pub(crate) is_full: bool,
    /// The fields that its columns read.
    pub(crate) fields: Vec<String>,
    /// The state to resume from, and when it was stored.
    pub(crate) state: Option<(String, i64)>,
    pub(crate) timeout_ms: Option<u64>,
}

/// A `singer` or an `airbyte` source. Its methods block.
pub struct Connector {
    protocol: &'static dyn Protocol,
    launcher: Launcher,
}

impl Connector {
    pub fn new(catalog: &Catalog, source: &str, cancel: &Cancellation) -> Result<Connector> {
        let is_airbyte = matches!(catalog.source(source)?, SourceKind::Airbyte(_));
        let protocol: &'static dyn Protocol = if is_airbyte { &Airbyte } else { &Singer };
        Ok(Connector { protocol, launcher: Launcher::new(catalog, source, cancel)? })
    }

    pub fn discover(&self) -> Result<Vec<CatalogStream>> {
        self.discover_within(self.launcher.executable.timeout_ms)
    }

    fn discover_within(&self, timeout_ms: Option<u64>) -> Result<Vec<CatalogStream>> {
        let ([before, after], name) = (self.protocol.discover_arguments(), self.launcher.name.clone());
        let mut process = self.program(before, timeout_ms)?.arguments(after).start(&self.launcher.cancel)?;
        let mut output = Vec::new();
        (&mut process).take(MAX_CATALOG_BYTES + 1).read_to_end(&mut output).context("cannot read the connector")?;
        if output.len() as u64 > MAX_CATALOG_BYTES {
            return Err(ConnectorError::CatalogTooLarge { name }.into());
        }
        let (ended, output) = (process.finish(), String::from_utf8_lossy(&output));
        if let (Ok(()), Some(streams)) = (&ended, self.protocol.streams(output.trim_start_matches('\u{feff}'))) {
            tracing::info!(streams = streams.len(), "discovered the connector's streams");
            return Ok(streams);
        }
        Receiver::new((self.protocol, &self.launcher), &[], &[], ConnectorState::default())?
            .explain_discovery(&output, ended)?;
        Err(ConnectorError::NoCatalog { name, kind: self.protocol.name() }.into())
    }

    /// Returns a result for each request, in order.
    pub(crate) fn read(&self, requests: &[&StreamRequest]) -> Result<Vec<Result<StreamOutput>>> {
        let all = self.discover_within(longest_timeout(requests.iter().copied()))?;
        let chosen = Vec::from_iter(requests.iter().map(|request| self.choose(request, &all)));
        let mut results = Vec::from_iter(
            chosen.iter().map(|own| own.as_ref().map(|_| StreamOutput::default()).map_err(Clone::clone)),
        );
        let mut waiting =
            Vec::from_iter((0..).zip(&chosen).filter_map(|(index, own)| Some((index, own.as_ref().ok()?))));
        // A connector that reads a database's log lets the server drop what is before the state that it is given. So
        // the oldest state goes first, and streams with none go last.
        waiting
            .sort_by_key(|&(index, _): &(usize, _)| requests[index].state.as_ref().map_or(i64::MAX, |(_, time)| *time));
        while !waiting.is_empty() {
            let (mut indices, mut group) = (Vec::new(), Vec::<&ChosenStream>::new());
            waiting.retain(|&(index, own)| {
                let joins = group.iter().all(|other| can_share(own, other, &all));
                if joins {
                    indices.push(index);
                    group.push(own);
                }
                !joins
            });
            match self.read_together(&group, &all, longest_timeout(indices.iter().map(|&index| requests[index]))) {
                Ok(outputs) => indices.iter().zip(outputs).for_each(|(&index, output)| results[index] = Ok(output)),
                Err(error) => indices.iter().for_each(|&index| results[index] = Err(error.clone())),
            }
        }
        Ok(results)
    }

    fn choose(&self, request: &StreamRequest, all: &[CatalogStream]) -> Result<ChosenStream> {
        let stream = find(all, &request.stream)?;
        let stream = request.cursor.as_ref().map_or_else(|| Ok(stream.clone()), |cursor| stream.with_cursor(cursor))?;
        // The state of Airbyte's full refresh says that the stream is complete, so nothing more would ever be read.
        let is_refresh = self.protocol.name() == Airbyte.name() && stream.is_incremental == Some(false);
        let state = match request.state.as_ref().filter(|_| !is_refresh) {
            Some((text, _)) => self.protocol.parse_state(&self.launcher.credentials()?.restore_in_state(text.clone())),
            None => ConnectorState::default(),
        };
        Ok(ChosenStream { stream, is_full: request.is_full, fields: request.fields.clone(), state })
    }

    fn read_together(
        &self,
        group: &[&ChosenStream],
        all: &[CatalogStream],
        timeout_ms: Option<u64>,
    ) -> Result<Vec<StreamOutput>> {
        let mut state = ConnectorState::default();
        group.iter().for_each(|own| state.join(&own.state));
        let mut program = self.program(self.protocol.read_arguments(), timeout_ms)?;
        program = with_file(program, "catalog", &self.protocol.catalog(group, all).to_string())?;
        if !state.is_empty() {
            program = with_file(program, "state", &state.to_json())?;
        }
        tracing::info!(streams = group.len(), resumes = !state.is_empty(), "starting the connector");
        let receiver = Receiver::new((self.protocol, &self.launcher), all, group, state)?;
        receiver.receive(program.start(&self.launcher.cancel)?)
    }

    fn program(&self, arguments: &[&str], timeout_ms: Option<u64>) -> Result<Program> {
        with_file(self.launcher.program(timeout_ms)?.arguments(arguments), "config", &self.launcher.config()?)
    }
}

/// Adds the option `--NAME FILE`.
fn with_file(mut program: Program, name: &str, json: &str) -> Result<Program> {
    let path = program.private_file(&format!("{name}.json"), json.as_bytes())?;
    Ok(program.arguments([format!("--{name}")]).arguments([path]))
}

/// `None` if one of the streams has no limit.
fn longest_timeout<'a>(requests: impl Iterator<Item = &'a StreamRequest>) -> Option<u64> {
    requests.map(|request| request.timeout_ms).collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Whether one process can serve both: their records can be told apart, and neither state moves the other stream.
fn can_share(one: &ChosenStream, other: &ChosenStream, all: &[CatalogStream]) -> bool {
    let (first, second) = (&one.stream, &other.stream);
    first.id != second.id
        && (first.name != second.name || first.namespace != second.namespace)
        && one.state.accepts(first, all, &other.state)
        && other.state.accepts(second, all, &one.state)
}
