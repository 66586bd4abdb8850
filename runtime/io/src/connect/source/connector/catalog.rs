//! The streams that a connector offers.

use elt_plan::nearest;
use serde_json::Value;

use super::error::ConnectorError;

/// How many names an error lists.
const MAX_EXAMPLES: usize = 8;

#[derive(Clone, Default)]
pub struct CatalogStream {
    /// Singer's `tap_stream_id`. For Airbyte, the name after its namespace and a dot.
    pub id: String,
    pub name: String,
    pub(super) namespace: Option<String>,
    /// The JSON Schema of its records.
    pub schema: Value,
    /// The path to each field of the primary key.
    pub key: Vec<Vec<String>>,
    /// The path to the field by which it resumes. It is empty if that is not known.
    pub(super) cursor: Vec<String>,
    /// Whether it can resume. `None` if the catalogue does not say.
    pub is_incremental: Option<bool>,
    /// Whether the connector refuses another cursor.
    pub(super) has_fixed_cursor: bool,
    /// The id of the stream through whose records this one is reached.
    pub(super) parent: Option<String>,
    /// Its entry, as the connector printed it.
    pub(super) entry: Value,
}

impl CatalogStream {
    /// A copy that resumes by the field that the project has chosen.
    pub(super) fn with_cursor(&self, cursor: &str) -> Result<CatalogStream, ConnectorError> {
        let fields = Vec::from_iter(self.schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys()));
        if self.has_fixed_cursor && self.cursor != [cursor] {
            return Err(ConnectorError::FixedCursor { stream: self.id.clone() });
        } else if !fields.is_empty() && !fields.iter().any(|field| *field == cursor) {
            let hint = hint(cursor, &Vec::from_iter(fields.iter().map(|field| field.as_str())), "");
            return Err(ConnectorError::UnknownCursor { stream: self.id.clone(), cursor: cursor.to_owned(), hint });
        }
        Ok(CatalogStream { cursor: vec![cursor.to_owned()], is_incremental: Some(true), ..self.clone() })
    }
}

/// Finds a stream by its id, or else by its name.
pub(super) fn find<'a>(streams: &'a [CatalogStream], wanted: &str) -> Result<&'a CatalogStream, ConnectorError> {
    let named = Vec::from_iter(streams.iter().filter(|stream| stream.name == wanted));
    match (streams.iter().find(|stream| stream.id == wanted), named.as_slice()) {
        (Some(stream), _) | (None, &[stream]) => Ok(stream),
        (None, []) => {
            let ids = Vec::from_iter(streams.iter().map(|stream| stream.id.as_str()));
            Err(ConnectorError::UnknownStream { stream: wanted.to_owned(), hint: hint(wanted, &ids, "table") })
        }
        (None, _) => {
            let ids = named.iter().map(|stream| stream.id.clone()).collect();
            Err(ConnectorError::AmbiguousStream { stream: wanted.to_owned(), ids })
        }
    }
}

fn hint(wanted: &str, known: &[&str], setting: &str) -> String {
    // Taps of databases put the schema before a table's name.
    let is_qualified = |name: &&str| name.strip_suffix(wanted).is_some_and(|start| start.ends_with(['-', '.', '_']));
    match known.iter().copied().find(is_qualified).or_else(|| nearest(wanted, known.iter().copied())) {
        Some(near) if setting.is_empty() => format!("did you mean `{near}`?"),
        Some(near) => format!("did you mean `{setting} = '{near}'`?"),
        None if known.is_empty() => "it has none".to_owned(),
        None => {
            let more = if known.len() > MAX_EXAMPLES { ", and more" } else { "" };
            format!("it has `{}`{more}", known[..known.len().min(MAX_EXAMPLES)].join("`, `"))
        }
    }
}
