//! `partial-frame`: `last_value` over an order with no frame. The frame then ends at the current row.

use datafusion_expr::{Expr, WindowFrameBound};

use super::context::{Context, Site};
use super::expressions::append;
use crate::diagnostic::{Code, Problem};

const WHOLE_FRAME: &str = "rows between unbounded preceding and unbounded following";

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let Expr::WindowFunction(call) = expression else { return None };
    let over = &call.params;
    // With `ignore nulls`, this is the usual way to carry a value forward.
    let is_partial = call.fun.name() == "last_value"
        && !over.order_by.is_empty()
        && over.window_frame.end_bound == WindowFrameBound::CurrentRow
        && over.null_treatment != Some(datafusion_expr::expr::NullTreatment::IgnoreNulls)
        && over.filter.is_none();
    let source = context.source(is_partial.then_some(site)?)?;
    let written = source.sql.call_around("last_value", source.anchor(expression))?;
    let tokens = source.sql.tokens_in(written.window?);
    if tokens.iter().any(|token| source.sql.is_any(*token, &["rows", "range", "groups"])) {
        return None;
    }
    let value = source.excerpt(written.arguments);
    let message =
        format!("this window ends at the current row, so `last_value` gives that row's `{value}` and not the last");
    let problem = Problem::new(Code::PartialFrame, written.whole, message)
        .help(format!("add `{WHOLE_FRAME}`"))
        .fix("Use the whole partition", Some(vec![append(*tokens.last()?, format!(" {WHOLE_FRAME}"))]));
    context.report(Some(source), problem)
}
