//! Detects fan-out: a `sum` or `avg` over rows that a join has repeated.

use std::sync::Arc;

use datafusion_common::{DFSchema, Span};
use datafusion_expr::Expr;
use elt_plan::BATCH;

use super::conditions::learn_condition;
use super::dependencies::{Closure, Variable};
use super::relation::{JoinedPart, RowFacts, UnionColumn, ValueFacts, tables};
use super::values::values_of;
use super::walker::{GrainWalker, Repetition};
use crate::alias::unaliased;

/// Checks an aggregate or a window function for fan-out, and returns its arguments.
pub(super) fn check_total(
    walker: &mut GrainWalker,
    call: &Expr,
    groups: &[Variable],
    schema: &DFSchema,
    relation: &mut RowFacts,
) -> Vec<ValueFacts> {
    let (function, arguments, is_distinct, filter) = match unaliased(call) {
        Expr::AggregateFunction(call) => {
            (call.func.name(), &call.params.args, call.params.distinct, &call.params.filter)
        }
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args, call.params.distinct, &call.params.filter),
        _ => return Vec::new(),
    };
    let values = values_of(walker, arguments, schema, relation);
    let ("sum" | "avg", [value], false) = (function, values.as_slice(), is_distinct) else { return values };
    // What the call's `filter` implies holds only for this call.
    let (known, columns) = (relation.dependencies.len(), filter.as_ref().map(|_| relation.columns.clone()));
    filter.iter().for_each(|filter| learn_condition(walker, filter, schema, relation));
    // The mean of equal values is that value, however often each is taken.
    let is_mean_of_one_value =
        || function == "avg" && relation.closure(false).of(groups.iter().copied()).contains(&value.variable);
    if let Some(repetition) = repetition(relation, &value.owners, groups).filter(|_| !is_mean_of_one_value()) {
        let spans = arguments[0].column_refs().into_iter().filter_map(|column| column.spans().first());
        let span = Span::union_iter(spans).filter(|_| !schema.has_column_with_unqualified_name(BATCH));
        walker.repetitions.push(Repetition { function: function.to_owned(), span, ..repetition });
    }
    relation.dependencies.truncate(known);
    if let Some(columns) = columns {
        relation.columns = columns;
    }
    values
}

/// Whether one group can have a row of the `owners` more than once.
pub(crate) fn repetition(relation: &RowFacts, owners: &[Arc<JoinedPart>], groups: &[Variable]) -> Option<Repetition> {
    // Literal rows, as in `values`, belong to no table.
    if owners.iter().all(|owner| owner.tables.is_empty()) {
        return None;
    }
    // The usual case needs no closure, which would make thousands of sums take quadratic time.
    if owners.iter().any(|owner| owner.row == relation.row && owner.branches.is_none()) {
        return None;
    }
    let closure = Closure::new(&relation.dependencies);
    let start = || owners.iter().map(|owner| owner.row).chain(groups.iter().copied());
    let known = closure.of(start());
    if known.contains(&relation.row) {
        return in_branches(&closure, owners, groups);
    }
    let unkeyed = || relation.parts.iter().filter(|part| !part.has_key && !known.contains(&part.row));
    let at_best = closure.of(start().chain(unkeyed().map(|part| part.row)));
    let is_keyed = owners.iter().all(|owner| owner.has_key);
    let (repeating, is_certain) = match relation.parts.iter().find(|part| !at_best.contains(&part.row)) {
        Some(part) => (part, is_keyed),
        // A table without a key that refers to another table's key usually has many rows for each of those.
        None => {
            (unkeyed().find(|part| !part.tables.is_empty() && closure.of([part.row]).contains(&owners[0].row))?, false)
        }
    };
    let finest = owners.iter().max_by_key(|owner| closure.of([owner.row]).len())?;
    let mut summed = finest.tables.clone();
    summed.extend(tables(owners).into_iter().filter(|table| !finest.tables.contains(table)));
    let (is_grouped, repeating) = (finest.is_grouped, repeating.tables.clone());
    Some(Repetition { function: String::new(), summed, is_grouped, repeating, is_certain, span: None })
}

fn in_branches(outer: &Closure, owners: &[Arc<JoinedPart>], groups: &[Variable]) -> Option<Repetition> {
    let row = owners.first()?.row;
    let columns = owners.iter().map(|owner| owner.branches.as_ref().filter(|_| owner.row == row));
    let columns: Vec<&UnionColumn> = columns.collect::<Option<_>>()?;
    let (UnionColumn { relations, variables, .. }, grouped) = (columns[0], outer.of(groups.iter().copied()));
    relations.iter().find_map(|branch| {
        let pairs = || branch.columns.iter().map(|value| value.variable).zip(variables.iter().copied());
        let owners: Vec<_> = columns.iter().flat_map(|own| branch.columns[own.column].owners.clone()).collect();
        let inner: Vec<Variable> =
            pairs().filter(|(_, outer)| grouped.contains(outer)).map(|(inner, _)| inner).collect();
        // An operator above the union may remove the repeated rows again.
        let known = Closure::new(&branch.dependencies).of(owners.iter().map(|owner| owner.row).chain(inner.clone()));
        let determined = pairs().filter(|(inner, _)| known.contains(inner)).map(|(_, outer)| outer);
        let is_deduplicated = outer.of(determined.chain(groups.iter().copied())).contains(&row);
        if is_deduplicated { None } else { repetition(branch, &owners, &inner) }
    })
}
