//! An expression without the names that `as` gave it.

use datafusion_expr::Expr;

pub(crate) fn unaliased(mut expression: &Expr) -> &Expr {
    while let Expr::Alias(alias) = expression {
        expression = &alias.expr;
    }
    expression
}
