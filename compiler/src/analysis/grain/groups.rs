//! The dependencies that hold among the rows of a grouping or a window.

use std::sync::Arc;

use datafusion_expr::{Aggregate, Expr, GroupingSet, Window, WindowFrame};

use super::dependencies::{Closure, Variable, VariableSet};
use super::determinism::has_float;
use super::fanout::check_total;
use super::presence;
use super::relation::{JoinedPart, RowFacts, ValueFacts, ValueRole, tables, variables};
use super::values::values_of;
use super::walker::GrainWalker;
use crate::alias::unaliased;
use crate::analysis::inspect::group_keys;

/// Aggregates that return one of their input values.
const PICK_ONE: &[&str] = &["any_value", "first_value", "last_value", "max", "min"];

/// Each group is treated as one of its rows, so every dependency of the input still holds.
pub(super) fn walk_aggregate(walker: &mut GrainWalker, aggregate: &Aggregate, mut relation: RowFacts) -> RowFacts {
    let schema = aggregate.input.schema();
    let has_sets = matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)]);
    let groups = values_of(walker, always_grouped(&aggregate.group_expr), schema, &mut relation);
    let totals =
        aggregate.aggr_expr.iter().map(|call| check_total(walker, call, &variables(&groups), schema, &mut relation));
    let totals: Vec<Vec<ValueFacts>> = totals.collect();
    let all_tables = tables(&relation.parts);
    if has_sets {
        return walker.new_relation(&aggregate.schema, all_tables, false);
    }
    let has_rows = !groups.is_empty();
    let determined = group(&mut relation, groups);
    for (call, arguments) in aggregate.aggr_expr.iter().zip(totals) {
        let own = tables(&arguments.iter().flat_map(|argument| argument.owners.clone()).collect::<Vec<_>>());
        let tables = if own.is_empty() { all_tables.clone() } else { own };
        let part = JoinedPart::grouped(relation.row, tables);
        let is_present = presence::of_total(unaliased(call), &arguments, has_rows);
        walker.add_column(&mut relation, part, is_present, ValueRole::Plain);
        // If the group holds only copies of one row, their `max` is still that row's value.
        if let (Expr::AggregateFunction(call), [argument]) = (unaliased(call), arguments.as_slice())
            && PICK_ONE.contains(&call.func.name())
            && !argument.owners.is_empty()
            && argument.owners.iter().all(|owner| determined.contains(&owner.row))
            && determined.contains(&argument.variable)
            && let Some(total) = relation.columns.last_mut()
        {
            total.owners = argument.owners.clone();
        }
    }
    relation
}

pub(super) fn walk_window(walker: &mut GrainWalker, window: &Window, relation: &mut RowFacts) {
    let schema = window.input.schema();
    for expression in &window.window_expr {
        let Expr::WindowFunction(call) = unaliased(expression) else {
            walker.add_column(relation, relation.as_part(), false, ValueRole::Plain);
            continue;
        };
        let over = &call.params;
        let partition = variables(&values_of(walker, &over.partition_by, schema, relation));
        let order = variables(&values_of(walker, over.order_by.iter().map(|key| &key.expr), schema, relation));
        let arguments = check_total(walker, expression, &partition, schema, relation);
        let is_whole = over.window_frame == WindowFrame::new(None) && order.is_empty();
        let is_present =
            presence::of_total(unaliased(expression), &arguments, presence::has_own_row(&over.window_frame));
        let is_rank = matches!(call.fun.name(), "row_number" | "rank" | "dense_rank");
        let role = if is_rank { ValueRole::Rank } else { ValueRole::Plain };
        let variable = walker.add_column(relation, relation.as_part(), is_present, role);
        let with_partition = [partition.as_slice(), &[variable]].concat();
        // `0.0` and `-0.0` are in different partitions.
        let is_sure = !over.partition_by.iter().any(|key| has_float(key, schema));
        match call.fun.name() {
            "row_number" => relation.depend(with_partition, vec![relation.row], is_sure),
            "rank" | "dense_rank" => relation.depend(with_partition, order, is_sure),
            "min" | "max" | "sum" | "avg" | "count" if is_whole => relation.depend(partition, vec![variable], is_sure),
            _ => {}
        }
    }
}

/// The expressions that every grouping set has.
fn always_grouped(groups: &[Expr]) -> Vec<&Expr> {
    match groups {
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
            sets.first().into_iter().flatten().filter(|group| sets.iter().all(|set| set.contains(group))).collect()
        }
        [Expr::GroupingSet(_)] => Vec::new(),
        // A key that is written twice is still one column.
        _ => group_keys(groups),
    }
}

/// Leaves one row for each value of `key`. Returns the variables that the key already determined before that.
pub(super) fn pick(relation: &mut RowFacts, key: Vec<Variable>) -> VariableSet {
    let known = Closure::new(&relation.dependencies).of(key.iter().copied());
    let picked = JoinedPart::grouped(relation.row, tables(&relation.parts));
    relation.parts.retain(|part| known.contains(&part.row));
    relation.parts.push(Arc::new(picked));
    relation.depend(key, vec![relation.row], true);
    known
}

/// Like `pick`, and makes `groups` the columns. A value keeps its owner only if each group has just one of that owner's
/// rows.
pub(super) fn group(relation: &mut RowFacts, mut groups: Vec<ValueFacts>) -> VariableSet {
    let known = pick(relation, variables(&groups));
    for value in groups.iter_mut().filter(|value| value.owners.iter().any(|owner| !known.contains(&owner.row))) {
        value.owners = vec![Arc::new(JoinedPart::grouped(relation.row, tables(&value.owners)))];
    }
    relation.columns = groups;
    known
}
