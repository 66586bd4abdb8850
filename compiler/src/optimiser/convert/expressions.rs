//! Converts expressions, so that they read column ids and hold no subquery.

use std::collections::HashMap;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, Result, ScalarValue, plan_err};
use datafusion_expr::{Expr, SortExpr};

use super::converter::{Converted, Converter, NewColumns, unit};
use super::subqueries::subquery_value;
use crate::alias::unaliased;
use crate::optimiser::columns::Id;
use crate::optimiser::floats::comparable;
use crate::optimiser::relation::{SortKey, distinct_keys};
use crate::schema::Indexed;

/// An expression over the ids of `rows`. Its subqueries are joined to them.
pub(super) fn convert_expression(converter: &mut Converter, expression: &Expr, rows: &mut Converted) -> Result<Expr> {
    let converted = replace_names(converter, expression.clone(), rows)?;
    converter.folder.fold(converted, converter.columns)
}

pub(super) fn replace_names(converter: &mut Converter, expression: Expr, rows: &mut Converted) -> Result<Expr> {
    match expression {
        Expr::Alias(alias) => replace_names(converter, *alias.expr, rows),
        Expr::Column(column) => id_of(&column, rows).map(Id::expr),
        Expr::OuterReferenceColumn(field, column) => converter.outer_column(&column, field.data_type()).map(Id::expr),
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_) => {
            subquery_value(converter, &expression, rows, convert_expression)
        }
        Expr::AggregateFunction(_) => plan_err!("an aggregate cannot stand here; compute it in a select list"),
        Expr::WindowFunction(_) => plan_err!("a window function cannot stand here; use `qualify` or a subquery"),
        Expr::Unnest(_) => plan_err!("`unnest` cannot stand here; put it in a select list or in `from`"),
        _ => Ok(expression.map_children(|part| replace_names(converter, part, rows).map(Transformed::yes))?.data),
    }
}

fn id_of(column: &Column, rows: &Converted) -> Result<Id> {
    let schema = &rows.scope.schema;
    Ok(rows.scope.ids[Indexed(schema).index_of(column).map_or_else(|| schema.index_of_column(column), Ok)?])
}

/// Adds the values of a select list to `rows`, and returns their columns. Unlike a `value_column` for each, it takes
/// linear time.
pub(super) fn select_columns(converter: &mut Converter, list: &[Expr], rows: &mut Converted) -> Result<Vec<Id>> {
    let (mut ids, mut values, mut known) = (Vec::new(), NewColumns::new(), HashMap::new());
    for expression in list {
        if let Expr::Column(column) = unaliased(expression) {
            ids.push(id_of(column, rows)?);
            continue;
        }
        let (value, mut added) = (convert_expression(converter, expression, rows)?, NewColumns::new());
        ids.push(match known.get(&value) {
            Some(&id) => id,
            None => converter.column_for(value, rows, &mut added)?,
        });
        known.extend(added.iter().filter(|(_, value)| !value.is_volatile()).map(|(id, value)| (value.clone(), *id)));
        values.append(&mut added);
    }
    rows.change(|relation| relation.compute(values));
    Ok(ids)
}

/// The column that holds an expression's value. Unless `rows` has one, it is added to `values`.
pub(super) fn value_column(
    converter: &mut Converter,
    expression: &Expr,
    rows: &mut Converted,
    values: &mut NewColumns,
) -> Result<Id> {
    let value = convert_expression(converter, expression, rows)?;
    converter.column_for(value, rows, values)
}

/// Like `value_column`, for a value by which rows are grouped or sorted.
pub(super) fn key_column(
    converter: &mut Converter,
    expression: &Expr,
    rows: &mut Converted,
    values: &mut NewColumns,
) -> Result<Id> {
    let value = comparable(convert_expression(converter, expression, rows)?, converter.columns)?;
    converter.column_for(value, rows, values)
}

pub(super) fn convert_sort_keys(
    converter: &mut Converter,
    keys: &[SortExpr],
    rows: &mut Converted,
    values: &mut NewColumns,
) -> Result<Vec<SortKey>> {
    let keys = keys.iter().map(|key| {
        Ok(SortKey {
            id: key_column(converter, &key.expr, rows, values)?,
            ascending: key.asc,
            nulls_first: key.nulls_first,
        })
    });
    Ok(distinct_keys(keys.collect::<Result<Vec<_>>>()?))
}

pub(super) fn constant_value(converter: &mut Converter, expression: &Expr) -> Result<Option<ScalarValue>> {
    Ok(convert_expression(converter, expression, &mut unit())?.as_literal().cloned())
}
