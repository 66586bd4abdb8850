//! `assert`: a query that must give no rows. It reads the rule's own table, so it is typed after the rule.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use elt_grammar::internal::{Block, Name, StatementKind};
use elt_plan::{Assertion, Node, NodeKind, Otherwise, Param, Rule, Step, split_column};

use crate::analysis::{Flow, InputFacts, NodeFacts, Trace};
use crate::checker::{CheckedNode, CheckedNodes, Checker};
use crate::diagnostic::{Code, Problem};
use crate::sql::{self, Expansion, ResolvedTable, Scope, SqlPurpose, TableResolver, Usage};

pub(super) const WARN_OR_FAIL: [(&str, Otherwise); 2] = [("warn", Otherwise::Warn), ("fail", Otherwise::Fail)];

pub(super) struct DeclaredAssertion<'a> {
    name: &'a Name,
    query: Expansion,
    otherwise: Otherwise,
    /// Each mention of a node other than the rule itself.
    pub(super) inputs: Vec<Name>,
}

/// `None` if any of them is wrong.
pub(super) fn declare_assertions<'a>(
    checker: &mut Checker,
    rule: &str,
    block: &'a Block,
) -> Option<Vec<DeclaredAssertion<'a>>> {
    let mut declared = Vec::new();
    for statement in &block.statements {
        let StatementKind::Assert { name, query, otherwise } = &statement.kind else { continue };
        let otherwise = checker.word(otherwise, &WARN_OR_FAIL);
        declared.push(checker.expand(query).and_then(|query| {
            let mut inputs = tables_in(checker, &query)?;
            inputs.retain(|input| input.value != rule);
            Some(DeclaredAssertion { name, query, otherwise: otherwise?, inputs })
        }));
    }
    declared.into_iter().collect()
}

/// Each mention of a table in a query, with its span.
pub(super) fn tables_in(checker: &mut Checker, query: &Expansion) -> Option<Vec<Name>> {
    query.tables().map_err(|problem| checker.report(problem)).ok()
}

/// `None` if an assertion is wrong, or reads a node that is.
pub(super) fn add_assertions(
    checker: &mut Checker,
    declared: &[DeclaredAssertion],
    (node, facts): (&mut Node, &NodeFacts),
    others: &CheckedNodes,
    params: &Arc<BTreeMap<String, Param>>,
) -> Option<()> {
    if declared.is_empty() {
        return Some(());
    }
    let mut tables = TablesWithOwn { own: CheckedNodes::default(), others };
    tables.own.add(CheckedNode::new(node.clone(), facts.clone()));
    let (NodeKind::L1(rule) | NodeKind::L2(rule)) = &mut node.kind else { return None };
    let scope = Scope { catalog: &tables, params: Arc::clone(params), now: None, secrets: BTreeMap::new() };
    let mut names: HashSet<&str> = rule.steps.iter().filter_map(Step::expectation).collect();
    let mut typed = Vec::new();
    for assertion in declared {
        let Name { value: name, span } = assertion.name;
        if !names.insert(name) {
            let message = format!("this rule has an assertion or an expectation `{name}` already");
            checker.report(Problem::new(Code::Duplicate, *span, message).help("rename one"));
        }
        typed.push(type_assertion(checker, assertion, rule, &tables, &scope));
    }
    rule.assertions = typed.into_iter().collect::<Option<_>>()?;
    Some(())
}

fn type_assertion(
    checker: &mut Checker,
    DeclaredAssertion { name, query, otherwise, inputs }: &DeclaredAssertion,
    rule: &Rule,
    tables: &TablesWithOwn,
    scope: &Scope,
) -> Option<Assertion> {
    inputs.iter().try_for_each(|input| tables.others.node(&input.value).map(drop))?;
    let mut usage = Usage::default();
    // Its rows are not stored, so they need not be the same each time.
    let plan = match sql::plan_query(&query.text, scope, SqlPurpose::AdHoc, &mut usage) {
        Ok(plan) => plan,
        Err(problems) => {
            for problem in problems {
                let is_within = problem.span.start < problem.span.end && problem.span.end <= query.text.len();
                checker.report(if is_within {
                    query.relocate(problem)
                } else {
                    Problem { span: name.span, ..problem }
                });
            }
            return None;
        }
    };
    // A value that the rule labels or redacts must not show where the assertion takes it from an input either.
    let is_private_input = |source: &Arc<str>| {
        split_column(source).is_some_and(|(node, column)| {
            tables.own.node(node).is_none() && rule.labelled.iter().chain(&rule.withheld).any(|own| own == column)
        })
    };
    let is_shown = |flow: &Arc<Flow>| {
        let whole = flow.whole();
        whole.labels.is_empty() && !whole.direct.iter().any(is_private_input)
    };
    let flows = Trace::of(&plan, tables).columns;
    Some(Assertion {
        name: name.value.clone(),
        query: query.normalised()?,
        otherwise: *otherwise,
        inputs: Vec::from_iter(inputs.iter().map(|input| input.value.clone()).collect::<BTreeSet<_>>()),
        withheld: (0..plan.schema().fields().len()).filter(|&index| !flows.get(index).is_some_and(is_shown)).collect(),
        params: Vec::from_iter(usage.params),
        uses_now: usage.now,
    })
}

/// The nodes that have been checked, and the rule that is being checked.
struct TablesWithOwn<'a> {
    own: CheckedNodes,
    others: &'a CheckedNodes,
}

impl TableResolver for TablesWithOwn<'_> {
    fn table(&self, name: &str) -> Option<ResolvedTable> {
        self.own.table(name).or_else(|| self.others.table(name))
    }
}

impl InputFacts for TablesWithOwn<'_> {
    fn input(&self, name: &str) -> Option<(&Node, &NodeFacts)> {
        self.own.input(name).or_else(|| self.others.input(name))
    }

    fn flow(&self, node: &str, column: &str) -> Option<&Flow> {
        self.own.flow(node, column).or_else(|| self.others.flow(node, column))
    }
}
