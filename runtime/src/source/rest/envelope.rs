//! What a reply has around its records. Many servers report a failure there, with the status 200.

use std::collections::BTreeMap;
use std::ops::Range;

use elt_compiler::internal::{Column, FileKind, FormatOptions, PathStep};
use serde_json::Value;
use serde_json::value::RawValue;

use super::lookup;
use crate::format::fold;

/// Where a stream's replies have their records.
pub(super) struct Layout {
    kind: Option<FileKind>,
    path: Vec<PathStep>,
    /// The fields that columns take, folded. Where the reply is itself the record, these are data.
    declared: Vec<String>,
}

pub(super) struct Envelope {
    /// The bytes that hold the records. All of them, if that is not known.
    pub(super) records: Range<usize>,
    /// The server's report of a failure.
    pub(super) error: Option<String>,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

impl Layout {
    pub(super) fn new(options: &FormatOptions, columns: &[Column]) -> Layout {
        let outermost = |path: &str| fold(path.split(['.', '[', '/']).next().unwrap_or(path));
        let (kind, path) = match options {
            FormatOptions::File(options) => (Some(options.kind), options.records.clone()),
            _ => (None, Vec::new()),
        };
        Layout { kind, path, declared: columns.iter().flat_map(Column::field_names).map(outermost).collect() }
    }

    pub(super) fn describe_records(&self) -> String {
        match self.path.last() {
            Some(PathStep::Name(name)) => format!("its records in `{name}`"),
            _ => "its records".to_owned(),
        }
    }

    /// A reply that is malformed is left for its format to explain.
    pub(super) fn inspect(&self, body: &[u8]) -> Envelope {
        let whole = |error| Envelope { records: 0..body.len(), error };
        match self.kind {
            Some(FileKind::Json | FileKind::Jsonl) => self.in_json(body).unwrap_or_else(|| whole(None)),
            Some(FileKind::Xml) => whole(self.in_xml(body)),
            _ => whole(None),
        }
    }

    fn in_json(&self, body: &[u8]) -> Option<Envelope> {
        let text = simdutf8::basic::from_utf8(body).ok()?.trim_start_matches('\u{feff}').trim();
        let fields_of = |json| serde_json::from_str::<Fields>(json).unwrap_or_default();
        // The objects that enclose the records, outermost first, each without the field that leads on.
        let (mut enclosing, mut value) = (Vec::new(), Some(text));
        for step in &self.path {
            let Some(json) = value else { break };
            value = match step {
                PathStep::Name(name) => {
                    let mut fields = fields_of(json);
                    let key = fields.keys().find(|key| fold(key) == fold(name)).cloned();
                    let inner = key.and_then(|key| fields.remove(&key));
                    enclosing.push(fields);
                    inner.map(RawValue::get)
                }
                PathStep::Position(position) => {
                    let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                    position.checked_sub(1).and_then(|index| items.get(index).copied()).map(RawValue::get)
                }
            };
        }
        let mut has_records = value.is_some_and(|json| json != "null" && !json.trim_matches(is_blank).is_empty());
        if self.path.is_empty() {
            let mut fields = fields_of(text);
            let count = fields.len();
            fields.retain(|name, _| !self.declared.contains(&fold(name)));
            has_records = fields.len() < count;
            enclosing.push(fields);
        }
        let error = enclosing.iter().enumerate().find_map(|(depth, fields)| {
            // Beside records, only the reply's own `error` or `errors` counts. Others may describe the data.
            let counts = |name: &str, json: &str| match has_records {
                true => depth == 0 && is_error_field(name) && json.starts_with(['{', '[', '"', 't']) && is_set(json),
                false => tells_of_failure(name, json),
            };
            let (name, json) = fields.iter().find(|(name, json)| counts(&fold(name), json.get()))?;
            let message = fields.get("message").map(|message| format!(", \"message\": {message}"));
            Some(format!("\"{name}\": {json}{}", message.unwrap_or_default()))
        });
        let records = value.map_or(0..0, |json| {
            let start = json.as_ptr().addr() - body.as_ptr().addr();
            start..start + json.len()
        });
        Some(Envelope { records, error })
    }

    fn in_xml(&self, body: &[u8]) -> Option<String> {
        let is_data = |name: &str| match self.path.get(1) {
            Some(PathStep::Name(step)) => fold(step) == name,
            _ => self.declared.iter().any(|field| field == name),
        };
        ["error", "errors"].into_iter().filter(|name| !is_data(name)).find_map(|name| {
            let text = lookup::in_xml(body, &format!("*/{name}"))?;
            (!means_success(&text)).then(|| format!("<{name}>{text}</{name}>"))
        })
    }
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '[' | ']')
}

fn is_error_field(name: &str) -> bool {
    matches!(name, "error" | "errors" | "odata.error")
}

/// For a field of a reply that has no records.
fn tells_of_failure(name: &str, json: &str) -> bool {
    match name {
        "ok" | "success" => json == "false",
        "status" => matches!(fold(json.trim_matches('"')).as_str(), "error" | "fail" | "failed" | "failure"),
        // Such as `errorMessage` and `err_code`.
        _ => (is_error_field(name) || name.starts_with("err") || name == "fault") && is_set(json),
    }
}

/// Some servers always send the field, and leave it empty or put a code for success in it.
fn is_set(json: &str) -> bool {
    fn has_content(value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Bool(flag) => *flag,
            Value::Number(number) => !means_success(&number.to_string()),
            Value::String(text) => !means_success(text),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => match fields.get("code").filter(|code| !code.is_null()) {
                Some(code) => has_content(code),
                None => fields.values().any(has_content),
            },
        }
    }
    serde_json::from_str::<Value>(json).ok().is_none_or(|value| has_content(&value))
}

fn means_success(text: &str) -> bool {
    matches!(fold(text).as_str(), "" | "0" | "200" | "ok" | "success" | "none" | "null" | "false" | "no error")
}
