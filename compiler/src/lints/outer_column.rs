//! `outer-column`: the subquery of an `in` selects a name that only the outer query has.

use datafusion_expr::sqlparser::ast::{self, SelectItem, SetExpr};
use datafusion_expr::{Distinct, Expr, LogicalPlan};

use super::context::Context;
use super::expressions::bare;
use crate::analysis::RowFacts;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, expression: &Expr, _: &RowFacts) -> Option<()> {
    let Expr::InSubquery(test) = expression else { return None };
    let column = selected_outer_column(&test.subquery.subquery)?;
    let source = context.query()?;
    let selected = |own: &ast::Expr| {
        let ast::Expr::InSubquery { subquery, .. } = own else { return None };
        let SetExpr::Select(select) = &*subquery.body else { return None };
        let [SelectItem::UnnamedExpr(ast::Expr::Identifier(name))] = select.projection.as_slice() else { return None };
        (name.value == column.name).then_some(name.span)
    };
    let anchor = source.sql.planned(test.subquery.spans.first()?);
    let span = source.sql.parsed(selected(&source.sql.expression_around(anchor, |own| selected(own).is_some())?)?)?;
    let (name, outer) = (&column.name, column.flat_name());
    let message = format!(
        "the subquery's tables have no `{name}`, so this is `{outer}` of the outer row, whatever those tables hold"
    );
    let problem = Problem::new(Code::OuterColumn, span, message);
    context.report(Some(source), problem.help("select a column of the subquery's own table"))
}

fn selected_outer_column(plan: &LogicalPlan) -> Option<&datafusion_common::Column> {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => selected_outer_column(input),
        LogicalPlan::Projection(projection) => match bare(projection.expr.first()?) {
            Expr::OuterReferenceColumn(_, column) => Some(column),
            Expr::Column(_) if projection.input.schema().fields().len() == 1 => {
                selected_outer_column(&projection.input)
            }
            _ => None,
        },
        _ => None,
    }
}
