//! Types a rule step by step, once its inputs have been typed.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_grammar::internal::StatementKind;
use elt_plan::{Node, Param};

use super::allow::{Allowances, apply_allowances, check_allowances};
use super::assertions::add_assertions;
use super::files::is_in_sql_file;
use super::labels::check_labels;
use super::result::build_node;
use super::rule::DeclaredRule;
use super::slice::check_slicing;
use crate::analysis::NodeFacts;
use crate::checker::{CheckedNode, CheckedNodes, Checker};
use crate::lints::LoweredStatement;
use crate::sql::Scope;
use crate::steps::{Placement, RuleBuilder, syntax_of};

#[derive(Clone)]
pub(super) struct TypedRule {
    pub(super) node: Arc<CheckedNode>,
    /// For each planned step, the index of its statement in `DeclaredRule::steps`.
    pub(super) statements: Vec<usize>,
}

/// `None` if the rule's steps, its result or its assertions are wrong. `checked` must have its inputs.
pub(super) fn type_rule(
    checker: &mut Checker,
    declared: &DeclaredRule,
    checked: &CheckedNodes,
    params: &Arc<BTreeMap<String, Param>>,
) -> Option<TypedRule> {
    let (before, first_problem) = (checker.errors, checker.problems.len());
    let allowed = check_allowances(checker, declared.body.block, &declared.inputs);
    let mut node = typed_node(checker, declared, checked, params, &allowed);
    if let Some((own, facts, _)) = &mut node
        && add_assertions(checker, &declared.assertions, (own, facts), checked, params).is_none()
    {
        node = None;
    }
    apply_allowances(checker, first_problem, declared.body.block, &allowed, declared.name.span);
    // Named steps may be valid in one rule and not in another, so the message names the rule.
    let own = declared.name.span.start..declared.body.block.end;
    for index in first_problem..checker.problems.len() {
        let span = checker.problems[index].span;
        if !own.contains(&span.start) && !is_in_sql_file(checker, span) {
            checker.problems[index].message += &format!(", where `{}` uses these steps", declared.name.full());
        }
    }
    let (node, facts, statements) = node.filter(|_| checker.errors == before)?;
    Some(TypedRule { node: CheckedNode::new(node, facts), statements })
}

fn typed_node(
    checker: &mut Checker,
    declared: &DeclaredRule,
    checked: &CheckedNodes,
    params: &Arc<BTreeMap<String, Param>>,
    allowed: &Allowances,
) -> Option<(Node, NodeFacts, Vec<usize>)> {
    let before = checker.errors;
    let (start, others) = declared.steps.split_first()?;
    let scope = Scope { catalog: checked, params: Arc::clone(params), now: None, secrets: BTreeMap::new() };
    let sliced = match declared.body.statement("slice") {
        Some(statement) => Some(check_slicing(checker, declared, statement, checked)?),
        None => None,
    };
    let scope = scope.sliced(sliced.as_ref().map(|sliced| &sliced.slicing), None);
    let mut builder = RuleBuilder::new(scope, checked, declared.is_l1, allowed.empty);
    (syntax_of(&start.keyword.value)?.check)(checker, &mut builder, start)?;
    builder.check_size(checker, others.len(), declared.name.span)?;
    let mut lowered = vec![LoweredStatement::new(start, &builder.lowering.plan)];
    let mut statements = vec![0; builder.steps.len()];
    for (index, statement) in (1..).zip(others) {
        let syntax = syntax_of(&statement.keyword.value);
        for column in statement.arguments().iter().flat_map(|arguments| &arguments.returns) {
            check_labels(checker, column);
        }
        if matches!(statement.kind, StatementKind::Unknown | StatementKind::Broken) {
            syntax.filter(|syntax| syntax.keeps_columns)?;
        // A second `from` or `sql` has been reported as a duplicate.
        } else if let Some(syntax) = syntax.filter(|syntax| syntax.placement != Placement::First) {
            (syntax.check)(checker, &mut builder, statement)?;
            lowered.push(LoweredStatement::new(statement, &builder.lowering.plan));
            statements.resize(builder.steps.len(), index);
        }
    }
    let (node, facts) =
        build_node(checker, declared, &builder, sliced.as_ref(), allowed, &lowered, checker.errors == before)?;
    Some((node, facts, statements))
}
