//! `lost-last-day`: a range of timestamps that ends with a date, and so at the first instant of that day.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::sqlparser::ast::{self, BinaryOperator};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use elt_plan::MICROSECONDS_PER_DAY;

use super::context::{Context, Site};
use super::expressions::{append, bare, prepend};
use super::tracker::truncates;
use crate::diagnostic::{Code, Problem};

/// A timestamp with such a name has no time of day.
const PERIODS: &[&str] = &["day", "week", "month", "quarter", "year"];

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let (time, end) = match expression {
        Expr::Between(test) => (bare(&test.expr), bare(&test.high)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::LtEq, right }) => (bare(left), bare(right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::GtEq, right }) => (bare(right), bare(left)),
        _ => return None,
    };
    if !is_date(site, end) || is_far_off(end) || !has_time_of_day(context, site, time) {
        return None;
    }
    // `valid_from <= day`, alone or with `valid_to > day`, asks what held at the start of a day.
    let starts_range =
        |part: &&Expr| matches!(part, Expr::BinaryExpr(own) if own.op == Operator::GtEq && bare(&own.left) == time);
    let is_range = matches!(expression, Expr::Between(_))
        || site.condition().is_some_and(|all| split_conjunction(all).iter().any(starts_range));
    let is_also_bound = |part: &Expr| matches!(part, Expr::BinaryExpr(own) if matches!(own.op, Operator::Gt | Operator::GtEq) && bare(&own.right) == end);
    let is_instant = || {
        end.any_column_refs()
            || site.condition().is_some_and(|all| all.exists(|part| Ok(is_also_bound(part))).unwrap_or(true))
    };
    if !is_range && is_instant() {
        return None;
    }

    let source = context.source(site)?;
    let written = source.sql.expression_around(Some(source.anchor(time)?), |own| sides(own).is_some())?;
    let (written_time, written_start, written_end) = sides(&written)?;
    if has_written_time(written_end) {
        return None;
    }
    let (name, last) = (source.excerpt(source.sql.span(written_time)?), source.excerpt(source.sql.span(written_end)?));
    let message =
        format!("`{name}` has a time of day, so this range ends at 00:00 on `{last}` and loses the rest of that day");
    let starts_with_date = match expression {
        Expr::Between(test) => is_date(site, bare(&test.low)) && !written_start.is_some_and(has_written_time),
        _ => true,
    };
    let edits = source.sql.exact(written_time).filter(|_| starts_with_date);
    let problem = Problem::new(Code::LostLastDay, source.sql.span(&written)?, message)
        .help(format!("compare `cast({name} as date)`, or end the range with `<` and the next day"))
        .fix("Compare the date", edits.map(|span| vec![prepend(span, "cast("), append(span, " as date)")]));
    context.report(Some(source), problem)
}

/// A string has been read as a timestamp by now. A date plus an interval is usually the next day, on purpose.
fn is_date(site: Site, bound: &Expr) -> bool {
    match bound {
        Expr::Literal(ScalarValue::TimestampMicrosecond(Some(time), _), _) => time % MICROSECONDS_PER_DAY == 0,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Plus, .. }) => false,
        other => other.get_type(site.schema).is_ok_and(|own| own == DataType::Date32),
    }
}

/// As `9999-12-31` is, which stands for no end at all.
fn is_far_off(bound: &Expr) -> bool {
    const DAYS_UNTIL_2099: i64 = 47_117;
    match bound.as_literal() {
        Some(ScalarValue::TimestampMicrosecond(Some(time), _)) => time / MICROSECONDS_PER_DAY >= DAYS_UNTIL_2099,
        Some(ScalarValue::Date32(Some(days))) => i64::from(*days) >= DAYS_UNTIL_2099,
        _ => false,
    }
}

fn has_time_of_day(context: &Context, site: Site, time: &Expr) -> bool {
    let is_period =
        |name: &str| name.rsplit('_').next().is_some_and(|last| PERIODS.contains(&last.to_lowercase().as_str()));
    matches!(time.get_type(site.schema), Ok(DataType::Timestamp(..)))
        && !truncates(time, site.schema)
        && !time.column_refs().iter().any(|column| is_period(&column.name))
        && !site.variables([time]).iter().any(|variable| context.tracker.truncated.contains(variable))
}

/// The tested value, and the start and the end of its range.
fn sides(test: &ast::Expr) -> Option<(&ast::Expr, Option<&ast::Expr>, &ast::Expr)> {
    match test {
        ast::Expr::Between { expr, low, high, .. } => Some((expr, Some(low), high)),
        ast::Expr::BinaryOp { left, op: BinaryOperator::LtEq, right } => Some((left, None, right)),
        ast::Expr::BinaryOp { left, op: BinaryOperator::GtEq, right } => Some((right, None, left)),
        _ => None,
    }
}

/// As in `'2025-01-31 00:00'` and `timestamp '2025-01-31'`, which mean midnight on purpose.
fn has_written_time(bound: &ast::Expr) -> bool {
    let text = bound.to_string().to_lowercase();
    text.replace("::", "").contains(':') || text.contains("timestamp") && !text.contains("date")
}
