//! `padded-count`: `count(*)` of a left join's matches, which gives 1 where there is none.

use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator};

use super::context::{Context, Site};
use super::expressions::{bare, bare_column};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let LogicalPlan::Aggregate(aggregate) = site.plan else { return None };
    let LogicalPlan::Join(join) = &*aggregate.input else { return None };
    let condition = join.filter.as_ref().filter(|_| join.join_type == JoinType::Left)?;
    let counts = aggregate.aggr_expr.iter().filter_map(|call| match bare(call) {
        Expr::AggregateFunction(call) if call.func.name() == "count" => Some(&call.params),
        _ => None,
    });
    let (of_columns, of_rows): (Vec<_>, Vec<_>) =
        counts.partition(|count| count.args.iter().any(Expr::any_column_refs));
    of_rows.iter().find(|count| count.filter.is_none())?;
    let reads_right =
        |expression: &Expr| expression.column_refs().iter().any(|own| join.right.schema().has_column(own));
    // Whoever also counts the matches knows the difference.
    if aggregate.group_expr.iter().chain(of_columns.iter().flat_map(|count| &count.args)).any(reads_right) {
        return None;
    }
    let sides = split_conjunction(condition).into_iter().flat_map(|part| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => vec![&**left, &**right],
        _ => Vec::new(),
    });
    let column = sides.filter_map(bare_column).find(|column| join.right.schema().has_column(column))?;
    let (left, right) = (site.rows.columns.first()?.owners.first()?, site.value(column)?.owners.first()?);
    let closure = site.rows.closure(false);
    let on_left = site.rows.parts.iter().filter(|part| part.row < right.row).map(|part| part.row);
    let has_many = !closure.of(on_left.chain([left.row])).contains(&right.row);
    let is_per_row = closure.of(site.variables(&aggregate.group_expr)).contains(&left.row);
    if aggregate.group_expr.is_empty() || !has_many || !right.has_key && !is_per_row {
        return None;
    }

    let source = context.source(site)?;
    let select = source.sql.select_around(source.anchor(condition)?)?;
    let start = source.sql.parsed(select.select_token.0.span)?.start;
    let end = source.anchor(condition)?.start;
    let is_own = |call: &crate::sql::WrittenCall| {
        (start..end).contains(&call.whole.start)
            && call.whole.end == call.arguments.end + 1
            && matches!(source.sql.slice(call.arguments).trim(), "*" | "1")
    };
    let (call, name) = (source.sql.calls("count").find(is_own)?, source.name(column));
    let message =
        format!("`{}` also counts a row with no matching `{name}`, so it gives 1 for none", source.excerpt(call.whole));
    let problem = Problem::new(Code::PaddedCount, call.whole, message)
        .help(format!("write `count({name})`, which skips the nulls of the `left join`"))
        .fix(format!("Count `{name}`"), Some(vec![(call.arguments, name)]));
    context.report(Some(source), problem)
}
