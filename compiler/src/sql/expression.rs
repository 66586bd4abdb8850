//! Types and rewrites one expression at a time, as DataFusion plans it. Its operands have already been handled.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::{InSubquery, SetComparison};
use datafusion_expr::{Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, Subquery, TryCast, cast, lit};
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use elt_plan::{Type, describe_type};

use super::casts::{as_timestamp, convert};
use super::dialect::{JSON, LENGTH};
use super::errors::{SqlError, not_row_wise};
use super::literals::has_time_of_day;
use super::unify::{COMBINE, COMPARE, common_type, is_interval, is_time, review_operands, unify};
use super::{
    added, aggregates, dates, everyday, functions, json, literals, numbers, relation, rounding, rows, window_calls,
};
use crate::diagnostic::{Code, Problem};
use crate::kernels::{Arithmetic, Convert, Kernel, arithmetic_call, time_zone};

pub(super) fn refuse_in_row_step(expression: &Expr) -> Result<(), SqlError> {
    let what = match expression {
        Expr::AggregateFunction(_) => "an aggregate",
        Expr::WindowFunction(_) => "a window function",
        Expr::Unnest(_) => "`unnest`",
        _ => return Ok(()),
    };
    Err(SqlError(not_row_wise(Default::default(), what)))
}

/// `in_step` means that the expression belongs to a step. Only there can the schema be trusted to say that a column is
/// never null.
pub(super) fn rewrite_expression(expression: Expr, schema: &DFSchema, in_step: bool) -> Result<Expr, SqlError> {
    let mut rewritten = rewrite_operation(expression, schema, in_step)?;
    rounding::prepare_averages(&mut rewritten, schema);
    Ok(rewritten)
}

fn rewrite_operation(mut expression: Expr, schema: &DFSchema, in_step: bool) -> Result<Expr, SqlError> {
    match &mut expression {
        Expr::Unnest(_) | Expr::OuterReferenceColumn(..) => return Ok(expression),
        Expr::Literal(value, _) => return Ok(lit(long_number(value)?)),
        Expr::Cast(Cast { expr, field })
            if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) =>
        {
            return at_time_zone(std::mem::take(expr), field.data_type(), schema);
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if field.metadata().contains_key(JSON) =>
        {
            return json::cast(std::mem::take(expr), matches!(expression, Expr::TryCast(_)), schema);
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let from = expr.get_type(schema)?;
            if is_interval(field.data_type()) && is_interval(&from) {
                return Ok(Kernel::WithDays.call(vec![std::mem::take(expr)]));
            }
            let length = field.metadata().get(LENGTH).and_then(|length| length.parse().ok());
            if let Some(to) = length
                .map(|length| Type::String(Some(length)))
                .or_else(|| Type::from_arrow(field.data_type()))
                .filter(|to| !to.is_nested() || is_plain_list(to) && matches!(from, DataType::List(_)))
            {
                let operand = std::mem::take(&mut **expr);
                return convert(
                    operand,
                    Convert { lenient: matches!(expression, Expr::TryCast(_)), ..Convert::strict(to) },
                    schema,
                );
            }
            if !arrow::compute::can_cast_types(&from, field.data_type()) {
                let message = format!("cannot cast {} to {}", describe_type(&from), describe_type(field.data_type()));
                return Err(SqlError::new(Code::TypeMismatch, message));
            }
        }
        Expr::BinaryExpr(binary) => {
            numbers::drop_earlier_check(binary, schema)?;
            if let Some(rewritten) = binary_operator(binary, schema)? {
                return Ok(rewritten);
            }
        }
        Expr::Negative(operand) if operand.get_type(schema)?.is_integer() => {
            let zero = ScalarValue::new_zero(&operand.get_type(schema)?)?;
            return Ok(arithmetic_call(Arithmetic::Subtract, lit(zero), std::mem::take(operand)));
        }
        Expr::Negative(operand) if is_time(&operand.get_type(schema)?) => {
            return Err(SqlError::new(Code::TypeMismatch, "a date or a time cannot be negative"));
        }
        Expr::Between(Between { expr, low, high, .. }) => drop(unify([&mut **expr, low, high], schema, COMPARE)?),
        Expr::InList(list) => drop(unify(std::iter::once(&mut *list.expr).chain(&mut list.list), schema, COMPARE)?),
        Expr::Case(case) => {
            if let Some(operand) = &mut case.expr {
                let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
                unify(std::iter::once(&mut **operand).chain(whens), schema, COMPARE)?;
            }
            let thens = case.when_then_expr.iter_mut().map(|(_, then)| &mut **then);
            unify(thens.chain(case.else_expr.as_deref_mut()), schema, COMBINE)?;
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. }) if Kernel::called_by(expr) == Some(&Kernel::Row) => {
            rows::match_fields(expr, subquery, schema)?;
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            match_subquery(expr, subquery, schema)?;
        }
        Expr::SimilarTo(_) => {
            return Err(SqlError(
                Problem::unsupported(Default::default(), "`similar to`").help("use `like` or `regexp_like`"),
            ));
        }
        Expr::Like(like) if like.escape_char.is_some_and(|escape| escape != '\\') => {
            return Err(SqlError(Problem::unsupported(Default::default(), "an `escape` other than '\\'")));
        }
        Expr::AggregateFunction(call)
            if call.params.distinct && call.func.name() == "count" && call.params.args.len() > 1 =>
        {
            return Err(SqlError(
                Problem::unsupported(Default::default(), "`count(distinct a, b)`")
                    .help("write `count(distinct (a, b))`"),
            ));
        }
        Expr::WindowFunction(call) => window_calls::rewrite(call, schema)?,
        // DataFusion would cast the value that is only tested to the type of the others (apache/datafusion#26498).
        Expr::ScalarFunction(call) if call.name() == "nvl2" && call.args.len() == 3 => {
            let [tested, present, absent] = [0, 1, 2].map(|index| std::mem::take(&mut call.args[index]));
            let branch = (Box::new(tested.is_not_null()), Box::new(present));
            return rewrite_expression(
                Expr::Case(Case::new(None, vec![branch], Some(Box::new(absent)))),
                schema,
                false,
            );
        }
        Expr::ScalarFunction(call) if added::parameters(call.name()).is_some() => {
            let expanded = everyday::expand(call.func.name(), std::mem::take(&mut call.args), schema)?;
            return rewrite_operation(expanded, schema, in_step);
        }
        Expr::ScalarFunction(call) => {
            if let Some(rewritten) = functions::scalar(call, schema)? {
                return Ok(rewritten);
            }
        }
        _ => {}
    }
    let typed = review_operands(coerce(expression, schema)?, schema)?;
    let typed = if in_step { functions::mark_present(typed, schema)? } else { typed };
    let typed = window_calls::guard_offset(aggregates::rewrite(typed, schema)?, schema)?;
    numbers::check_digits(storable(typed, schema)?, schema)
}

fn is_plain_list(data_type: &Type) -> bool {
    matches!(data_type, Type::List(item) if !item.data_type.is_nested())
}

/// Applies DataFusion's type coercion now, so that an error can be reported at this expression.
fn coerce(expression: Expr, schema: &DFSchema) -> Result<Expr, SqlError> {
    let mut operands = operand_types(&expression, schema);
    let (subject, arguments) = match &expression {
        Expr::BinaryExpr(binary) => (Some(binary.op.to_string().to_lowercase()), None),
        Expr::ScalarFunction(call) => (Some(call.name().to_owned()), None),
        Expr::AggregateFunction(call) => (Some(call.func.name().to_owned()), Some(call.params.args.len())),
        Expr::WindowFunction(call) => (Some(call.fun.name().to_owned()), Some(call.params.args.len())),
        Expr::Like(_) | Expr::SimilarTo(_) => (Some("like".to_owned()), None),
        Expr::Not(_) => (Some("not".to_owned()), None),
        Expr::Negative(_) => (Some("-".to_owned()), None),
        _ => (None, None),
    };
    operands.truncate(arguments.unwrap_or(usize::MAX));
    let mismatch = |subject: String| {
        let types: Vec<String> = operands.iter().map(describe_type).collect();
        let taken = if types.is_empty() { "no arguments".to_owned() } else { format!("({})", types.join(", ")) };
        SqlError::new(Code::TypeMismatch, format!("`{subject}` does not take {taken}"))
            .help("check the arguments, and cast any that has another type")
    };
    let typed = TypeCoercionRewriter::new(schema).f_up(expression).and_then(|typed| {
        typed.data.get_type(schema)?;
        Ok(typed.data)
    });
    typed.map_err(|error| subject.map_or_else(|| error.into(), mismatch))
}

pub(super) fn operand_types(expression: &Expr, schema: &DFSchema) -> Vec<DataType> {
    let mut types = Vec::new();
    let _ = expression.apply_children(|operand| {
        types.push(operand.get_type(schema).unwrap_or(DataType::Null));
        Ok(TreeNodeRecursion::Continue)
    });
    types
}

/// Keeps results to the language's types: signed integers, and times in microseconds of UTC.
fn storable(expression: Expr, schema: &DFSchema) -> Result<Expr, SqlError> {
    let data_type = expression.get_type(schema)?;
    let expression = match Type::from_arrow(&data_type) {
        Some(wanted)
            if (data_type.is_unsigned_integer() || data_type.is_temporal()) && wanted.to_arrow() != data_type =>
        {
            Kernel::Convert(Convert::strict(wanted)).call(vec![expression])
        }
        _ => expression,
    };
    // DataFusion may type a scalar subquery as never null, though it may find no row (apache/datafusion#24516).
    Ok(if matches!(expression, Expr::ScalarSubquery(_)) { Kernel::Nullable.call(vec![expression]) } else { expression })
}

/// A number with an exponent, or too long for int64.
fn long_number(value: &ScalarValue) -> Result<ScalarValue, SqlError> {
    match value {
        ScalarValue::UInt64(_) => Ok(value.cast_to(&DataType::Decimal128(20, 0))?),
        ScalarValue::Decimal128(Some(digits), precision, scale @ ..0) => {
            let places = scale.unsigned_abs();
            match 10_i128.checked_pow(places.into()).and_then(|factor| digits.checked_mul(factor)) {
                Some(whole) if precision + places <= 38 => {
                    Ok(ScalarValue::Decimal128(Some(whole), precision + places, 0))
                }
                _ => Ok(value.cast_to(&DataType::Float64)?),
            }
        }
        ScalarValue::Decimal256(..) => Ok(value.cast_to(&DataType::Float64)?),
        _ => Ok(value.clone()),
    }
}

/// As in standard SQL: an instant becomes the local time in that zone, and a local time becomes an instant.
fn at_time_zone(operand: Expr, target: &DataType, schema: &DFSchema) -> Result<Expr, SqlError> {
    let name = if let DataType::Timestamp(_, Some(name)) = target { name } else { "UTC" };
    let zone = time_zone(name).map_err(SqlError)?;
    let operand = as_timestamp(operand, "at time zone", schema)?;
    let is_instant = matches!(operand.get_type(schema)?, DataType::Timestamp(_, Some(_)));
    Ok(if is_instant { Kernel::ToLocal(zone) } else { Kernel::FromLocal(zone) }.call(vec![operand]))
}

fn binary_operator(binary: &mut BinaryExpr, schema: &DFSchema) -> Result<Option<Expr>, SqlError> {
    use Operator::*;
    let BinaryExpr { left, op, right } = binary;
    if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
        unify([&mut **left, right], schema, COMPARE)?;
    }
    if matches!(op, Arrow | LongArrow | HashArrow | HashLongArrow) {
        return json::operator(binary, schema).map(Some);
    }
    if !matches!(op, Plus | Minus | Multiply | Divide | Modulo) {
        return check_other_operator(binary, schema).map(|()| None);
    }
    let (left_type, right_type) = (left.get_type(schema)?, right.get_type(schema)?);
    let both = |test: fn(&DataType) -> bool| test(&left_type) && test(&right_type);
    if both(DataType::is_integer) {
        let operation = match op {
            Plus => Arithmetic::Add,
            Minus => Arithmetic::Subtract,
            Multiply => Arithmetic::Multiply,
            Divide => {
                return Err(SqlError::new(
                    Code::IntegerDivision,
                    "dividing an integer by an integer would drop the remainder",
                )
                .help("write a decimal, as in `x / 100.0` or `1.0 * x / y`, or `div(x, y)` for the whole part"));
            }
            _ => return Ok(None),
        };
        unify([&mut **left, right], schema, COMBINE)?;
        return Ok(Some(arithmetic_call(operation, std::mem::take(left), std::mem::take(right))));
    }
    let has_float = left_type.is_floating() || right_type.is_floating();
    if both(is_time) || both(is_interval) || both(DataType::is_numeric) && has_float {
        unify([&mut **left, right], schema, COMBINE)?;
    } else if let (Divide, Some(result)) = (*op, numbers::quotient_type(&left_type, right, &right_type)) {
        return Ok(Some(Kernel::Quotient(result).call(vec![std::mem::take(left), std::mem::take(right)])));
    } else if let (Multiply, Some(result)) = (*op, numbers::rounded_product_type(&left_type, &right_type)) {
        return Ok(Some(Kernel::Product(result).call(vec![std::mem::take(left), std::mem::take(right)])));
    } else if left_type == DataType::Date32 && is_interval(&right_type) && has_time_of_day(right) {
        **left = cast(std::mem::take(left), Type::Timestamp.to_arrow());
    } else if right_type == DataType::Date32 && is_interval(&left_type) && has_time_of_day(left) {
        **right = cast(std::mem::take(right), Type::Timestamp.to_arrow());
    }
    Ok(dates::scale_interval(binary, &left_type, &right_type))
}

/// Refuses an operator that DataFusion plans but cannot run, and says what to write for it.
fn check_other_operator(BinaryExpr { left, op, right }: &BinaryExpr, schema: &DFSchema) -> Result<(), SqlError> {
    use Operator::*;
    let is_bool = |operand: &Expr| operand.get_type(schema).is_ok_and(|found| found == DataType::Boolean);
    let (what, help) = match op {
        RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => return literals::check_pattern(right),
        IntegerDivide => ("`//`", "write `div(x, y)`"),
        BitwiseXor if is_bool(left) => ("`xor` of conditions", "write `(a) <> (b)`"),
        BitwiseAnd | BitwiseOr if is_bool(left) => ("`&` or `|` of conditions", "write `and` or `or`"),
        Colon => ("`:`", "write `column ->> 'key'` for JSON, or `column.field` for a struct"),
        AtAt => ("`@@`", "use `like` or `regexp_like`"),
        AtArrow | ArrowAt => ("`@>` or `<@` on anything but lists", "use `contains` for text"),
        _ => return Ok(()),
    };
    Err(SqlError(Problem::unsupported(Default::default(), what).help(help)))
}

fn match_subquery(operand: &mut Expr, subquery: &mut Subquery, schema: &DFSchema) -> Result<(), SqlError> {
    let Some(field) = subquery.subquery.schema().fields().first().cloned() else { return Ok(()) };
    let mut placeholder = lit(ScalarValue::try_new_null(field.data_type())?).alias(field.name());
    unify([&mut *operand, &mut placeholder], schema, COMPARE)?;
    let common = common_type(&operand.get_type(schema)?, field.data_type(), COMPARE)?;
    subquery.subquery = relation::cast_columns(subquery.subquery.clone(), &[common])?;
    Ok(())
}
