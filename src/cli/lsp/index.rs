//! What one request knows of its project: the declarations as typed, and the nodes that compiled.

use std::cell::Cell;
use std::collections::HashMap;

use elt::Compilation;
use elt_compiler::internal::Node;

use super::document::Document;
use super::outline::Phrase;
use super::workspace::Project;

/// Rules in an editor may form cycles, so a request follows only so many inputs and compiles only so often.
const MOST_VISITS: usize = 1_000;
const MOST_TRIALS: usize = 24;

pub(super) struct Index<'a> {
    pub(super) declarations: Vec<Phrase<'a>>,
    tables: HashMap<String, Phrase<'a>>,
    nodes: HashMap<&'a str, &'a Node>,
    pub(super) visits: Allowance,
    pub(super) trials: Allowance,
}

pub(super) struct Allowance(Cell<usize>);

impl Allowance {
    /// `None` once it is used up.
    pub(super) fn spend(&self) -> Option<()> {
        self.0.get().checked_sub(1).map(|left| self.0.set(left))
    }
}

impl<'a> Index<'a> {
    /// `current` stands in for the project's document of that URI, and wins where a name is declared twice.
    pub(super) fn new(project: &'a Project, current: &'a Document) -> Index<'a> {
        let others = project.documents.values().filter(|document| document.uri != current.uri);
        let declarations: Vec<_> =
            current.declarations().chain(others.flat_map(|other| other.declarations())).collect();
        let tables = declarations.iter().rev().filter(|declaration| declaration.is_table());
        let tables = tables.filter_map(|&table| Some((table.name()?.0, table))).collect();
        let nodes = project.compilation.iter().filter_map(Compilation::pipeline).flat_map(|pipeline| &pipeline.nodes);
        Index {
            declarations,
            tables,
            nodes: nodes.map(|node| (node.name.as_str(), node)).collect(),
            visits: Allowance(Cell::new(MOST_VISITS)),
            trials: Allowance(Cell::new(MOST_TRIALS)),
        }
    }

    /// The declaration of a stream, an external or a rule.
    pub(super) fn table(&self, name: &str) -> Option<Phrase<'a>> {
        self.tables.get(name).copied()
    }

    pub(super) fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.get(name).copied()
    }

    pub(super) fn all(&self, keyword: &str) -> impl Iterator<Item = Phrase<'a>> {
        self.declarations.iter().copied().filter(move |declaration| declaration.keyword() == keyword)
    }

    pub(super) fn declared(&self, keyword: &str, name: &str) -> Option<Phrase<'a>> {
        self.all(keyword).find(|declaration| declaration.tokens.get(1).is_some_and(|own| own.names(name)))
    }
}
