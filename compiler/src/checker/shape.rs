//! What the rules that read a node can see of it.

use std::sync::{Arc, OnceLock};

use datafusion_expr::logical_plan::builder::LogicalTableSource;
use elt_plan::{Node, NodeKind, RefreshPlan, Refreshability, Rule, RuleLineage, Step, arrow_schema};

use crate::analysis::{Flow, NodeFacts};
use crate::sql::ResolvedTable;

/// A node without the parts that most edits change, such as its SQL and its lineage.
pub(super) struct NodeShape {
    pub(super) node: Node,
    /// Its flows have only their labels.
    pub(super) facts: NodeFacts,
    table: OnceLock<ResolvedTable>,
    json: OnceLock<Option<String>>,
}

impl NodeShape {
    pub(super) fn new(whole: &Node, mut facts: NodeFacts) -> NodeShape {
        let kind = match &whole.kind {
            NodeKind::L1(rule) => NodeKind::L1(shape_of_rule(rule)),
            NodeKind::L2(rule) => NodeKind::L2(shape_of_rule(rule)),
            other => other.clone(),
        };
        let (columns, key, schedule) = (whole.columns.clone(), whole.key.clone(), whole.schedule.clone());
        let node = Node { name: whole.name.clone(), doc: None, kind, columns, key, schedule };
        facts.flows = facts.flows.iter().map(|flow| Arc::new(Flow::only_labels(flow))).collect();
        NodeShape { node, facts, table: OnceLock::new(), json: OnceLock::new() }
    }

    pub(super) fn table(&self) -> &ResolvedTable {
        self.table.get_or_init(|| {
            let hidden = self.node.hidden_columns();
            let source = Arc::new(LogicalTableSource::new(arrow_schema(&self.node.columns, hidden)));
            ResolvedTable { source, hidden }
        })
    }

    fn json(&self) -> Option<&str> {
        self.json.get_or_init(|| serde_json::to_string(&self.node).ok()).as_deref()
    }
}

impl PartialEq for NodeShape {
    fn eq(&self, other: &NodeShape) -> bool {
        std::ptr::eq(self, other) || self.json().is_some() && self.json() == other.json() && self.facts == other.facts
    }
}

fn shape_of_rule(rule: &Rule) -> Rule {
    let is_seen =
        |step: &&Step| matches!(step, Step::Keyed(_) | Step::Snapshot(_) | Step::Reference(_) | Step::Lookup(_));
    let appends = |plan: &RefreshPlan| RefreshPlan { usually_appends: plan.usually_appends, ..RefreshPlan::default() };
    Rule {
        inputs: rule.inputs.iter().filter(|input| rule.consults(input)).cloned().collect(),
        steps: rule.steps.iter().filter(is_seen).cloned().collect(),
        other_keys: rule.other_keys.clone(),
        strategy: rule.strategy,
        refreshability: rule.refresh_plan().map(appends).map(Refreshability::Possible),
        step_offsets: Vec::new(),
        rejects: rule.rejects,
        partition_by: Vec::new(),
        slicing: None,
        key_is_proved: false,
        withheld: Vec::new(),
        labelled: Vec::new(),
        only_copies_labelled: false,
        lineage: RuleLineage::default(),
        params: Vec::new(),
        uses_now: false,
        is_ordered: false,
        refresh: Default::default(),
        assertions: Vec::new(),
        fingerprint: String::new(),
    }
}
