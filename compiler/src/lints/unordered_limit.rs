//! `unordered-limit`: a `limit` or an `offset` with no `order by`.

use datafusion_expr::sqlparser::ast::{Query, Spanned};
use datafusion_expr::{Distinct, FetchType, LogicalPlan};

use super::context::{Context, Site};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let LogicalPlan::Limit(limit) = site.plan else { return None };
    if is_ordered(&limit.input) || matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0)))) {
        return None;
    }
    let constants = site.rows.closure(false).of([]);
    let varying = site.rows.columns.iter().position(|value| !constants.contains(&value.variable))?;
    let source = context.source(site)?;
    let anchor = match &*limit.input {
        LogicalPlan::Projection(projection) => projection.expr.iter().find_map(|result| source.anchor(result)),
        _ => None,
    };
    let is_unordered =
        |query: &Query| query.order_by.is_none() && (query.limit_clause.is_some() || query.fetch.is_some());
    let body = source.sql.parsed(source.sql.query_around(anchor, is_unordered)?.body.span())?;
    let keyword =
        source.sql.tokens_after(body).iter().find(|token| source.sql.is_any(**token, &["limit", "offset", "fetch"]))?;
    let (word, column) = (source.sql.slice(*keyword).to_lowercase(), site.schema.field(varying).name());
    let message = format!("this `{word}` has no `order by`, so it is arbitrary which values of `{column}` it keeps");
    let problem = Problem::new(Code::UnorderedLimit, *keyword, message);
    context.report(Some(source), problem.help("add an `order by` that says which rows come first"))
}

/// The order of a subquery in `from` lasts until a grouping or a union.
fn is_ordered(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Limit, Projection, SubqueryAlias, Window};
    match plan {
        LogicalPlan::Sort(_) | LogicalPlan::Values(_) | LogicalPlan::Unnest(_) => true,
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.sort_expr.is_some(),
        Projection(_) | SubqueryAlias(_) | Filter(_) | Window(_) | Limit(_) => {
            plan.inputs().into_iter().all(is_ordered)
        }
        _ => false,
    }
}
