//! Passes each node of a plan to the module for its kind, and handles the simple kinds itself.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::{Distinct, Expr, FetchType, LogicalPlan, Unnest};
use elt_plan::{Keyed, KeyedKind, VALID_FROM};

use super::conditions::learn_condition;
use super::dependencies::{Dependency, Variable};
use super::groups::{group, pick, walk_aggregate, walk_window};
use super::joins::walk_join;
use super::relation::{JoinedPart, RowFacts, ValueRole, named, tables, variables};
use super::scans::walk_scan;
use super::unions::{walk_union, walk_values};
use super::values::values_of;
use super::walker::{GrainWalker, Visit};
use crate::alias::unaliased;
use crate::analysis::inspect::extension;
use crate::lower::{KeyedNode, OnFailure, RowCheckNode};
use crate::python_node::PythonNode;

pub(super) fn walk(walker: &mut GrainWalker, plan: &LogicalPlan) -> RowFacts {
    match (plan, plan.inputs().as_slice()) {
        (LogicalPlan::TableScan(scan), _) => walk_scan(walker, scan),
        (LogicalPlan::Join(join), _) => walk_join(walker, join),
        (LogicalPlan::Union(union), _) => walk_union(walker, union),
        (LogicalPlan::Values(values), _) => walk_values(walker, values),
        (LogicalPlan::Subquery(lateral), _) => walker.relation(&lateral.subquery),
        (_, [input]) => {
            let relation = walker.relation(input);
            walker.show(Visit::Input { plan, schema: input.schema(), rows: &relation });
            walk_operator(walker, plan, input.schema(), relation)
        }
        (_, inputs) => {
            let inputs: Vec<RowFacts> = inputs.iter().map(|input| walker.relation(input)).collect();
            let parts: Vec<_> = inputs.iter().flat_map(|input| input.parts.clone()).collect();
            let is_single = matches!(plan, LogicalPlan::EmptyRelation(_));
            let mut relation = walker.new_relation(plan.schema(), tables(&parts), is_single);
            if is_single {
                relation.depend(Vec::new(), vec![relation.row], true);
            } else if matches!(plan, LogicalPlan::RecursiveQuery(query) if query.is_distinct) {
                relation.depend(relation.variables(), vec![relation.row], false);
            }
            relation
        }
    }
}

fn walk_operator(walker: &mut GrainWalker, plan: &LogicalPlan, schema: &DFSchema, mut relation: RowFacts) -> RowFacts {
    match plan {
        LogicalPlan::Projection(projection) => {
            relation.columns = values_of(walker, &projection.expr, schema, &mut relation)
        }
        LogicalPlan::Filter(filter) => learn_condition(walker, &filter.predicate, schema, &mut relation),
        LogicalPlan::Aggregate(aggregate) => return walk_aggregate(walker, aggregate, relation),
        LogicalPlan::Window(window) => walk_window(walker, window, &mut relation),
        LogicalPlan::Unnest(unnest) => walk_unnest(walker, unnest, &mut relation),
        LogicalPlan::Distinct(Distinct::All(_)) => {
            let columns = relation.columns.clone();
            group(&mut relation, columns);
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let on = values_of(walker, &distinct.on_expr, schema, &mut relation);
            relation.columns = values_of(walker, &distinct.select_expr, schema, &mut relation);
            pick(&mut relation, variables(&on));
        }
        LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(..=1)))) => {
            pick(&mut relation, Vec::new());
        }
        // A script may repeat or change any row, so no key survives it.
        _ if extension::<PythonNode>(plan).is_some() => {
            return walker.new_relation(plan.schema(), tables(&relation.parts), false);
        }
        _ => {}
    }
    if let Some(keep) = extension::<RowCheckNode>(plan).filter(|keep| !matches!(keep.verdict, OnFailure::Warn(_))) {
        learn_condition(walker, &keep.condition, schema, &mut relation);
    }
    match extension(plan) {
        Some(KeyedNode { keyed, .. }) => walk_keyed(walker, keyed, plan.schema(), relation),
        None => relation,
    }
}

fn walk_keyed(walker: &mut GrainWalker, keyed: &Keyed, schema: &DFSchema, mut input: RowFacts) -> RowFacts {
    input.columns.truncate(input.columns.len().saturating_sub(KeyedNode::MARKS));
    if keyed.kind == KeyedKind::Dedupe {
        input.depend(named(&input, schema, &keyed.by), vec![input.row], true);
        return input;
    }
    // The table's rows come from many batches, so a dependency of the input is only likely to hold for them.
    let mut relation = walker.new_relation(schema, tables(&input.parts), true);
    let is_history = keyed.kind == KeyedKind::History;
    let rows: HashSet<Variable> = input.parts.iter().map(|part| part.row).chain([input.row]).collect();
    for Dependency { from, to, .. } in input.dependencies {
        // A history has several versions for each key of its input.
        if !is_history || !to.iter().any(|variable| rows.contains(variable)) {
            relation.depend(from, to, false);
        }
    }
    for (before, after) in variables(&input.columns).into_iter().zip(relation.variables()) {
        relation.depend(vec![before], vec![after], false);
        relation.depend(vec![after], vec![before], false);
    }
    let time = is_history.then(|| VALID_FROM.to_owned());
    for (time, is_sure) in [(&time, true)].into_iter().chain(keyed.at.is_some().then_some((&keyed.at, false))) {
        let key: Vec<String> = keyed.by.iter().chain(time).cloned().collect();
        relation.depend(named(&relation, schema, &key), vec![relation.row], is_sure);
    }
    relation
}

fn walk_unnest(walker: &mut GrainWalker, unnest: &Unnest, relation: &mut RowFacts) {
    let (input, parent, position) = (std::mem::take(&mut relation.columns), relation.row, walker.variable());
    if !unnest.list_type_columns.is_empty() {
        relation.row = walker.variable();
        relation.depend(vec![parent, position], vec![relation.row], true);
        relation.depend(vec![relation.row], vec![parent, position], true);
        // This does not count as fan-out, since the purpose of `unnest` is to have a row for each element.
        relation.parts.push(Arc::new(JoinedPart::new(position, Vec::new(), false)));
    }
    let are_even = are_even(unnest);
    for &index in &unnest.dependency_indices {
        let is_list = unnest.list_type_columns.iter().any(|(list, _)| *list == index);
        if !is_list && !unnest.struct_type_columns.contains(&index) {
            relation.columns.push(input[index].clone());
            continue;
        }
        let variable = walker.add_column(relation, relation.as_part(), false, ValueRole::Plain);
        if is_list && are_even && matches!(input[index].role, ValueRole::DistinctList) {
            relation.depend(vec![parent, variable], vec![position], true);
        }
    }
}

/// Whether lists that are unnested side by side have one length, as an `unpivot`'s do. Shorter ones are padded with
/// nulls.
fn are_even(unnest: &Unnest) -> bool {
    let length = |&(index, _): &(usize, _)| {
        let LogicalPlan::Projection(projection) = &*unnest.input else { return None };
        let Expr::ScalarFunction(call) = unaliased(&projection.expr[index]) else { return None };
        (call.name() == "make_array").then_some(call.args.len())
    };
    let lists = &unnest.list_type_columns;
    lists.len() == 1
        || lists.iter().all(|list| list.1.depth == 1 && length(list).is_some() && length(list) == length(&lists[0]))
}
