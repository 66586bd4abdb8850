//! Turns the subqueries in conditions and values into joins.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Diagnostic, Result, ScalarValue, internal_err, not_impl_datafusion_err};
use datafusion_expr::expr::SetQuantifier;
use datafusion_expr::utils::disjunction;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Projection, Subquery, binary_expr, lit};
use datafusion_functions_aggregate::count::count;
use datafusion_functions_aggregate::first_last::first_value_udaf;

use super::converter::{Converted, Converter};
use super::null_rows::{FieldPair, null_searches};
use crate::alias::unaliased;
use crate::kernels::Kernel;
use crate::optimiser::columns::{Id, ids_in, renaming, substitute};
use crate::optimiser::decorrelate::Decorrelator;
use crate::optimiser::floats::with_comparable_operands;
use crate::optimiser::guard::{Risk, case, risk};
use crate::optimiser::only_row::only_row;
use crate::optimiser::relation::{JoinKind, Relation};

/// Converts the left side of an `in`, `any` or `all`, which may hold subqueries of its own.
type ConvertExpression = fn(&mut Converter, &Expr, &mut Converted) -> Result<Expr>;

/// `exists`, `in`, `any` or `all`, as the question whether some row of the subquery matches.
pub(super) struct MatchTest<'a> {
    subquery: &'a Subquery,
    /// The value that is compared with each row's. For `exists`, every row matches.
    comparison: Option<(&'a Expr, Operator)>,
    pub(super) negated: bool,
}

impl<'a> MatchTest<'a> {
    pub(super) fn of(expression: &'a Expr) -> Option<MatchTest<'a>> {
        let (subquery, comparison, negated) = match expression {
            Expr::Not(inner) => {
                return MatchTest::of(inner).map(|search| MatchTest { negated: !search.negated, ..search });
            }
            Expr::Exists(test) => (&test.subquery, None, test.negated),
            Expr::InSubquery(test) => (&test.subquery, Some((&*test.expr, Operator::Eq)), test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.subquery, Some((&*test.expr, test.op)), false),
                SetQuantifier::All => (&test.subquery, Some((&*test.expr, test.op.negate()?)), true),
            },
            _ => return None,
        };
        Some(MatchTest { subquery, comparison, negated })
    }
}

pub(super) fn subquery_value(
    converter: &mut Converter,
    expression: &Expr,
    rows: &mut Converted,
    convert_operand: ConvertExpression,
) -> Result<Expr> {
    if let Expr::ScalarSubquery(subquery) = expression {
        return scalar_subquery(converter, subquery, rows);
    }
    let search = MatchTest::of(expression).ok_or_else(|| not_impl_datafusion_err!("`all` with this operator"))?;
    let mark = converter.columns.add(&DataType::Boolean);
    let found = match join_for_match(converter, &search, JoinKind::Mark(mark), rows, convert_operand)? {
        Some(is_unknown) => {
            case(vec![(mark.expr(), lit(true)), (is_unknown, lit(ScalarValue::Boolean(None)))], lit(false))
        }
        None => mark.expr(),
    };
    Ok(if search.negated { !found } else { found })
}

/// Joins the subquery to `rows`. For a row without a match, SQL's answer is null if one of its comparisons was null.
/// Returns the condition for that case, if it can happen and `kind` keeps such rows.
pub(super) fn join_for_match(
    converter: &mut Converter,
    search: &MatchTest,
    kind: JoinKind,
    rows: &mut Converted,
    convert_operand: ConvertExpression,
) -> Result<Option<Expr>> {
    if let Some(fields) = search.comparison.and_then(|(operand, _)| row_fields(operand)) {
        return join_for_row(converter, (fields, search.subquery), kind, rows, convert_operand);
    }
    let (members, columns) = convert_subquery(converter, search.subquery, rows)?;
    let (Some((operand, op)), Some(member)) = (search.comparison, columns.first()) else {
        return attach(converter, rows, kind, members, Vec::new(), search.subquery).map(|()| None);
    };
    let has_nulls = may_read_outer(converter, &members, rows)
        || operand.nullable(&rows.scope.schema)?
        || search.subquery.subquery.schema().field(0).is_nullable();
    let operand = convert_operand(converter, operand, rows)?;
    let matches = vec![with_comparable_operands(binary_expr(operand.clone(), op, member.expr()), converter.columns)?];
    if kind == JoinKind::Semi || !has_nulls {
        return attach(converter, rows, kind, members, matches, search.subquery).map(|()| None);
    }
    attach(converter, rows, kind, members.copy()?, matches, search.subquery)?;
    let (all, present) = (converter.columns.add(&DataType::Int64), converter.columns.add(&DataType::Int64));
    let counts = members.aggregate(Vec::new(), vec![(all, count(lit(1_i64))), (present, count(member.expr()))]);
    // Only two bools are joined to each row. They rarely change, so a refresh rarely has to read all rows.
    let [has_null, has_rows] = [(); 2].map(|()| converter.columns.add(&DataType::Boolean));
    let facts = counts.compute(vec![(has_null, all.expr().gt(present.expr())), (has_rows, all.expr().gt(lit(0_i64)))]);
    attach(converter, rows, JoinKind::Inner, facts, Vec::new(), search.subquery)?;
    Ok(Some(has_null.expr().or(has_rows.expr().and(operand.is_null()))))
}

/// If so, any value may be null. DataFusion does not know that `rollup` may have set an outer column to null. See
/// `tests/cases/sql/grouping.case`.
fn may_read_outer(converter: &Converter, members: &Relation, rows: &Converted) -> bool {
    !converter.outer.is_empty() || !members.reads(&rows.relation.columns()).is_empty()
}

fn row_fields(expression: &Expr) -> Option<&[Expr]> {
    match unaliased(expression) {
        Expr::ScalarFunction(call) if Kernel::of(&call.func) == Some(&Kernel::Row) => Some(&call.args),
        _ => None,
    }
}

/// As `join_for_match`, for `(a, b) in (select …)`. Two rows compare as null if one has a null and no field differs.
fn join_for_row(
    converter: &mut Converter,
    (fields, subquery): (&[Expr], &Subquery),
    kind: JoinKind,
    rows: &mut Converted,
    convert_operand: ConvertExpression,
) -> Result<Option<Expr>> {
    let LogicalPlan::Projection(select) = &*subquery.subquery else { return internal_err!("no row is selected") };
    let selected = select.expr.iter().filter_map(row_fields).flatten().cloned().collect();
    let select = Arc::new(LogicalPlan::Projection(Projection::try_new(selected, Arc::clone(&select.input))?));
    let (members, columns) = convert_subquery(converter, &subquery.with_plan(Arc::clone(&select)), rows)?;
    let reads_outer = may_read_outer(converter, &members, rows);
    let mut pairs = Vec::new();
    for ((field, member), planned) in fields.iter().zip(columns).zip(select.schema().fields()) {
        let is_nullable = reads_outer || field.nullable(&rows.scope.schema)? || planned.is_nullable();
        pairs.push(FieldPair { field: convert_operand(converter, field, rows)?, member, is_nullable });
    }
    let equal = pairs.iter().map(|pair| pair.is_equal(pair.member, converter.columns)).collect::<Result<_>>()?;
    attach(converter, rows, kind, members.copy()?, equal, subquery)?;
    if kind == JoinKind::Semi {
        return Ok(None);
    }
    let marks = null_searches(&members, &pairs, converter.columns)?.into_iter().map(|(members, on)| {
        let mark = converter.columns.add(&DataType::Boolean);
        attach(converter, rows, JoinKind::Mark(mark), members, on, subquery).map(|()| mark.expr())
    });
    Ok(disjunction(marks.collect::<Result<Vec<_>>>()?))
}

fn scalar_subquery(converter: &mut Converter, subquery: &Subquery, rows: &mut Converted) -> Result<Expr> {
    let (relation, columns) = convert_subquery(converter, subquery, rows)?;
    let Some(&value) = columns.first() else { return internal_err!("no column") };
    let (relation, value) = without_last_risk(relation, value);
    if relation.has_one_row() {
        return attach(converter, rows, JoinKind::Inner, relation, Vec::new(), subquery).map(|()| value);
    }
    let all = converter.columns.add(&DataType::Int64);
    let firsts: Vec<(Id, Id)> =
        (&ids_in(&value) & &relation.columns()).into_iter().map(|id| (id, converter.columns.add_like(id))).collect();
    let functions = firsts.iter().map(|(id, first)| (*first, first_value_udaf().call(vec![id.expr()])));
    let functions = functions.chain([(all, count(lit(1_i64)))]).collect();
    attach(converter, rows, JoinKind::Inner, relation.aggregate(Vec::new(), functions), Vec::new(), subquery)?;
    let mut value = substitute(value, &renaming(firsts))?;
    if Id::of(&value).is_none() {
        let null = lit(ScalarValue::try_new_null(&value.get_type(converter.columns)?)?);
        value = case(vec![(all.expr().eq(lit(1_i64)), value)], null);
    }
    Ok(only_row(value, all.expr()))
}

/// The subquery, which may read the columns of `rows`, and its columns.
fn convert_subquery(converter: &mut Converter, subquery: &Subquery, rows: &Converted) -> Result<(Relation, Vec<Id>)> {
    converter.outer.push(rows.scope.clone());
    let inner = converter.convert(&subquery.subquery);
    converter.outer.pop();
    inner.map(|inner| (inner.relation, inner.scope.ids)).map_err(|error| placed(error, subquery))
}

fn attach(
    converter: &mut Converter,
    rows: &mut Converted,
    kind: JoinKind,
    right: Relation,
    on: Vec<Expr>,
    subquery: &Subquery,
) -> Result<()> {
    let source = rows.before_subqueries.get_or_insert_with(|| rows.relation.clone());
    let joined = Decorrelator::new(source, converter.columns).join(std::mem::take(&mut rows.relation), kind, right, on);
    rows.relation = joined.map_err(|error| placed(error, subquery))?;
    Ok(())
}

/// If the subquery ends by computing a value that can fail, moves that computation to the outer query. There a `case`
/// can protect it, and it runs only for the rows that are selected.
fn without_last_risk(relation: Relation, value: Id) -> (Relation, Expr) {
    match relation {
        Relation::Compute { input, mut values } if matches!(values.as_slice(), [(id, own)] if *id == value && risk(own) == Risk::Value) => {
            (*input, values.remove(0).1)
        }
        other => (other, value.expr()),
    }
}

/// Adds the subquery's span to an error, unless a nested subquery has already added its own.
fn placed(error: datafusion_common::DataFusionError, subquery: &Subquery) -> datafusion_common::DataFusionError {
    if error.diagnostic().is_some() {
        return error;
    }
    error.with_diagnostic(Diagnostic::new_error("", subquery.spans.first()))
}
