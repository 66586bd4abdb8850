//! `not-in-null`: `not in` over values of which one may be null. It is then true for no row.

use datafusion_expr::expr::SetQuantifier;
use datafusion_expr::sqlparser::ast::{self, GroupByExpr, SelectItem, SetExpr, Spanned};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Distinct, Expr, LogicalPlan, Operator};
use elt_grammar::internal::Span;

use super::context::{Context, Site, Source};
use super::expressions::{
    append, bare, bare_column, is_null_literal, is_written_null, is_written_or, prepend, unbracketed,
};
use super::nulls::is_never_true;
use crate::analysis::RowFacts;
use crate::diagnostic::{Code, Problem};

pub(super) fn check_subquery(context: &Context, expression: &Expr, rows: &RowFacts) -> Option<()> {
    let subquery = match expression {
        Expr::InSubquery(test) => &test.subquery,
        Expr::SetComparison(test) if test.op == Operator::NotEq && test.quantifier == SetQuantifier::All => {
            &test.subquery
        }
        _ => return None,
    };
    rows.columns.first().filter(|value| !context.tracker.is_present(value) && !drops_nulls(&subquery.subquery))?;
    let source = context.query()?;
    let start = source.sql.planned(subquery.spans.first()?)?.start;
    let is_this = |own: &ast::Expr| source.sql.parsed(own.span()).is_some_and(|span| span.start == start);
    let written = source.sql.expression_around(None, |own| negated_query(own).is_some() && is_this(own))?;
    let query = negated_query(&written)?;
    let select = if let SetExpr::Select(select) = &*query.body { Some(&**select) } else { None };
    let result = select.and_then(|select| match select.projection.as_slice() {
        [SelectItem::UnnamedExpr(result) | SelectItem::ExprWithAlias { expr: result, .. }] => source.sql.exact(result),
        _ => None,
    });
    let name = result.map_or_else(|| subquery.subquery.schema().field(0).name().clone(), |span| source.excerpt(span));
    let message = format!("`{name}` may be null, and one null makes `not in` true for no row at all");
    let edits = select.zip(result).and_then(|(select, result)| skip_nulls(source, &written, query, select, result));
    let problem = Problem::new(Code::NotInNull, source.sql.span(&written)?, message)
        .help(format!("add `where {name} is not null` to the subquery, or write `not exists`"))
        .fix(format!("Leave out the rows where `{name}` is null"), edits);
    context.report(Some(source), problem)
}

pub(super) fn check_list(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let Expr::InList(test) = expression else { return None };
    let may_be_null = |item: &&Expr| {
        is_null_literal(item) || site.value_of(item).is_some_and(|value| !context.tracker.is_present(value))
    };
    let column = bare_column(test.list.iter().filter(|_| test.negated).find(may_be_null)?);
    let source = context.source(site)?;
    let is_wanted = |own: &ast::Expr| matches!(own, ast::Expr::InList { list, negated: true, .. } if column.is_some() || list.iter().any(is_written_null));
    let span = source.sql.span(&source.sql.expression_around(source.anchor(expression), is_wanted)?)?;
    let problem = match column.map(|column| source.name(column)) {
        Some(name) => {
            Problem::new(Code::NotInNull, span, format!("`{name}` may be null, and `not in` is then never true"))
                .help(format!("compare with `is distinct from {name}`"))
        }
        None => Problem::new(
            Code::NotInNull,
            span,
            format!("`{}` is true for no row, because its list has a null", source.excerpt(span)),
        )
        .help("take the null out of the list"),
    };
    context.report(Some(source), problem)
}

/// Whether a query's `where` keeps nulls out of its result, in a way that the analysis of keys does not follow.
fn drops_nulls(plan: &LogicalPlan) -> bool {
    let projection = match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => return drops_nulls(input),
        LogicalPlan::Projection(projection) => projection,
        _ => return false,
    };
    let (LogicalPlan::Filter(filter), Some(result)) = (&*projection.input, projection.expr.first().map(bare)) else {
        return drops_nulls(&projection.input) && projection.input.schema().fields().len() == 1;
    };
    split_conjunction(&filter.predicate).into_iter().any(|part| {
        matches!(part, Expr::IsNotNull(tested) if bare(tested) == result)
            || is_never_true(part, &|column| result.try_as_col() == Some(column))
    })
}

/// The subquery of `x not in (…)`, `not x in (…)` or `x <> all (…)`.
fn negated_query(expression: &ast::Expr) -> Option<&ast::Query> {
    match expression {
        ast::Expr::InSubquery { subquery, negated: true, .. } => Some(subquery),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Not, expr } => match unbracketed(expr) {
            ast::Expr::InSubquery { subquery, negated: false, .. } => Some(subquery),
            _ => None,
        },
        ast::Expr::AllOp { right, .. } => match &**right {
            ast::Expr::Subquery(subquery) => Some(subquery),
            _ => None,
        },
        _ => None,
    }
}

fn skip_nulls(
    source: &Source,
    whole: &ast::Expr,
    query: &ast::Query,
    select: &ast::Select,
    result: Span,
) -> Option<Vec<(Span, String)>> {
    let sql = &source.sql;
    let is_plain = query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && select.having.is_none()
        && select.qualify.is_none()
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    // An aggregate cannot stand in `where`, so only a column gets the fix.
    let is_column =
        sql.tokens_in(result).iter().all(|token| !sql.is_any(*token, &["("])) && sql.tokens_in(result).len() <= 5;
    let test = (is_plain && is_column).then(|| format!("{} is not null", sql.slice(result)))?;
    match &select.selection {
        Some(condition) if is_written_or(condition) => {
            let span = sql.exact(condition)?;
            Some(vec![prepend(span, "("), append(span, format!(") and {test}"))])
        }
        Some(condition) => Some(vec![append(sql.exact(condition)?, format!(" and {test}"))]),
        None => match (whole, sql.tokens_in(sql.exact(whole)?)) {
            (ast::Expr::InSubquery { .. }, [.., last, _]) => Some(vec![append(*last, format!(" where {test}"))]),
            _ => None,
        },
    }
}
