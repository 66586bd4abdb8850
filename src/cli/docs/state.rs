//! The state that the page shows for each node. It follows `elt run` and `elt status`, as far as the lake and the ledger tell.

use std::collections::HashMap;

use elt::State;
use elt_compiler::internal::{Node, NodeKind, Pipeline};
use elt_runtime::internal::Standing;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Serialize)]
pub(super) struct Shown {
    /// The class that gives it its colour.
    state: &'static str,
    word: &'static str,
    reason: Option<String>,
    error: Option<String>,
    /// The failed nodes that keep it from running.
    #[serde(rename = "blockedBy")]
    blocked_by: Vec<String>,
}

impl Shown {
    fn new(state: &'static str, word: &'static str) -> Shown {
        Shown { state, word, reason: None, error: None, blocked_by: Vec::new() }
    }

    fn because(self, reason: impl Into<String>) -> Shown {
        Shown { reason: Some(reason.into()), ..self }
    }
}

/// Takes the nodes in the plan's order, each after its inputs.
pub(super) struct States<'a> {
    pub(super) pipeline: &'a Pipeline,
    /// Each node's last runs, the oldest first.
    pub(super) turns: &'a HashMap<String, Vec<Value>>,
    /// For each node, the failed nodes that its readers wait for.
    pub(super) blockers: HashMap<String, Vec<String>>,
}

impl States<'_> {
    pub(super) fn next(&mut self, node: &Node, standing: &Standing) -> Option<Shown> {
        if let NodeKind::External(_) = node.kind {
            return None;
        } else if !node.schedule.enabled {
            return Some(Shown::new("idle", "Disabled"));
        }
        let mut blocked_by: Vec<String> =
            node.inputs().iter().filter_map(|input| self.blockers.get(input)).flatten().cloned().collect();
        blocked_by.sort();
        blocked_by.dedup();
        let shown = match blocked_by.as_slice() {
            names if names.is_empty() || node.schedule.manual => self.own_state(node, standing),
            names => {
                let reason = format!("`{}` failed", names.join("`, `"));
                Shown { blocked_by, ..Shown::new("blocked", "Blocked").because(reason) }
            }
        };
        // A run passes over a manual node, which then holds nothing back.
        if !node.schedule.manual {
            let blockers = if shown.state == "failed" { vec![node.name.clone()] } else { shown.blocked_by.clone() };
            self.blockers.insert(node.name.clone(), blockers);
        }
        Some(shown)
    }

    fn own_state(&self, node: &Node, standing: &Standing) -> Shown {
        let last = self.turns.get(&node.name).and_then(|turns| turns.last());
        let status = last.and_then(|turn| turn["status"].as_str());
        let report =
            standing.report.as_ref().map(|report| (report.state, self.pipeline.shareable(node, &report.reason)));
        // The lake says nothing of a source, a sink or an external's files.
        let is_external =
            |name: &String| self.pipeline.node(name).is_some_and(|input| matches!(input.kind, NodeKind::External(_)));
        let is_in_lake = node.rule().is_some() && !node.inputs().iter().any(is_external);
        // A missing secret or a wrong time stops a rule before it reads anything, and the lake does not show that.
        let was_refused = standing.has_last_error
            && last.is_some_and(|turn| {
                turn["status"] == "failed" && turn["never_started"] == true && turn["is_of_this_plan"] == true
            });
        match (report, status) {
            (Some((State::Failed, error)), _) => Shown { error: Some(error), ..Shown::new("failed", "Failed") },
            (Some((State::Fresh, _)), _) if is_in_lake && !was_refused => Shown::new("succeeded", "Fresh"),
            (_, Some("failed")) if standing.has_last_error => {
                let error = last.and_then(|turn| turn["error"].as_str()).map(str::to_owned);
                Shown { error, ..Shown::new("failed", "Failed") }
            }
            (_, Some("running")) => Shown::new("running", "Running"),
            (Some((State::Stale | State::Blocked, reason)), _) => Shown::new("stale", "Stale").because(reason),
            (_, Some("abandoned")) if standing.has_last_error => Shown::new("stale", "Interrupted"),
            (Some(_), _) if node.rule().is_some() => Shown::new("succeeded", "Built"),
            (_, None) => Shown::new("idle", "No run recorded"),
            _ => match (self.later_input(node, last.filter(|turn| turn["status"] == "succeeded")), &node.kind) {
                (Some(input), _) => Shown::new("stale", "Behind").because(format!("`{input}` was written later")),
                (_, NodeKind::Stream(_)) => Shown::new("succeeded", "Landed"),
                (_, NodeKind::Publish(_)) => Shown::new("succeeded", "Published"),
                _ => Shown::new("succeeded", "Built"),
            },
        }
    }

    /// An input that was written after the node's `last` run.
    fn later_input<'n>(&self, node: &'n Node, last: Option<&Value>) -> Option<&'n String> {
        let finish = last?["finish"].as_i64();
        let is_later = |turn: &Value| turn["done"].as_i64() > Some(0) && turn["start"].as_i64() > finish;
        node.inputs().iter().find(|input| self.turns.get(*input).is_some_and(|turns| turns.iter().any(is_later)))
    }
}
