//! Lets one condition protect another, as in `n <> 0 and 10.0 / n > 1`. DataFusion evaluates both for every row. See
//! `tests/cases/sql/guards.case`.

use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::{conjunction, split_binary_owned};
use datafusion_expr::{BinaryExpr, Case, Expr, Operator, lit};

use super::columns::size;
use super::only_row;
use crate::kernels::{Arithmetic, Kernel};

/// A guarded `and` or `or` in a value holds its operands twice, so nested ones would grow without bound.
const MAX_GUARDED_SIZE: usize = 2_000;

/// DataFusion's functions that fail for ordinary values, such as `sqrt(-1)`.
const PARTIAL_FUNCTIONS: &[&str] = &[
    "chr",
    "decode",
    "factorial",
    "generate_series",
    "ln",
    "log",
    "log10",
    "log2",
    "make_date",
    "make_time",
    "power",
    "range",
    "split_part",
    "sqrt",
    "substr",
    "to_time",
    "to_timestamp_millis",
    "to_timestamp_nanos",
    "to_timestamp_seconds",
    "to_unixtime",
    only_row::NAME,
];

/// How an expression can fail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Risk {
    None,
    /// Only for numbers at the limit of their type.
    Overflow,
    /// For values that data often has, such as a divisor of zero, or text that is not a number.
    Value,
}

pub(super) fn risk(expression: &Expr) -> Risk {
    let mut highest = Risk::None;
    let _ = expression.apply(|part| {
        highest = highest.max(own_risk(part));
        Ok(TreeNodeRecursion::Continue)
    });
    highest
}

/// Whether it cannot fail, and has the same value for the same row. It may then be evaluated for more rows or fewer.
pub fn is_harmless(expression: &Expr) -> bool {
    risk(expression) == Risk::None && !expression.is_volatile()
}

fn own_risk(expression: &Expr) -> Risk {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expression {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, .. }) => Risk::Value,
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch, right, ..
        }) if right.as_literal().is_none() => Risk::Value,
        // Casts to the language's own types are kernels.
        Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Interval(_)) => Risk::Value,
        Expr::ScalarFunction(call) => match Kernel::of(&call.func) {
            Some(Kernel::Arithmetic(operations)) if !operations.contains(&Arithmetic::Divide) => Risk::Overflow,
            Some(kernel @ (Kernel::CheckDigits | Kernel::Product(_) | Kernel::Round(_))) if kernel.can_fail() => {
                Risk::Overflow
            }
            Some(kernel) if kernel.can_fail() => Risk::Value,
            Some(Kernel::Extract { .. } | Kernel::RegexSplit)
                if call.args.iter().skip(1).any(|part| part.as_literal().is_none()) =>
            {
                Risk::Value
            }
            None if matches!(call.name(), "floor" | "ceil") => Risk::Overflow,
            // With literals for its other arguments, such a function takes any text.
            None if matches!(call.name(), "substr" | "split_part")
                && call.args.iter().skip(1).all(|part| part.as_literal().is_some()) =>
            {
                Risk::None
            }
            None if call.name().starts_with("regexp_")
                && call.args.get(1).is_some_and(|pattern| pattern.as_literal().is_none()) =>
            {
                Risk::Value
            }
            None if PARTIAL_FUNCTIONS.contains(&call.name()) => Risk::Value,
            _ => Risk::None,
        },
        _ => Risk::None,
    }
}

/// The conditions in the order in which to try them: all that cannot fail as one, and then each of the others.
pub(super) fn stages(conditions: Vec<Expr>) -> Result<Vec<Expr>> {
    let (safe, risky): (Vec<Expr>, Vec<Expr>) = conditions.into_iter().partition(|part| risk(part) == Risk::None);
    conjunction(safe).into_iter().map(Ok).chain(risky.into_iter().map(guarded)).collect()
}

/// A condition that is true for the same rows, and evaluates its risky parts last. It may be false where the original
/// is null.
pub fn guarded(condition: Expr) -> Result<Expr> {
    match &condition {
        _ if risk(&condition) == Risk::None => Ok(condition),
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
            let mut parts = stages(split_binary_owned(condition, Operator::And))?.into_iter().rev();
            let last = parts.next().unwrap_or_default();
            Ok(parts.fold(last, |later, earlier| case(vec![(earlier, later)], lit(false))))
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
            let parts = split_binary_owned(condition, Operator::Or).into_iter();
            Ok(case(parts.map(|part| Ok((guarded(part)?, lit(true)))).collect::<Result<_>>()?, lit(false)))
        }
        _ => guarded_value(condition),
    }
}

/// An expression with the same value, in which an operand of `and` or `or` is not tried once the result is known.
pub(super) fn guarded_value(mut expression: Expr) -> Result<Expr> {
    match &mut expression {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let op = *op;
            if risk(&expression) < Risk::Value {
                return Ok(expression);
            }
            let parts = split_binary_owned(expression, op).into_iter().map(guarded_value);
            let mut parts = parts.collect::<Result<Vec<_>>>()?;
            parts.sort_by_cached_key(|part| risk(part) == Risk::Value);
            let whole = parts.iter().cloned().reduce(|left, right| datafusion_expr::binary_expr(left, op, right));
            let whole = whole.unwrap_or_default();
            if size(&whole) > MAX_GUARDED_SIZE {
                return Ok(whole);
            }
            parts.pop();
            let decides = |part: Expr| if op == Operator::Or { (part, lit(true)) } else { (!part, lit(false)) };
            Ok(case(parts.into_iter().map(decides).collect(), whole))
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
            for (when, then) in when_then_expr {
                **when = guarded(std::mem::take(when))?;
                **then = guarded_value(std::mem::take(then))?;
            }
            if let Some(otherwise) = else_expr {
                **otherwise = guarded_value(std::mem::take(otherwise))?;
            }
            Ok(expression)
        }
        _ => Ok(expression.map_children(|part| guarded_value(part).map(Transformed::yes))?.data),
    }
}

pub(crate) fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise))))
}
