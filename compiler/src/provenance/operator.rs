//! One operator of a rule, with the step that it belongs to.

use datafusion_common::Result;
use datafusion_expr::{Extension, LogicalPlan};
use elt_plan::{Rule, Step};

use super::engine::Fate;
use crate::lower::{KeyedNode, OnFailure, RowCheckNode};
use crate::optimiser::{Ids, Relation};
use crate::refresh::{Detached, has_no_effect, needs};

/// A relation, and the step to which the operator at its top belongs unless that is a node of our own.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) relation: Relation,
    pub(super) step: usize,
}

pub(super) struct Operator {
    /// A step that checks rows has become a filter.
    pub(super) own: Detached,
    pub(super) inputs: Vec<Part>,
    /// The columns that it needs of each input.
    pub(super) needs: Vec<Ids>,
    pub(super) step: usize,
    /// What becomes of a row that it drops, unless it is a join or a keyed step.
    pub(super) fate: Fate,
    /// Whether it passes its input on as it is.
    pub(super) has_no_effect: bool,
}

pub(super) struct Steps<'a> {
    pub(super) rule: &'a Rule,
    /// The step of each of the plan's own nodes, from the inputs up.
    pub(super) of_nodes: Vec<usize>,
}

impl Steps<'_> {
    pub(super) fn operator(&self, Part { mut relation, mut step }: Part, needed: &Ids) -> Result<Operator> {
        // All operators belong to the first step, except our own nodes and the join that is right below some of them.
        let mut below = [step, step];
        if extension(&relation).is_some() {
            step = self.of_node(&relation);
            below[0] = if self.consults_table(step) { step } else { 0 };
        } else if let Relation::Join { .. } = relation {
            below[1] = 0;
        }
        let (mut fate, mut only_warns) = (Fate::Filtered, false);
        if let Relation::Step { input, node, expressions } = &mut relation
            && let Some(check) = node.node.as_any().downcast_ref::<RowCheckNode>()
        {
            only_warns = matches!(check.verdict, OnFailure::Warn(_));
            fate = if check.verdict == OnFailure::Filter { Fate::Filtered } else { Fate::Rejected };
            let conditions = Vec::from_iter(expressions.pop().filter(|_| !only_warns));
            relation = Relation::Filter { input: std::mem::take(input), conditions };
        }
        let (needs, has_no_effect) = (needs(&relation, needed), only_warns || has_no_effect(&relation, needed));
        let (own, inputs) = Detached::from(relation)?;
        let part = |(index, relation): (usize, Relation)| Part { relation, step: below[index.min(1)] };
        Ok(Operator {
            own,
            inputs: inputs.into_iter().enumerate().map(part).collect(),
            needs,
            step,
            fate,
            has_no_effect,
        })
    }

    pub(super) fn consults_table(&self, step: usize) -> bool {
        matches!(self.rule.steps.get(step), Some(Step::Lookup(_) | Step::Reference(_)))
    }

    /// The step of the last node in a relation whose rows cannot be computed here, such as one that runs a program.
    pub(super) fn unknown_in(&self, relation: &Relation) -> Option<usize> {
        let mut found = None;
        relation.walk(&mut |part| {
            let node = extension(part).map(|own| own.node.as_any());
            if found.is_none() && node.is_some_and(|node| !node.is::<RowCheckNode>() && !node.is::<KeyedNode>()) {
                found = Some(self.of_node(part));
            }
        });
        found
    }

    fn of_node(&self, relation: &Relation) -> usize {
        let mut nodes = 0_usize;
        relation.walk(&mut |part| nodes += usize::from(extension(part).is_some()));
        self.of_nodes.get(nodes.saturating_sub(1)).copied().unwrap_or(0)
    }
}

fn extension(relation: &Relation) -> Option<&Extension> {
    match relation {
        Relation::Step { node, .. } => Some(node),
        Relation::Opaque { node, .. } => match &**node {
            // A series is no step.
            LogicalPlan::Extension(node) if !node.node.inputs().is_empty() => Some(node),
            _ => None,
        },
        _ => None,
    }
}
