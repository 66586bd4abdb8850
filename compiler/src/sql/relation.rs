//! The checks and rewrites that need a whole relation: unions, joins by name and `values`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, FunctionalDependencies, Result};
use datafusion_expr::{Cast, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values, cast};
use elt_plan::describe_type;

use super::errors::SqlError;
use super::unify::{common_type, review_cast};
use crate::diagnostic::Code;
use crate::schema::projection;

/// What is known about the location of an error in a relation.
pub(super) enum RelationLocation {
    At(datafusion_common::Span),
    Keyword(&'static [&'static str]),
}

type ReportError<'a> = &'a mut dyn FnMut(RelationLocation, SqlError);

const SET_OPERATORS: &[&str] = &["union", "intersect", "except", "using", "natural"];

/// Gives a relation its final types, so that what reads it is checked against those.
pub(super) fn finalise_types(plan: LogicalPlan, report: ReportError) -> Result<LogicalPlan> {
    let needs_work = |node: &LogicalPlan| match node {
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::Values(_) => true,
        LogicalPlan::Join(join) => !join.on.is_empty(),
        _ => false,
    };
    let plan = if plan.exists(|node| Ok(needs_work(node)))? { settle_types(plan, report)? } else { plan };
    match plan.exists(|node| Ok(!node.schema().functional_dependencies().is_empty()))? {
        true => Ok(plan.transform_up(forget_keys)?.data),
        false => Ok(plan),
    }
}

fn settle_types(plan: LogicalPlan, report: ReportError) -> Result<LogicalPlan> {
    let mut changed = false;
    let settled = plan.transform_up(|plan| {
        match &plan {
            LogicalPlan::Union(union) => {
                let types = united_types(union, report);
                let inputs = union.inputs.iter().map(|input| cast_columns(Arc::clone(input), &types));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                if changed || inputs.iter().zip(&union.inputs).any(|(new, old)| !Arc::ptr_eq(new, old)) {
                    changed = true;
                    return Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)));
                }
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &join.on {
                    let types = (left.get_type(join.left.schema())?, right.get_type(join.right.schema())?);
                    if let Err(sql_error) = common_type(&types.0, &types.1, "match") {
                        report(RelationLocation::Keyword(&SET_OPERATORS[1..]), sql_error);
                    }
                }
            }
            LogicalPlan::RecursiveQuery(query) => {
                if let Some(sql_error) = narrowed_round(&query.recursive_term) {
                    report(RelationLocation::Keyword(SET_OPERATORS), sql_error);
                }
            }
            LogicalPlan::Values(values) => {
                let casts = values.values.iter().flatten().filter(|value| matches!(value, Expr::Cast(_)));
                if let Some(sql_error) =
                    casts.filter_map(|value| review_cast(value.clone(), &DFSchema::empty()).err()).next()
                {
                    report(RelationLocation::Keyword(&["values"]), sql_error);
                }
                if let Some(corrected) = keep_floats(values)? {
                    changed = true;
                    return Ok(Transformed::yes(corrected));
                }
            }
            _ => {}
        }
        Ok(if changed { Transformed::yes(plan.recompute_schema()?) } else { Transformed::no(plan) })
    });
    Ok(settled?.data)
}

/// DataFusion gives a column of `values` that has both floats and decimals a decimal type, in which a small float
/// becomes 0. Such a column is made a float, as in a `union`. A cast that the user wrote is never an `Expr::Cast`.
fn keep_floats(values: &Values) -> Result<Option<LogicalPlan>> {
    let schema = DFSchema::empty();
    let is_narrowed_float = |value: &Expr| {
        matches!(value, Expr::Cast(Cast { expr, field })
            if field.data_type().is_decimal() && expr.get_type(&schema).is_ok_and(|from| from.is_floating()))
    };
    let mixed: Vec<_> = (0..values.schema.fields().len())
        .filter(|&column| values.values.iter().any(|row| is_narrowed_float(&row[column])))
        .collect();
    if mixed.is_empty() {
        return Ok(None);
    }
    let mut rows = values.values.clone();
    for row in &mut rows {
        for &column in &mixed {
            let written = match std::mem::take(&mut row[column]) {
                Expr::Cast(added) => *added.expr,
                written => written,
            };
            row[column] = written.cast_to(&DataType::Float64, &schema)?;
        }
    }
    LogicalPlanBuilder::values(rows)?.build().map(Some)
}

/// DataFusion wrongly infers keys for some columns. Its planner would then add to a `group by` the columns that such a
/// key determines, and treat a window's `range` frame as `rows` (apache/datafusion#26721, and see
/// `tests/python/engine_reports/keys.sql`).
fn forget_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &mut plan {
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::Aggregate(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
        _ => return Ok(Transformed::no(plan)),
    };
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(plan));
    }
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(FunctionalDependencies::empty())?);
    Ok(Transformed::yes(plan))
}

/// DataFusion casts each round of a recursive query to the types of its start, even if that loses digits
/// (apache/datafusion#25956).
fn narrowed_round(round: &LogicalPlan) -> Option<SqlError> {
    let LogicalPlan::Projection(projection) = round else { return None };
    projection.expr.iter().find_map(|result| {
        let Expr::Cast(Cast { expr, field }) = result.clone().unalias() else { return None };
        let (from, to) = (expr.get_type(projection.input.schema()).ok()?, field.data_type());
        let scale = |data_type: &DataType| {
            if let DataType::Decimal128(_, scale) = data_type {
                Some(*scale)
            } else {
                data_type.is_integer().then_some(0)
            }
        };
        // Too many whole digits are an error at run time. Only a fraction would be lost without notice.
        let keeps_fraction = scale(&from).zip(scale(to)).is_some_and(|(from, to)| from <= to);
        (!keeps_fraction && common_type(&from, to, "").ok().as_ref() != Some(to)).then(|| {
            SqlError::new(
                Code::TypeMismatch,
                format!(
                    "a recursive query starts with {}, and goes on with {}",
                    describe_type(to),
                    describe_type(&from)
                ),
            )
            .help("cast both sides of the `union` to one type")
        })
    })
}

fn united_types(union: &Union, report: ReportError) -> Vec<DataType> {
    let mut types = vec![DataType::Null; union.schema.fields().len()];
    for input in &union.inputs {
        for (index, (united, field)) in types.iter_mut().zip(input.schema().fields()).enumerate() {
            match common_type(united, field.data_type(), "unite") {
                Ok(common) => *united = common,
                Err(mut sql_error) => {
                    sql_error.0.message += &format!(" in the column `{}`", union.schema.field(index).name());
                    report(result_location(input, index), sql_error);
                }
            }
        }
    }
    types
}

fn result_location(plan: &LogicalPlan, index: usize) -> RelationLocation {
    let LogicalPlan::Projection(projection) = plan else { return RelationLocation::Keyword(SET_OPERATORS) };
    let spans = projection.expr[index].column_refs().into_iter().filter_map(|column| column.spans().first());
    datafusion_common::Span::union_iter(spans).map_or(RelationLocation::Keyword(SET_OPERATORS), RelationLocation::At)
}

/// Casts a relation's first columns, keeping their names.
pub(super) fn cast_columns(plan: Arc<LogicalPlan>, types: &[DataType]) -> Result<Arc<LogicalPlan>> {
    if plan.schema().fields().iter().zip(types).all(|(field, wanted)| field.data_type() == wanted) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().enumerate().map(|(index, column)| match types.get(index) {
        Some(wanted) => {
            cast(Expr::Column(column.clone()), wanted.clone()).alias_qualified(column.relation, column.name)
        }
        None => Expr::Column(column),
    });
    projection(columns.collect(), plan).map(Arc::new)
}
