//! The names of a select's results, and the keys that refer to a result by its name or its position.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::sqlparser::ast::{
    BinaryOperator, Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, OrderByKind, PipeOperator, Query, Select,
    SelectFlavor, SelectItem, SetExpr, Spanned, Value, WildcardAdditionalOptions, visit_expressions,
};
use datafusion_expr::{self as logical, cast};
use elt_grammar::internal::Span;
use elt_plan::is_internal;

use super::calls::is_aggregate;
use super::columns::prefer_inner;
use super::marks::mark;
use super::text::SqlText;
use crate::diagnostic::{Code, Problem};

/// Marks an expression that must not be read as a position, even if it turns out to be an integer.
const NO_POSITION: &str = "no position";
/// Marks a result that is named by its column.
const OWN_NAME: &str = "own name";
/// Marks a name in a subquery's `order by`, which means an outer column only if the subquery has none of that name.
pub(super) const INNER_FIRST: &str = "inner first";

/// Names each unnamed result by its text. DataFusion's own names would show our rewrites.
pub(super) fn name_results(select: &mut Select) {
    // `from t` names no result and means all columns, but DataFusion would return none.
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        select.flavor = SelectFlavor::Standard;
        select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
    }
    let mut taken = HashSet::new();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expression) = item else { continue };
        if column_name(expression).is_some() {
            continue;
        }
        let text = expression.to_string();
        let numbered = (2..).map(|number| format!("{text}_{number}"));
        let name = std::iter::once(text.clone()).chain(numbered).find(|name| taken.insert(name.clone()));
        *item =
            SelectItem::ExprWithAlias { expr: expression.clone(), alias: Ident::with_quote('"', name.unwrap_or(text)) };
    }
}

pub(super) fn check_name(name: &str, span: impl FnOnce() -> Span) -> Result<(), Problem> {
    if !is_internal(name) {
        return Ok(());
    }
    let message = format!("the name `{name}` starts with `elt `, which is reserved for internal columns");
    Err(Problem::new(Code::InvalidName, span(), message).help("choose another name with `as`"))
}

/// Checks the names that are not words in the SQL: a string after `as`, or the text of a result such as `elt + 1`.
pub(super) fn check_result_names(select: &Select, sql: &SqlText) -> Result<(), Problem> {
    select.projection.iter().try_for_each(|item| match item {
        // The keys that `select_shadowed_keys` adds have no quotes.
        SelectItem::ExprWithAlias { expr, alias } if alias.quote_style.is_some() => {
            check_name(&alias.value, || sql.bytes(expr.span().union(&alias.span), false))
        }
        _ => Ok(()),
    })
}

/// Without its brackets and marks.
fn bare(mut expression: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::BinaryOp { left: inner, op: BinaryOperator::Custom(_), .. } = expression {
        // `is distinct from` is such an operator too, until it is restored.
        if matches!(expression, Expr::BinaryOp { op: BinaryOperator::Custom(name), .. } if name.parse::<usize>().is_err())
        {
            break;
        }
        expression = inner;
    }
    expression
}

fn column_name(expression: &Expr) -> Option<&str> {
    match bare(expression) {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        _ => None,
    }
}

/// Replaces each position in `distinct on` with its result. DataFusion would read it as a constant. See
/// `tests/cases/sql/names.case`.
pub(super) fn resolve_distinct_positions(select: &mut Select, sql: &SqlText) -> Result<(), Problem> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    for key in keys {
        let Expr::Value(literal) = bare(key) else { continue };
        let Value::Number(digits, _) = &literal.value else { continue };
        let Ok(position) = digits.parse::<usize>() else { continue };
        let mut results = select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(column) => Some(column.clone()),
            SelectItem::ExprWithAlias { alias, .. } => Some(Expr::Identifier(alias.clone())),
            _ => None,
        });
        let span = sql.bytes(literal.span, false);
        *key = position.checked_sub(1).and_then(|index| results.nth(index)).ok_or_else(|| {
            Problem::new(
                Code::InvalidValue,
                span,
                format!("the select list spells out no result at position {position}"),
            )
            .help("write the column's name")
        })?;
    }
    Ok(())
}

/// DataFusion cannot sort by `t.price` beside a result named `price`, because it would hold both under one name. Such a
/// key becomes a result with a name of its own, which is dropped after the sort. See `tests/cases/sql/names.case`.
pub(super) fn select_shadowed_keys(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else { return };
    let (OrderByKind::Expressions(keys), None | Some(Distinct::All), GroupByExpr::Expressions(..)) =
        (&mut order.kind, &select.distinct, &select.group_by)
    else {
        return;
    };
    let mut added = Vec::new();
    for key in keys.iter_mut().map(|key| &mut key.expr) {
        let aliased = || {
            select.projection.iter().filter_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } => Some((alias.value.as_str(), expr)),
                _ => None,
            })
        };
        let mut is_shadowed = false;
        let reads_results = visit_expressions(&*key, |part| {
            let names_result = column_name(part).is_some_and(|name| aliased().any(|(alias, _)| alias == name));
            is_shadowed |= names_result;
            match is_aggregate(part) || names_result && matches!(part, Expr::Identifier(_)) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        if is_shadowed && reads_results.is_continue() && !aliased().any(|(_, value)| value == key) {
            let alias = Ident::new(format!("elt sort key {}", added.len()));
            added.push((std::mem::replace(key, Expr::Identifier(alias.clone())), alias));
        }
    }
    if !added.is_empty() {
        let names = added.iter().map(|(_, alias)| vec![alias.clone()].into()).collect();
        let options =
            WildcardAdditionalOptions { opt_exclude: Some(ExcludeSelectItem::Multiple(names)), ..Default::default() };
        query.pipe_operators.insert(0, PipeOperator::Select { exprs: vec![SelectItem::Wildcard(options)] });
        select.projection.extend(added.into_iter().map(|(expr, alias)| SelectItem::ExprWithAlias { expr, alias }));
    }
}

/// DataFusion looks for positions in `group by` only after it has planned the keys and replaced the aliases, so it
/// would read a constant as a position. See `tests/cases/sql/names.case`.
pub(super) fn mark_group_keys(select: &mut Select) {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return };
    let names: HashSet<&str> = keys.iter().filter_map(column_name).collect();
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, alias } = item
            && names.contains(alias.value.as_str())
        {
            mark(expr, NO_POSITION.to_owned());
        }
    }
    for key in keys {
        if !matches!(
            bare(key),
            Expr::Value(_) | Expr::Tuple(_) | Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)
        ) {
            mark(key, NO_POSITION.to_owned());
        }
    }
}

/// For a subquery. DataFusion would name a result that is a column of the outer query `outer_ref(o.b)`, and not `b`.
/// See `tests/cases/sql/names.case`.
pub(super) fn mark_columns(select: &mut Select) {
    let name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(column) => column_name(column).map(str::to_owned),
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        _ => None,
    };
    let mut seen = HashSet::new();
    let repeated: HashSet<String> =
        select.projection.iter().filter_map(name).filter(|own| !seen.insert(own.clone())).collect();
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(column) = item
            && column_name(column).is_some_and(|own| !repeated.contains(own))
        {
            mark(column, OWN_NAME.to_owned());
        }
    }
}

pub(super) fn is_mark(operator: &str) -> bool {
    matches!(operator, NO_POSITION | OWN_NAME | INNER_FIRST)
}

/// Applies the effect of a mark, once its expression is planned.
pub(super) fn apply_mark(operator: &str, planned: logical::Expr, schema: &DFSchema) -> logical::Expr {
    match (operator, &planned) {
        (NO_POSITION, logical::Expr::Literal(ScalarValue::Int64(Some(_)), _)) => cast(planned, DataType::Int64),
        (OWN_NAME, logical::Expr::OuterReferenceColumn(_, column)) => {
            let name = column.name.clone();
            planned.alias(name)
        }
        (INNER_FIRST, _) => prefer_inner(planned, schema),
        _ => planned,
    }
}
