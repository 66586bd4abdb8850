//! The questions that the checker and the optimiser ask about the keys of a plan.

use std::collections::HashSet;

use datafusion_expr::{Expr, LogicalPlan};
use elt_plan::Node;

use super::dependencies::Variable;
use super::operators::walk;
use super::relation::{RowFacts, variables};
use super::values::values_of;
use super::walker::{GrainWalker, Repetition, Visit};
use crate::analysis::facts::{InputFacts, NodeFacts};
use crate::analysis::flow::Flow;

/// What is known about a plan's result. Columns are identified by their index.
pub(crate) struct Grain {
    pub(crate) result: RowFacts,
    pub(crate) repetitions: Vec<Repetition>,
}

impl Grain {
    pub(crate) fn of(plan: &LogicalPlan, inputs: &dyn InputFacts, observer: &mut dyn FnMut(Visit)) -> Grain {
        let mut walker = GrainWalker::new(inputs, walk);
        walker.observer = Some(observer);
        let mut result = walker.relation(plan);
        // If two columns have the same variable, the second gets its own, so that a key is found under both names.
        let mut seen = HashSet::new();
        for (index, first) in result.variables().into_iter().enumerate().filter(|(_, own)| !seen.insert(*own)) {
            let second = walker.variable();
            result.columns[index].variable = second;
            result.depend(vec![first], vec![second], true);
            result.depend(vec![second], vec![first], true);
        }
        Grain { result, repetitions: walker.repetitions }
    }

    pub(crate) fn is_present(&self, column: usize) -> bool {
        self.result.columns.get(column).is_some_and(|value| value.is_present)
    }

    pub(crate) fn is_unique(&self, columns: &[usize]) -> bool {
        let start = columns.iter().map(|&column| self.result.columns[column].variable);
        self.result.closure(true).of(start).contains(&self.result.row)
    }

    /// The keys among `columns`, each with its columns in that order. An empty key means that there is at most one row.
    pub(crate) fn keys(&self, columns: &[usize], must_be_sure: bool) -> Vec<Vec<usize>> {
        let variable = |column: &usize| self.result.columns[*column].variable;
        let keys = self.result.closure(must_be_sure).keys(columns.iter().map(variable).collect(), self.result.row);
        let in_order = |key: Vec<Variable>| {
            let mut parts: HashSet<Variable> = key.into_iter().collect();
            columns.iter().filter(|column| parts.remove(&variable(column))).copied().collect()
        };
        keys.into_iter().map(in_order).collect()
    }
}

/// Whether it is proved that no two rows of `plan` agree on all of `expressions`. Null agrees with null. With no
/// expressions, this asks whether the plan has at most one row. `node` finds the scanned tables, for their proved keys.
pub(crate) fn is_unique<'n>(plan: &LogicalPlan, expressions: &[Expr], node: &dyn Fn(&str) -> Option<&'n Node>) -> bool {
    /// Only the checker has `NodeFacts`. They never prove anything, so empty ones are enough here.
    struct Nodes<'f, 'n>(&'f dyn Fn(&str) -> Option<&'n Node>, NodeFacts);
    impl InputFacts for Nodes<'_, '_> {
        fn input(&self, name: &str) -> Option<(&Node, &NodeFacts)> {
            Some((self.0(name)?, &self.1))
        }

        fn flow(&self, _: &str, _: &str) -> Option<&Flow> {
            None
        }
    }
    let inputs = Nodes(node, NodeFacts::default());
    let mut walker = GrainWalker::new(&inputs, walk);
    let mut relation = walker.relation(plan);
    let values = values_of(&mut walker, expressions, plan.schema(), &mut relation);
    relation.closure(true).of(variables(&values)).contains(&relation.row)
}
