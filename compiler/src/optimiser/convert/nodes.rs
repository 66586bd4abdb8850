//! Converts a whole plan, by passing each node to the module for its kind.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion_common::{Column, Result, not_impl_err};
use datafusion_expr::{self as logical, Distinct, LogicalPlan};

use super::aggregates::{convert_aggregate, convert_distinct};
use super::converter::{Converted, Converter, NewColumns};
use super::expressions::{convert_expression, convert_sort_keys, select_columns};
use super::filters::convert_filter;
use super::joins::convert_join;
use super::limits::{convert_limit, take_rows};
use super::lists::{convert_unnest, convert_values};
use super::windows::{convert_distinct_on, convert_window};
use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::constants::ConstantFolder;
use crate::optimiser::relation::Relation;
use crate::optimiser::settings::OptimiserSettings;
use crate::python_node::PythonNode;

/// The relation, and the id of each of the plan's columns.
pub(crate) fn convert(
    plan: &LogicalPlan,
    columns: &mut Columns,
    settings: &OptimiserSettings,
) -> Result<(Relation, Vec<Id>)> {
    let folder = ConstantFolder::new(Arc::clone(settings.options));
    let converter = &mut Converter { columns, settings, folder, outer: Vec::new(), feeds_python: false, convert_plan };
    let Converted { relation, scope, order, .. } = match plan {
        LogicalPlan::Limit(limit) => convert_limit(converter, limit, !settings.is_shown)?,
        _ => converter.convert(plan)?,
    };
    let is_sorted = order.is_empty() || matches!(&relation, Relation::Limit { order: own, .. } if *own == order);
    let sorted = |relation| Relation::Limit { input: Box::new(relation), order, skip: 0, fetch: None };
    Ok((if is_sorted { relation } else { sorted(relation) }, scope.ids))
}

fn convert_plan(
    converter: &mut Converter,
    plan: &LogicalPlan,
    mentioned: Option<&HashSet<Column>>,
) -> Result<Converted> {
    let schema = plan.schema();
    match plan {
        LogicalPlan::TableScan(scan) => {
            let columns = converter.new_ids(schema);
            Ok(Converted::new(
                Relation::Scan { scan: Box::new(scan.clone()), columns: columns.clone() },
                schema,
                columns,
            ))
        }
        LogicalPlan::Projection(projection) => {
            let mut rows = converter.input_of_select(plan, &projection.input)?;
            let ids = select_columns(converter, &projection.expr, &mut rows)?;
            Ok(rows.with_columns(schema, ids))
        }
        LogicalPlan::Filter(filter) => {
            let rows = converter.convert_within(&filter.input, mentioned)?;
            convert_filter(converter, rows, &filter.predicate)
        }
        LogicalPlan::Sort(sort) => {
            let (mut rows, mut values) = (converter.convert(&sort.input)?, NewColumns::new());
            let order = convert_sort_keys(converter, &sort.expr, &mut rows, &mut values)?;
            rows.change(|relation| relation.compute(values));
            let rows = Converted { order, before_subqueries: None, ..rows };
            Ok(if sort.fetch.is_some() { take_rows(converter, &sort.input, rows, 0, sort.fetch, true) } else { rows })
        }
        LogicalPlan::SubqueryAlias(logical::SubqueryAlias { input, .. })
        | LogicalPlan::Subquery(logical::Subquery { subquery: input, .. })
        | LogicalPlan::Repartition(logical::Repartition { input, .. }) => {
            let rows = converter.convert(input)?;
            let ids = rows.scope.ids.clone();
            Ok(rows.with_columns(schema, ids))
        }
        LogicalPlan::Limit(limit) => convert_limit(converter, limit, true),
        LogicalPlan::Join(join) => convert_join(converter, join),
        LogicalPlan::Aggregate(aggregate) => convert_aggregate(converter, aggregate),
        LogicalPlan::Window(window) => convert_window(converter, window, mentioned),
        LogicalPlan::Distinct(Distinct::All(input)) => convert_distinct(converter, input),
        LogicalPlan::Distinct(Distinct::On(distinct)) => convert_distinct_on(converter, plan, distinct),
        LogicalPlan::Unnest(unnest) => convert_unnest(converter, unnest),
        LogicalPlan::Union(union) => {
            let inputs = union.inputs.iter().map(|input| converter.convert(input)).collect::<Result<_>>()?;
            Ok(converter.union(inputs, schema))
        }
        LogicalPlan::Values(values) => convert_values(converter, values),
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && schema.fields().is_empty() => {
            Ok(Converted::new(Relation::Unit, schema, Vec::new()))
        }
        LogicalPlan::Extension(node) if !plan.expressions().is_empty() => convert_step(converter, plan, node),
        LogicalPlan::Extension(extension) if extension.node.as_any().is::<PythonNode>() => {
            convert_python(converter, plan)
        }
        LogicalPlan::RecursiveQuery(query) => {
            let rows = converter.opaque(plan.clone())?;
            let mut readings = 0;
            rows.relation.walk(&mut |part| {
                let is_own = |scan: &logical::TableScan| scan.table_name == query.name.as_str().into();
                readings += usize::from(matches!(part, Relation::Scan { scan, .. } if is_own(scan)));
            });
            if readings > 1 {
                return not_impl_err!("a recursive query that needs the rows of its last round twice");
            }
            Ok(rows)
        }
        LogicalPlan::EmptyRelation(_) | LogicalPlan::Extension(_) => converter.opaque(plan.clone()),
        _ => not_impl_err!("a statement other than `select`"),
    }
}

/// Converts a node of our own that has expressions, and that passes its input's columns on.
fn convert_step(converter: &mut Converter, plan: &LogicalPlan, node: &logical::Extension) -> Result<Converted> {
    let [input] = plan.inputs()[..] else { return not_impl_err!("a step with several inputs") };
    let mut rows = converter.convert(input)?;
    let expressions =
        plan.expressions().iter().map(|own| convert_expression(converter, own, &mut rows)).collect::<Result<_>>()?;
    let relation = Relation::Step { input: Box::new(rows.relation), node: node.clone(), expressions };
    let order = if converter.feeds_python { rows.order } else { Vec::new() };
    Ok(Converted { order, ..Converted::new(relation, plan.schema(), rows.scope.ids) })
}

/// The script gets its rows in the order of the query's `order by`, if there is one.
fn convert_python(converter: &mut Converter, plan: &LogicalPlan) -> Result<Converted> {
    let [input] = plan.inputs()[..] else { return not_impl_err!("a step with several inputs") };
    let fed_before = std::mem::replace(&mut converter.feeds_python, true);
    let mut rows = converter.convert(input)?;
    converter.feeds_python = fed_before;
    if !rows.order.is_empty() {
        // The physical planner removes a sort that no operator asks for, but keeps one under a limit.
        rows = take_rows(converter, input, rows, 0, Some(isize::MAX.unsigned_abs()), true);
    }
    let (inputs, columns) = (vec![(rows.relation, rows.scope.ids)], converter.new_ids(plan.schema()));
    let relation = Relation::Opaque { node: Box::new(plan.clone()), inputs, columns: columns.clone() };
    Ok(Converted::new(relation, plan.schema(), columns))
}
