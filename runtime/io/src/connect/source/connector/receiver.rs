//! Reads what one process of a connector prints, and sorts it by stream.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, Read};

use super::catalog::{CatalogStream, find};
use super::error::{ConnectorError, MAX_LINE_BYTES};
use super::json;
use super::protocol::{ChosenStream, Message, Protocol};
use super::spool::RecordSpool;
use super::state::ConnectorState;
use crate::base::{Context, Error, Process, Result, last_lines};
use crate::connect::source::program::{Credentials, Launcher};

/// A connector could send any number of different names.
const MAX_UNKNOWN_STREAMS: usize = 5;

/// What a connector has sent for one stream.
#[derive(Default)]
pub(crate) struct StreamOutput {
    pub(crate) records: RecordSpool,
    /// The bytes of `records` that came before the last state.
    pub(crate) covered: u64,
    /// The state to resume from, with no credential in it. `None` means from the start.
    pub(crate) state: Option<String>,
    /// Whether the connector went on from where it had stopped. Otherwise it has sent again all that it still has.
    pub(crate) has_resumed: bool,
    /// The paths to the fields of the primary key, and to the field by which the connector resumes.
    pub(crate) key: Vec<Vec<String>>,
    pub(crate) cursor: Vec<String>,
    /// If this is set, the records are incomplete.
    pub(crate) failure: Option<Error>,
    pub(crate) notes: BTreeSet<String>,
}

pub(super) struct Receiver<'a> {
    protocol: &'a dyn Protocol,
    launcher: &'a Launcher,
    credentials: Credentials,
    all: &'a [CatalogStream],
    chosen: &'a [&'a ChosenStream],
    /// One for each of `chosen`.
    outputs: Vec<StreamOutput>,
    /// For each name that messages have used, its index in `chosen` if it is there.
    indices: HashMap<String, Option<usize>>,
    state: ConnectorState,
    /// The first error that the connector has reported for all streams, and the last one that it has logged.
    reported: Option<Error>,
    logged: Option<String>,
    notes: BTreeSet<String>,
}

impl<'a> Receiver<'a> {
    /// `state` is the one that the process was given.
    pub(super) fn new(
        (protocol, launcher): (&'a dyn Protocol, &'a Launcher),
        all: &'a [CatalogStream],
        chosen: &'a [&'a ChosenStream],
        state: ConnectorState,
    ) -> Result<Receiver<'a>> {
        let output = |own: &&ChosenStream| StreamOutput {
            has_resumed: !own.state.is_empty() && own.stream.is_incremental != Some(false),
            key: own.stream.key.clone(),
            cursor: own.stream.cursor.clone(),
            ..StreamOutput::default()
        };
        let (credentials, outputs) = (launcher.credentials()?, chosen.iter().map(output).collect());
        let (indices, reported, logged, notes) = Default::default();
        Ok(Receiver { protocol, launcher, credentials, all, chosen, outputs, indices, state, reported, logged, notes })
    }

    /// Reads the process to its end. Only an interruption is an error, since other failures leave records to land.
    pub(super) fn receive(mut self, mut process: Process) -> Result<Vec<StreamOutput>> {
        let ended = self.read_lines(&mut process).and_then(|()| process.finish());
        drop(process);
        let failure = self.explain(ended).err();
        if let Some(interruption) = failure.as_ref().filter(|error| error.is_interruption()) {
            return Err(interruption.clone());
        }
        for (own, output) in self.chosen.iter().zip(&mut self.outputs) {
            let state = self.state.part_of(&own.stream, self.all);
            // A connector that sends records and stays where it was has no bookmark for them.
            output.has_resumed &= output.covered == 0 || !state.is_unmoved(&own.stream, &own.state);
            output.state = (!state.is_empty()).then(|| self.credentials.hide_in_state(state.to_json()));
            output.failure = output.failure.take().or_else(|| failure.clone());
            output.notes.extend(self.notes.iter().cloned());
        }
        Ok(self.outputs)
    }

    /// For the output of a discovery, which has no records. Returns how it has ended, with the connector's reason.
    pub(super) fn explain_discovery(mut self, output: &str, ended: Result<()>) -> Result<()> {
        for (number, line) in (1..).zip(output.lines()) {
            // A line of a catalogue may look like a broken message.
            self.read_line(line.as_bytes(), number).ok();
        }
        self.explain(ended)
    }

    fn explain(&mut self, ended: Result<()>) -> Result<()> {
        match (ended, self.reported.take(), self.logged.take()) {
            (Err(error), _, _) if error.is_interruption() => Err(error),
            (_, Some(reported), _) => Err(reported),
            (Err(error), None, Some(logged)) => {
                let with_values = format!("{}\nits log has: {logged}", error.clone().showing_values());
                Err(error.or_with_values(with_values))
            }
            (ended, None, _) => ended,
        }
    }

    fn read_lines(&mut self, process: &mut Process) -> Result<()> {
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            process.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line).context("cannot read the connector")?;
            if line.is_empty() {
                break;
            } else if line.len() as u64 > MAX_LINE_BYTES {
                return Err(ConnectorError::LineTooLong { line: number }.into());
            } else if let Err(error) = self.read_line(&line, number) {
                // A crash may have cut the last line short, and is then the better explanation.
                return if line.ends_with(b"\n") { Err(error) } else { process.finish().and(Err(error)) };
            }
        }
        Ok(())
    }

    fn read_line(&mut self, line: &[u8], number: u64) -> Result<()> {
        let invalid = || Error::from(ConnectorError::InvalidMessage { line: number });
        let text = simdutf8::basic::from_utf8(line).ok().map(|text| text.trim_start_matches('\u{feff}'));
        let Some(fields) = text.and_then(json::fields) else {
            // Connectors print stray lines. Skipping one that was meant as a message would lose a row.
            let has = |word: &str| memchr::memmem::find(line, word.as_bytes()).is_some();
            return if has("\"type\"") && (has("\"RECORD\"") || has("\"STATE\"")) { Err(invalid()) } else { Ok(()) };
        };
        let kind = json::string(&fields, "type").unwrap_or_default().to_ascii_uppercase();
        match self.protocol.message(&kind, &fields).ok_or_else(invalid)? {
            Message::Record { data, .. } if !data.starts_with('{') => return Err(invalid()),
            Message::Record { stream, data } => {
                let masked = self.credentials.mask(data.as_bytes());
                if let Some(output) = self.output_of(stream) {
                    output.records.add(masked.as_deref().unwrap_or(data.as_bytes()))?;
                    output.notes.extend(masked.map(|_| Credentials::NOTE.to_owned()));
                }
            }
            Message::State { stream: Some(stream), state } => {
                self.state.update_stream(&state);
                self.output_of(stream).into_iter().for_each(|output| output.covered = output.records.length);
            }
            Message::State { stream: None, state } => {
                self.state = state;
                self.outputs.iter_mut().for_each(|output| output.covered = output.records.length);
            }
            Message::Schema { stream, key, mut cursor } => {
                let Some(output) = self.output_of(stream) else { return Ok(()) };
                if output.key.is_empty() {
                    output.key = key.into_iter().map(|name| vec![name]).collect();
                }
                if output.cursor.is_empty() {
                    cursor.truncate(1);
                    output.cursor = cursor;
                }
            }
            Message::WholeTable { stream } => {
                self.output_of(stream).into_iter().for_each(|output| output.has_resumed &= !output.cursor.is_empty());
            }
            Message::Failure { stream, report, is_transient } => {
                let report = last_lines(&self.launcher.scrub(&report));
                let error = Error::from(ConnectorError::Reported { report, is_transient });
                // The stream's status may come before the error that explains it, which is longer.
                let weight = |error: &Error| error.clone().showing_values().to_string().len();
                match stream.and_then(|stream| self.output_of(stream)) {
                    Some(output) => {
                        output.failure = output.failure.take().into_iter().chain([error]).max_by_key(weight)
                    }
                    None => drop(self.reported.get_or_insert(error)),
                }
            }
            Message::LoggedError(text) => self.logged = Some(last_lines(&self.launcher.scrub(&text))),
            Message::ChangedConfig => {
                let note = "the connector has changed its config, as for a new refresh token, and that is not stored";
                self.notes.insert(note.to_owned());
            }
            Message::Batch => return Err(ConnectorError::BatchMessage.into()),
            Message::Other => {}
        }
        Ok(())
    }

    /// `None` for a stream that was not asked for.
    fn output_of(&mut self, name: String) -> Option<&mut StreamOutput> {
        if let Some(index) = self.indices.get(&name) {
            return self.outputs.get_mut((*index)?);
        }
        let by_id = self.all.iter().find(|stream| stream.id == name);
        // Airbyte's records may have a namespace that the catalogue does not give.
        let is_named = |stream: &CatalogStream| {
            stream.name == name || stream.namespace.is_none() && name.ends_with(&format!(".{}", stream.name))
        };
        let is_meant = |own: &&ChosenStream| by_id.map_or(is_named(&own.stream), |found| found.id == own.stream.id);
        let index = self.chosen.iter().position(is_meant);
        if index.is_none() && matches!(find(self.all, &name), Err(ConnectorError::UnknownStream { .. })) {
            if self.notes.len() < MAX_UNKNOWN_STREAMS {
                let name = elt_plan::excerpt(&name);
                self.notes.insert(format!("the connector also sent {name}, which its catalogue lacks; it is left out"));
            }
            return None;
        }
        self.indices.insert(name, index);
        self.outputs.get_mut(index?)
    }
}
