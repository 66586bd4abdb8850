//! The Singer specification, as its taps and Meltano's SDK follow it.

use serde_json::{Value, json};

use super::catalog::CatalogStream;
use super::json::{self, Fields};
use super::protocol::{ChosenStream, Message, Protocol};
use super::state::ConnectorState;

const FULL_TABLE: &str = "FULL_TABLE";

pub(super) struct Singer;

impl Protocol for Singer {
    fn name(&self) -> &'static str {
        "singer"
    }

    fn discover_arguments(&self) -> [&'static [&'static str]; 2] {
        [&[], &["--discover"]]
    }

    fn read_arguments(&self) -> &'static [&'static str] {
        &[]
    }

    /// The catalogue may have many lines, and a tap may print other lines around it.
    fn streams(&self, output: &str) -> Option<Vec<CatalogStream>> {
        let starts = std::iter::once(0).chain(output.match_indices("\n{").map(|(index, _)| index + 1));
        let mut documents = starts
            .filter_map(|start| serde_json::Deserializer::from_str(&output[start..]).into_iter::<Value>().next()?.ok());
        documents.find_map(|document| Some(document["streams"].as_array()?.iter().filter_map(stream).collect()))
    }

    fn catalog(&self, chosen: &[&ChosenStream], all: &[CatalogStream]) -> Value {
        let is_chosen = |stream: &CatalogStream| chosen.iter().any(|own| own.stream.id == stream.id);
        let mut entries = Vec::from_iter(chosen.iter().map(|own| selected_entry(own)));
        // A tap looks up the parent of a child stream, even if that is not selected.
        let is_parent =
            |stream: &CatalogStream| chosen.iter().any(|own| own.stream.parent.as_ref() == Some(&stream.id));
        for parent in all.iter().filter(|stream| is_parent(stream) && !is_chosen(stream)) {
            let mut entry = parent.entry.clone();
            set_metadata(&mut entry, "selected", false.into());
            entries.push(entry);
        }
        json!({ "streams": entries })
    }

    fn parse_state(&self, text: &str) -> ConnectorState {
        ConnectorState::of_value(text)
    }

    fn message<'a>(&self, kind: &str, fields: &Fields<'a>) -> Option<Message<'a>> {
        let stream = || json::string(fields, "stream");
        Some(match kind {
            "RECORD" => Message::Record { stream: stream()?, data: fields.get("record")? },
            "STATE" => Message::State { stream: None, state: ConnectorState::of_value(fields.get("value")?) },
            "SCHEMA" => {
                let names = |field| json::strings(&json::value(fields, field));
                Message::Schema {
                    stream: stream()?,
                    key: names("key_properties"),
                    cursor: names("bookmark_properties"),
                }
            }
            "ACTIVATE_VERSION" => Message::WholeTable { stream: stream()? },
            "BATCH" => Message::Batch,
            _ => Message::Other,
        })
    }
}

fn is_root(item: &Value) -> bool {
    item["breadcrumb"].as_array().is_some_and(Vec::is_empty)
}

fn stream(entry: &Value) -> Option<CatalogStream> {
    let root = entry["metadata"].as_array().and_then(|items| items.iter().find(|item| is_root(item)));
    let root = root.map_or(&Value::Null, |item| &item["metadata"]);
    // Older taps have these settings in the entry itself.
    let first_of = |values: &[&Value]| values.iter().map(|value| json::strings(value)).find(|names| !names.is_empty());
    let one_of = |values: &[&Value]| first_of(values)?.into_iter().next();
    let id = one_of(&[&entry["tap_stream_id"], &entry["stream"]])?;
    let forced = &root["forced-replication-method"];
    let forced = one_of(&[forced, &forced["replication-method"]]);
    let method = forced.clone().or_else(|| one_of(&[&root["replication-method"], &entry["replication_method"]]));
    let only_valid = Some(json::strings(&root["valid-replication-keys"])).filter(|names| names.len() == 1);
    let cursor = first_of(&[&root["replication-key"], &entry["replication_key"]]).or(only_valid);
    let is_whole = method.as_deref() == Some(FULL_TABLE);
    let key = first_of(&[&root["table-key-properties"], &entry["key_properties"], &root["view-key-properties"]]);
    Some(CatalogStream {
        name: one_of(&[&entry["stream"]]).unwrap_or_else(|| id.clone()),
        id,
        namespace: None,
        schema: entry["schema"].clone(),
        key: key.into_iter().flatten().map(|name| vec![name]).collect(),
        is_incremental: (method.is_some() || cursor.is_some()).then_some(!is_whole),
        cursor: cursor.filter(|_| !is_whole).unwrap_or_default(),
        has_fixed_cursor: false,
        parent: one_of(&[&root["parent-tap-stream-id"]]),
        entry: entry.clone(),
    })
}

fn selected_entry(ChosenStream { stream, is_full, fields, .. }: &ChosenStream) -> Value {
    let mut entry = stream.entry.clone();
    set_metadata(&mut entry, "selected", true.into());
    let is_log_based = entry["replication_method"] == "LOG_BASED";
    let method = match (stream.cursor.first(), stream.is_incremental) {
        (Some(cursor), _) => {
            set_metadata(&mut entry, "replication-key", cursor.as_str().into());
            entry["replication_key"] = cursor.as_str().into();
            Some("INCREMENTAL").filter(|_| !is_log_based)
        }
        (None, Some(false)) => Some(FULL_TABLE),
        (None, None) if *is_full => Some(FULL_TABLE),
        (None, _) => None,
    };
    if let Some(method) = method {
        set_metadata(&mut entry, "replication-method", method.into());
        entry["replication_method"] = method.into();
    }
    for item in entry["metadata"].as_array_mut().into_iter().flatten().filter(|item| !is_root(item)) {
        let is_declared = item["breadcrumb"][1].as_str().is_some_and(|name| fields.iter().any(|own| own == name));
        // Undeclared fields land too, so that a column which is declared later has its values.
        let is_wanted = is_declared || item["metadata"]["selected-by-default"] != false;
        if is_wanted
            && item["metadata"]["inclusion"] != "unsupported"
            && let Some(metadata) = item.get_mut("metadata").and_then(Value::as_object_mut)
        {
            metadata.insert("selected".to_owned(), true.into());
        }
    }
    entry
}

/// Sets a value in the metadata of the stream itself. `entry` is an object.
fn set_metadata(entry: &mut Value, name: &str, value: Value) {
    let mut items = if let Value::Array(items) = entry["metadata"].take() { items } else { Vec::new() };
    let index = items.iter().position(is_root).unwrap_or(items.len());
    let mut metadata = items.get(index).and_then(|root| root["metadata"].as_object()).cloned().unwrap_or_default();
    metadata.insert(name.to_owned(), value);
    items.splice(index..items.len().min(index + 1), [json!({ "breadcrumb": [], "metadata": metadata })]);
    entry["metadata"] = items.into();
}
