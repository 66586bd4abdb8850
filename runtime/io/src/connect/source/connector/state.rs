//! Divides a connector's state among its streams, and joins their parts again.
//!
//! Each stream commits its own manifest, so after a crash or a run of some streams, two streams have states from
//! different times. A stream therefore stores its own entries, and those that belong to no stream. Streams can share a
//! process if their parts agree.

use std::collections::BTreeMap;

use serde_json::Value;

use super::catalog::CatalogStream;
use super::json::{self, Fields};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// A state that is not an object.
    Whole,
    /// A field of a Singer state, or of Airbyte's legacy state.
    Field(String),
    /// An entry of the field `bookmarks`.
    Bookmark(String),
    /// The `shared_state` of Airbyte's global state.
    Shared,
    /// Airbyte's state of one stream, by its name and namespace.
    Stream(String, Option<String>),
}

impl Place {
    fn belongs_to(&self, stream: &CatalogStream) -> bool {
        match self {
            Place::Whole | Place::Shared => false,
            Place::Field(name) | Place::Bookmark(name) => *name == stream.id || *name == stream.name,
            Place::Stream(name, namespace) => {
                *name == stream.name && (namespace.is_none() || *namespace == stream.namespace)
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct ConnectorState {
    /// The JSON at each place, as the connector printed it.
    entries: BTreeMap<Place, String>,
    /// Whether it has the field `bookmarks`, which a tap may expect back even if it is empty.
    has_bookmarks: bool,
}

impl ConnectorState {
    /// From Singer's `value`, or Airbyte's legacy `data`.
    pub(super) fn of_value(text: &str) -> ConnectorState {
        let mut state = ConnectorState::default();
        let Some(fields) = json::fields(text) else {
            state.entries.extend((text != "null").then(|| (Place::Whole, text.to_owned())));
            return state;
        };
        // `currently_syncing` makes a tap skip the streams before that one, which may not have landed.
        for (name, value) in fields.into_iter().filter(|(name, _)| name != "currently_syncing") {
            match (name == "bookmarks").then(|| json::fields(value)).flatten() {
                Some(bookmarks) => {
                    state.has_bookmarks = true;
                    let entry = |(name, value): (String, &str)| (Place::Bookmark(name), value.to_owned());
                    state.entries.extend(bookmarks.into_iter().map(entry));
                }
                None => drop(state.entries.insert(Place::Field(name), value.to_owned())),
            }
        }
        state
    }

    /// From Airbyte's objects that have a `stream_descriptor` and a `stream_state`. A global state also has `shared`.
    pub(super) fn of_streams(streams: &[&str], shared: Option<&str>) -> Option<ConnectorState> {
        let mut entries = BTreeMap::from_iter(shared.map(|shared| (Place::Shared, shared.to_owned())));
        for &stream in streams {
            let descriptor: Fields = json::fields(json::fields(stream)?.get("stream_descriptor")?)?;
            let place = Place::Stream(json::string(&descriptor, "name")?, json::string(&descriptor, "namespace"));
            entries.insert(place, stream.to_owned());
        }
        Some(ConnectorState { entries, has_bookmarks: false })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds the entries of `other`, which replace those at the same places.
    pub(super) fn join(&mut self, other: &ConnectorState) {
        self.entries.extend(other.entries.clone());
        self.has_bookmarks |= other.has_bookmarks;
    }

    /// As `join`, for Airbyte's state of one stream. It ends any state of another kind.
    pub(super) fn update_stream(&mut self, other: &ConnectorState) {
        self.entries.retain(|place, _| matches!(place, Place::Stream(..)));
        self.join(other);
    }

    /// The entries that decide where `stream` resumes. `all` is the connector's catalogue.
    pub(super) fn part_of(&self, stream: &CatalogStream, all: &[CatalogStream]) -> ConnectorState {
        let is_needed = self.needs(stream, all);
        let entries = self.entries.iter().filter(|(place, _)| is_needed(place));
        ConnectorState { entries: entries.map(|(place, json)| (place.clone(), json.clone())).collect(), ..*self }
    }

    /// Whether `stream`, whose part this is, resumes at the same place if `other` is joined to it.
    pub(super) fn accepts(&self, stream: &CatalogStream, all: &[CatalogStream], other: &ConnectorState) -> bool {
        let is_needed = self.needs(stream, all);
        other.entries.iter().all(|(place, json)| self.entries.get(place) == Some(json) || !is_needed(place))
    }

    fn needs<'a>(&self, stream: &'a CatalogStream, all: &'a [CatalogStream]) -> impl Fn(&Place) -> bool + use<'a> {
        // A child stream is read only for the new records of its parent. Meltano's SDK does not name the parent, but
        // keeps a child's bookmark in `partitions`.
        let has_partitions = self.own_entries(stream).any(|(place, json)| {
            matches!(place, Place::Bookmark(_)) && json::fields(json).is_some_and(|own| own.contains_key("partitions"))
        });
        let parent_of = |child: &&'a CatalogStream| all.iter().find(|other| Some(&other.id) == child.parent.as_ref());
        let line = Vec::from_iter(std::iter::successors(Some(stream), parent_of).take(all.len() + 1));
        move |place| {
            has_partitions
                || line.iter().any(|own| place.belongs_to(own))
                || !all.iter().any(|other| place.belongs_to(other))
        }
    }

    fn own_entries<'a>(&'a self, stream: &'a CatalogStream) -> impl Iterator<Item = (&'a Place, &'a String)> {
        self.entries.iter().filter(|(place, _)| place.belongs_to(stream))
    }

    /// Whether `stream` is where it was in `earlier`. Both are its parts.
    pub(super) fn is_unmoved(&self, stream: &CatalogStream, earlier: &ConnectorState) -> bool {
        let has_own = !self.entries.contains_key(&Place::Shared) && self.own_entries(stream).next().is_some();
        let is_own_same = self.own_entries(stream).eq(earlier.own_entries(stream));
        // Meltano's SDK keeps an empty bookmark for a stream that it reads whole.
        let is_blank = self.own_entries(stream).all(|(_, json)| json::fields(json).is_some_and(|own| own.is_empty()));
        self.entries == earlier.entries || has_own && is_own_same && is_blank
    }

    /// The content of a file for `--state`.
    pub(super) fn to_json(&self) -> String {
        let (mut fields, mut bookmarks, mut streams, mut shared) = (Vec::new(), Vec::new(), Vec::new(), None);
        for (place, json) in &self.entries {
            match place {
                Place::Whole => return json.clone(),
                Place::Field(name) => fields.push(format!("{}:{json}", Value::from(&**name))),
                Place::Bookmark(name) => bookmarks.push(format!("{}:{json}", Value::from(&**name))),
                Place::Shared => shared = Some(json),
                Place::Stream(..) => streams.push(json.as_str()),
            }
        }
        if let Some(shared) = shared {
            let streams = streams.join(",");
            return format!(
                r#"[{{"type":"GLOBAL","global":{{"shared_state":{shared},"stream_states":[{streams}]}}}}]"#
            );
        } else if !streams.is_empty() {
            let messages = Vec::from_iter(streams.iter().map(|json| format!(r#"{{"type":"STREAM","stream":{json}}}"#)));
            return format!("[{}]", messages.join(","));
        }
        fields.extend(self.has_bookmarks.then(|| format!(r#""bookmarks":{{{}}}"#, bookmarks.join(","))));
        format!("{{{}}}", fields.join(","))
    }
}
