//! `counted-condition`: a `count` of a condition, which counts false as well as true.

use datafusion_expr::{Expr, Operator};
use elt_grammar::internal::Span;

use super::context::{Context, Site};
use super::expressions::{bare, is_comparison};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let arguments = match expression {
        Expr::AggregateFunction(call) if call.func.name() == "count" && !call.params.distinct => &call.params.args,
        Expr::WindowFunction(call) if call.fun.name() == "count" && !call.params.distinct => &call.params.args,
        _ => return None,
    };
    let argument = bare(arguments.first()?);
    let is_zero = |value: &Expr| bare(value).as_literal().is_some_and(|own| matches!(&*own.to_string(), "0" | "false"));
    let is_case = match argument {
        Expr::Case(case) if case.else_expr.as_deref().is_some_and(is_zero) => true,
        Expr::BinaryExpr(binary) if is_comparison(binary.op) || binary.op == Operator::And => false,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_) | Expr::Between(_) | Expr::Like(_) => false,
        _ => return None,
    };
    let source = context.source(site)?;
    let call = source.sql.call_around("count", source.anchor(argument))?;
    let counted = source.excerpt(call.arguments);
    let problem = |message: String| Problem::new(Code::CountedCondition, call.whole, message);
    let problem = if is_case {
        let edit = match source.sql.tokens_in(call.arguments) {
            [.., before, keyword, value, _] if source.sql.is_any(*keyword, &["else"]) => {
                Some(vec![(Span { start: before.end, end: value.end }, String::new())])
            }
            _ => None,
        };
        problem(format!("`count` skips only nulls, so it also counts the rows where `{counted}` takes its `else`"))
            .help("leave the `else` out, or use `sum`")
            .fix("Remove the `else`", edit)
    } else {
        let is_plain = call.whole.end == call.arguments.end + 1;
        let filtered = format!("*) filter (where {}", source.sql.slice(call.arguments));
        problem(format!("`count` skips only nulls, so it also counts the rows where `{counted}` is false"))
            .help(format!("write `count(*) filter (where {counted})`"))
            .fix("Count only the rows where it is true", is_plain.then(|| vec![(call.arguments, filtered)]))
    };
    context.report(Some(source), problem)
}
