//! `one-sided-join`: an `on` that equates two columns of the same side, and relates nothing of the two sides.

use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use elt_grammar::internal::Span;

use super::context::{Context, Site};
use super::expressions::bare_column;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let LogicalPlan::Join(join) = site.plan else { return None };
    let parts = split_conjunction(join.filter.as_ref().filter(|_| join.on.is_empty())?);
    let reads = |part: &Expr, side: &LogicalPlan| part.column_refs().iter().any(|own| side.schema().has_column(own));
    if parts.iter().any(|part| reads(part, &join.left) && reads(part, &join.right)) {
        return None;
    }
    let (one, other) = parts.iter().find_map(|part| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            bare_column(left).zip(bare_column(right)).filter(|(one, other)| one != other)
        }
        _ => None,
    })?;
    // A side with one row repeats nothing.
    let constants = site.rows.closure(false).of([]);
    if site.rows.parts.iter().filter(|part| !constants.contains(&part.row)).count() < 2 {
        return None;
    }
    let source = context.source(site)?;
    let (first, last) = (source.sql.planned(one.spans().first()?)?, source.sql.planned(other.spans().first()?)?);
    let (one, other) = (source.name(one), source.name(other));
    let message = format!(
        "`{one}` and `{other}` are on the same side of this join, so it pairs each row with all of the other side's"
    );
    let problem = Problem::new(Code::OneSidedJoin, Span { start: first.start, end: last.end }, message);
    context.report(Some(source), problem.help("compare a column of each side"))
}
