//! The nodes that have passed their checks so far. Later rules are typed against them.
//!
//! A rule sees only the shape of another node, and the flows of those columns that it asks for. So an editor can keep a
//! rule's result for as long as the same questions get the same answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use elt_plan::{Column, Node};

use super::shape::NodeShape;
use crate::analysis::{Flow, InputFacts, NodeFacts};
use crate::schema::NameIndex;
use crate::sql::{ResolvedTable, TableResolver};

pub(crate) struct CheckedNode {
    pub(crate) whole: Node,
    /// One for each column.
    flows: Vec<Arc<Flow>>,
    shape: Arc<NodeShape>,
    by_name: OnceLock<NameIndex>,
}

impl CheckedNode {
    pub(crate) fn new(whole: Node, facts: NodeFacts) -> Arc<CheckedNode> {
        let (flows, shape) = (facts.flows.clone(), Arc::new(NodeShape::new(&whole, facts)));
        Arc::new(CheckedNode { whole, flows, shape, by_name: OnceLock::new() })
    }

    /// It is copied only if an editor keeps it.
    pub(crate) fn into_whole(self: Arc<Self>) -> Node {
        Arc::try_unwrap(self).map_or_else(|kept| kept.whole.clone(), |own| own.whole)
    }

    fn position(&self, column: &str) -> Option<usize> {
        let (columns, name): (_, fn(&Column) -> &str) = (&self.whole.columns, |column| column.name.as_str());
        self.by_name.get_or_init(|| NameIndex::new(columns, name)).find(columns, name, column).first().copied()
    }

    fn flow(&self, column: &str) -> Option<&Arc<Flow>> {
        self.flows.get(self.position(column)?)
    }
}

/// What a rule has asked about other nodes, with the answers.
#[derive(Default)]
pub(crate) struct Lookups {
    shapes: HashMap<String, Option<Arc<NodeShape>>>,
    /// By the names of the node and of the column.
    flows: HashMap<(String, String), Option<Arc<Flow>>>,
}

#[derive(Default)]
pub(crate) struct CheckedNodes {
    nodes: Arc<HashMap<String, Arc<CheckedNode>>>,
    lookups: Option<Mutex<Lookups>>,
}

impl CheckedNodes {
    pub(crate) fn add(&mut self, node: Arc<CheckedNode>) {
        Arc::make_mut(&mut self.nodes).insert(node.whole.name.clone(), node);
    }

    /// Only what `NodeShape` keeps of it.
    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.find(name).map(|found| &found.shape.node)
    }

    pub(crate) fn column(&self, node: &str, name: &str) -> Option<&Column> {
        let found = self.find(node)?;
        found.shape.node.columns.get(found.position(name)?)
    }

    /// This is not recorded, so it must not be used to type a rule.
    pub(crate) fn whole_node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|found| &found.whole)
    }

    /// Also returns what `work` has asked about these nodes.
    pub(crate) fn record<T>(&self, work: impl FnOnce(&CheckedNodes) -> T) -> (T, Lookups) {
        let recording = CheckedNodes { nodes: Arc::clone(&self.nodes), lookups: Some(Mutex::default()) };
        let result = work(&recording);
        (result, recording.lookups.unwrap_or_default().into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn gives_same_answers(&self, Lookups { shapes, flows }: &Lookups) -> bool {
        let flow = |node: &String, column: &String| self.nodes.get(node)?.flow(column);
        shapes.iter().all(|(name, shape)| self.nodes.get(name).map(|found| &found.shape) == shape.as_ref())
            && flows.iter().all(|((node, column), earlier)| flow(node, column) == earlier.as_ref())
    }

    fn find(&self, name: &str) -> Option<&CheckedNode> {
        let found = self.nodes.get(name);
        self.note(|lookups| drop(lookups.shapes.insert(name.to_owned(), found.map(|own| Arc::clone(&own.shape)))));
        found.map(Arc::as_ref)
    }

    fn note(&self, add: impl FnOnce(&mut Lookups)) {
        if let Some(lookups) = &self.lookups {
            add(&mut lookups.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}

impl TableResolver for CheckedNodes {
    fn table(&self, name: &str) -> Option<ResolvedTable> {
        self.find(name).map(|found| found.shape.table().clone())
    }
}

impl InputFacts for CheckedNodes {
    fn input(&self, name: &str) -> Option<(&Node, &NodeFacts)> {
        self.find(name).map(|found| (&found.shape.node, &found.shape.facts))
    }

    fn flow(&self, node: &str, column: &str) -> Option<&Flow> {
        let found = self.nodes.get(node).and_then(|found| found.flow(column));
        self.note(|lookups| drop(lookups.flows.insert((node.to_owned(), column.to_owned()), found.cloned())));
        found.map(Arc::as_ref)
    }
}
