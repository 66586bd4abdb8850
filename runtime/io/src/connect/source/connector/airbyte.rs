//! The Airbyte protocol, for a source's executable.

use serde_json::{Value, json};

use super::catalog::CatalogStream;
use super::json::{self, Fields};
use super::protocol::{ChosenStream, Message, Protocol};
use super::state::ConnectorState;

pub(super) struct Airbyte;

impl Protocol for Airbyte {
    fn name(&self) -> &'static str {
        "airbyte"
    }

    fn discover_arguments(&self) -> [&'static [&'static str]; 2] {
        [&["discover"], &[]]
    }

    fn read_arguments(&self) -> &'static [&'static str] {
        &["read"]
    }

    fn streams(&self, output: &str) -> Option<Vec<CatalogStream>> {
        let mut messages = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let catalog = messages.find(|message| message["type"] == "CATALOG")?;
        Some(catalog["catalog"]["streams"].as_array()?.iter().filter_map(stream).collect())
    }

    fn catalog(&self, chosen: &[&ChosenStream], _: &[CatalogStream]) -> Value {
        let configure = |ChosenStream { stream, is_full, .. }: &ChosenStream| {
            let modes = json::strings(&stream.entry["supported_sync_modes"]);
            // With no state, a stream that is only incremental starts afresh too.
            let is_incremental = stream.is_incremental == Some(true) && (!is_full || modes == ["incremental"]);
            let mut entry = json!({
                "stream": stream.entry,
                "sync_mode": if is_incremental { "incremental" } else { "full_refresh" },
                "destination_sync_mode": if *is_full { "overwrite" } else { "append" },
                "primary_key": stream.key,
            });
            if is_incremental && !stream.cursor.is_empty() {
                entry["cursor_field"] = json!(stream.cursor);
            }
            entry
        };
        json!({ "streams": Vec::from_iter(chosen.iter().map(|own| configure(own))) })
    }

    fn parse_state(&self, text: &str) -> ConnectorState {
        if !text.starts_with('[') {
            return ConnectorState::of_value(text);
        }
        let mut all = ConnectorState::default();
        json::items(text).into_iter().filter_map(state).for_each(|(_, own)| all.join(&own));
        all
    }

    fn message<'a>(&self, kind: &str, fields: &Fields<'a>) -> Option<Message<'a>> {
        Some(match kind {
            "RECORD" => {
                let record = json::fields(fields.get("record")?)?;
                let stream = id(&json::string(&record, "stream")?, json::string(&record, "namespace").as_deref());
                Message::Record { stream, data: record.get("data")? }
            }
            "STATE" => state(fields.get("state")?).map(|(stream, state)| Message::State { stream, state })?,
            "TRACE" => trace(&json::value(fields, "trace")),
            "LOG" => {
                let log = json::value(fields, "log");
                match (log["level"].as_str(), log["message"].as_str()) {
                    (Some("ERROR" | "FATAL"), Some(text)) => Message::LoggedError(text.to_owned()),
                    _ => Message::Other,
                }
            }
            "CONTROL" if json::value(fields, "control")["type"] == "CONNECTOR_CONFIG" => Message::ChangedConfig,
            _ => Message::Other,
        })
    }
}

fn id(name: &str, namespace: Option<&str>) -> String {
    namespace
        .filter(|namespace| !namespace.is_empty())
        .map_or(name.to_owned(), |namespace| format!("{namespace}.{name}"))
}

fn id_in(descriptor: &Value) -> Option<String> {
    Some(id(descriptor["name"].as_str()?, descriptor["namespace"].as_str()))
}

fn stream(entry: &Value) -> Option<CatalogStream> {
    let cursor = json::strings(&entry["default_cursor_field"]);
    let can_resume = json::strings(&entry["supported_sync_modes"]).iter().any(|mode| mode == "incremental");
    let lacks_cursor = entry["source_defined_cursor"] == false && cursor.is_empty();
    Some(CatalogStream {
        id: id_in(entry)?,
        name: entry["name"].as_str()?.to_owned(),
        namespace: entry["namespace"].as_str().map(str::to_owned),
        schema: entry["json_schema"].clone(),
        key: entry["source_defined_primary_key"].as_array().into_iter().flatten().map(json::strings).collect(),
        cursor: if can_resume { cursor } else { Vec::new() },
        is_incremental: Some(can_resume && !lacks_cursor),
        has_fixed_cursor: !can_resume || entry["source_defined_cursor"] == true,
        parent: None,
        entry: entry.clone(),
    })
}

/// Reads a state of any of the three kinds. A state of one stream comes with that stream's id.
fn state(text: &str) -> Option<(Option<String>, ConnectorState)> {
    let fields = json::fields(text)?;
    Some(match json::string(&fields, "type").as_deref() {
        Some("STREAM") => {
            let own = *fields.get("stream")?;
            let stream = id_in(&json::value(&json::fields(own)?, "stream_descriptor"))?;
            (Some(stream), ConnectorState::of_streams(&[own], None)?)
        }
        Some("GLOBAL") => {
            let global = json::fields(fields.get("global")?)?;
            let streams = global.get("stream_states").map_or(Vec::new(), |streams| json::items(streams));
            (None, ConnectorState::of_streams(&streams, Some(global.get("shared_state").unwrap_or(&"null")))?)
        }
        _ => (None, ConnectorState::of_value(fields.get("data")?)),
    })
}

fn trace(trace: &Value) -> Message<'static> {
    let (error, status) = (&trace["error"], &trace["stream_status"]);
    if trace["type"] == "ERROR" {
        let mut texts = Vec::from_iter(["message", "internal_message"].iter().filter_map(|name| error[name].as_str()));
        texts.dedup();
        let is_transient = error["failure_type"] == "transient_error";
        Message::Failure { stream: id_in(&error["stream_descriptor"]), report: texts.join("\n"), is_transient }
    } else if status["status"] == "INCOMPLETE" {
        let report = "the stream is incomplete".to_owned();
        Message::Failure { stream: id_in(&status["stream_descriptor"]), report, is_transient: false }
    } else {
        Message::Other
    }
}
