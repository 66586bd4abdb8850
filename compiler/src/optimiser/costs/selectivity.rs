//! Guesses which share of the rows passes a condition, from its form alone.

use datafusion_expr::{BinaryExpr, Expr, Operator};

const EQUAL: f64 = 0.1;
/// For one end of a range.
const BOUND: f64 = 0.3;
const UNKNOWN: f64 = 0.5;

pub(super) fn selectivity(condition: &Expr) -> f64 {
    let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => selectivity(left) * selectivity(right),
            Operator::Or => 1.0 - (1.0 - selectivity(left)) * (1.0 - selectivity(right)),
            Operator::Eq | Operator::IsNotDistinctFrom => EQUAL,
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - EQUAL,
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => BOUND,
            _ => UNKNOWN,
        },
        Expr::Not(operand) => 1.0 - selectivity(operand),
        Expr::IsNull(_) => EQUAL,
        Expr::IsNotNull(_) => 1.0 - EQUAL,
        Expr::Like(like) => unless(like.negated, EQUAL),
        Expr::Between(range) => unless(range.negated, BOUND * BOUND),
        Expr::InList(list) => unless(list.negated, UNKNOWN.min(list.list.len() as f64 * EQUAL)),
        _ => UNKNOWN,
    }
}
