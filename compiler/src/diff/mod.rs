//! How two plans differ in meaning, what that rebuilds, and what it breaks.

mod node;
mod project;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::plan::Plan;
use crate::plan::model::{Node, Pipeline};
use crate::plan::text::{Bindings, Text};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Each after its inputs, and then the removed ones. A node that is untouched is left out.
    pub nodes: Vec<NodeDiff>,
    /// Changes to zones, sources and params.
    pub project: Vec<Change>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeDiff {
    pub name: String,
    pub state: DiffState,
    /// The changes in one line, or else the input that affects it.
    pub reason: String,
    /// Whether the next run builds its table, or reads a stream's batches anew.
    pub rebuilds: bool,
    pub breaking: bool,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DiffState {
    Added,
    Removed,
    Changed,
    /// Its own meaning is the same, and an input's rows may not be.
    Affected,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub message: String,
    /// Whether a reader outside the project may fail, or the next run will.
    pub breaking: bool,
}

impl Diff {
    pub fn is_breaking(&self) -> bool {
        self.nodes.iter().any(|node| node.breaking)
    }
}

#[derive(Default)]
struct Changes {
    list: Vec<Change>,
    rebuilds: bool,
}

impl Changes {
    fn note(&mut self, message: impl Into<String>) {
        self.list.push(Change { message: message.into(), breaking: false });
    }

    fn breaks(&mut self, message: impl Into<String>) {
        self.list.push(Change { message: message.into(), breaking: true });
    }

    fn setting(&mut self, what: &str, old: impl ToString, new: impl ToString) -> bool {
        let (old, new) = (old.to_string(), new.to_string());
        let differs = old != new;
        if differs {
            self.note(format!("{what} is now {new}, and was {old}"));
        }
        differs
    }
}

impl Plan {
    /// What changes on the way from `base` to this plan. Layout, comments and docs make no difference.
    pub fn diff(&self, base: &Plan) -> Diff {
        let (old, new) = (&base.0, &self.0);
        let mut earlier: BTreeMap<&str, &Node> = old.nodes.iter().map(|node| (&*node.name, node)).collect();
        let (mut nodes, mut rebuilt) = (Vec::new(), HashMap::new());
        for node in &new.nodes {
            let before = earlier.remove(&*node.name);
            let changes = before.map(|before| node::changes((old, before), (new, node)));
            let cause = node.inputs().iter().find_map(|input| rebuilt.get(input)).map(|origin: &&String| *origin);
            let (state, reason) = match (&changes, cause) {
                (None, _) => (DiffState::Added, format!("a new {} with {}", noun(node), column_list(node))),
                (Some(Changes { list, .. }), _) if !list.is_empty() => {
                    (DiffState::Changed, list.iter().map(|change| &*change.message).collect::<Vec<_>>().join("; "))
                }
                (_, Some(origin)) => (DiffState::Affected, format!("it is downstream of `{origin}`")),
                _ => continue,
            };
            let Changes { list, rebuilds } = changes.unwrap_or(Changes { list: Vec::new(), rebuilds: true });
            if rebuilds || cause.is_some() {
                rebuilt.insert(&node.name, cause.filter(|_| !rebuilds).unwrap_or(&node.name));
            }
            let (rebuilds, breaking) = (rebuilds || cause.is_some(), list.iter().any(|change| change.breaking));
            nodes.push(NodeDiff { name: node.name.clone(), state, reason, rebuilds, breaking, changes: list });
        }
        for (name, node) in earlier {
            let reason = format!("the {} is removed", noun(node));
            // Only a table has readers outside the project.
            let change = Change { message: reason.clone(), breaking: node.rule().is_some() };
            let (name, state, breaking) = (name.to_owned(), DiffState::Removed, change.breaking);
            nodes.push(NodeDiff { name, state, reason, rebuilds: false, breaking, changes: vec![change] });
        }
        Diff { nodes, project: project::changes(old, new) }
    }
}

fn noun(node: &Node) -> &'static str {
    if node.rule().is_some() { "table" } else { node.kind_name() }
}

fn column_list(node: &Node) -> String {
    names(&node.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>())
}

fn names(names: &[String]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        names.iter().map(|name| code(name)).collect::<Vec<_>>().join(", ")
    }
}

/// Users' text in a message. It holds no backtick or line end, so that Markdown can show the message as it is.
fn code(text: impl ToString) -> String {
    const LONGEST: usize = 200;
    let text = text.to_string().replace('`', "'").replace(char::is_control, " ");
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None if text.trim().is_empty() => format!("`'{text}'`"),
        None => format!("`{text}`"),
    }
}

/// A setting with its params filled in, so that moving a value into a param is no change.
fn resolved(pipeline: &Pipeline, text: &Text) -> String {
    let value = text.resolve(Bindings { params: &pipeline.params, secret: &|name| Some(format!("secret('{name}')")) });
    match (value, text) {
        (Ok(value), _) => value,
        (_, Text::Template(typed) | Text::Secret { secret: typed }) => typed.clone(),
    }
}
