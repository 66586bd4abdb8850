//! Types all rules, each after its inputs, and puts the plan's nodes in that order.

use std::sync::Arc;

use elt_plan::{Node, NodeKind};

use super::files::file_of;
use super::parallel::Workers;
use super::publish::publish_node;
use super::reuse::{Cache, CachedRule};
use super::rule::DeclaredRule;
use super::typing::{TypedRule, type_rule};
use crate::checker::{CheckedNode, CheckedNodes, Checker};

/// A node of the plan, with the publishes that follow it.
pub(super) struct FinishedNode {
    node: Arc<CheckedNode>,
    /// As `Rule::step_offsets`.
    step_offsets: Vec<(String, usize)>,
    publishes: Vec<Node>,
}

impl FinishedNode {
    pub(super) fn of_dataset(node: Arc<CheckedNode>) -> FinishedNode {
        FinishedNode { node, step_offsets: Vec::new(), publishes: Vec::new() }
    }

    pub(super) fn into_nodes(self) -> impl Iterator<Item = Node> {
        let mut node = self.node.into_whole();
        if let NodeKind::L1(rule) | NodeKind::L2(rule) = &mut node.kind {
            rule.step_offsets = self.step_offsets;
        }
        std::iter::once(node).chain(self.publishes)
    }
}

/// No rule reads another of its own level. Those that pass their checks are added to `checked`.
pub(super) fn type_levels(
    checker: &mut Checker,
    levels: Vec<Vec<&DeclaredRule>>,
    checked: &mut CheckedNodes,
    mut cache: Option<&mut Cache>,
) -> Vec<FinishedNode> {
    let params = Arc::new(checker.pipeline.params.clone());
    let (mut workers, mut finished) = (Workers::default(), Vec::new());
    for mut level in levels {
        // Any error would only follow from that of the input.
        level.retain(|rule| rule.inputs.iter().all(|input| checked.node(&input.value).is_some()));
        let known = Vec::from_iter(level.iter().map(|rule| cache.as_ref()?.find(checker, rule, checked)));
        let unknown = Vec::from_iter(level.iter().zip(&known).filter(|(_, own)| own.is_none()).map(|(rule, _)| *rule));
        let is_kept = cache.is_some();
        let results = workers.map(checker, &unknown, |checker, rule| {
            let mut work = |checked: &CheckedNodes| type_rule(checker, rule, checked, &params);
            if is_kept { checked.record(work) } else { (work(checked), Default::default()) }
        });

        let (mut results, mut passed) = (results.into_iter(), Vec::new());
        for (rule, known) in level.into_iter().zip(known) {
            let just_typed = || {
                let ((typed, lookups), problems) = results.next()?;
                if let Some(cache) = &mut cache {
                    cache.keep(rule, CachedRule::new(checker, rule, lookups, typed.clone(), problems.clone()));
                }
                Some((typed, problems))
            };
            let (typed, problems) = known.or_else(just_typed).unwrap_or_default();
            problems.into_iter().for_each(|problem| checker.report(problem));
            passed.extend(typed.filter(|_| rule.is_valid).map(|typed| (rule, typed)));
        }
        for (rule, typed) in passed {
            checked.add(Arc::clone(&typed.node));
            finished.push(finish(checker, rule, typed));
        }
    }
    finished
}

fn finish(checker: &mut Checker, rule: &DeclaredRule, TypedRule { node, statements }: TypedRule) -> FinishedNode {
    let offset = |index: usize| {
        let span = rule.steps[index].keyword.span;
        let file = file_of(checker, span);
        (checker.files[file].path().to_owned(), span.start - checker.bases[file])
    };
    let step_offsets = statements.into_iter().map(offset).collect();
    let publishes = rule.publishes.iter().filter_map(|publish| publish_node(checker, &node.whole, publish)).collect();
    FinishedNode { node, step_offsets, publishes }
}
