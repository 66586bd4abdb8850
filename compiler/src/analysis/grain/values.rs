//! Makes a variable for an expression, with what determines it and what it determines.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use super::dependencies::{Closure, Dependency};
use super::determinism::{is_deterministic, is_exact};
use super::presence;
use super::relation::{RowFacts, ValueFacts, ValueRole, variables};
use super::walker::{GrainWalker, Visit};
use crate::analysis::inspect::{operands, outer_references, subquery};
use crate::kernels::{Arithmetic, Kernel};
use crate::schema::Indexed;

/// Functions that people apply to a key, assuming that different keys stay different.
const TRUSTED: &[&str] = &[
    "btrim",
    "coalesce",
    "concat",
    "concat_ws",
    "encode",
    "lower",
    "lpad",
    "ltrim",
    "md5",
    "named_struct",
    "nullif",
    "nvl",
    "replace",
    "rpad",
    "rtrim",
    "sha256",
    "struct",
    "upper",
];

pub(super) fn values_of<'e>(
    walker: &mut GrainWalker,
    expressions: impl IntoIterator<Item = &'e Expr>,
    schema: &DFSchema,
    relation: &mut RowFacts,
) -> Vec<ValueFacts> {
    expressions.into_iter().map(|expression| value_of(walker, expression, schema, relation)).collect()
}

pub(super) fn value_of(
    walker: &mut GrainWalker,
    expression: &Expr,
    schema: &DFSchema,
    relation: &mut RowFacts,
) -> ValueFacts {
    let parts = operands(expression);
    match (expression, parts.as_slice()) {
        (Expr::Column(column), _) => {
            let known = Indexed(schema).index_of(column).and_then(|index| relation.columns.get(index));
            return known
                .cloned()
                .unwrap_or_else(|| ValueFacts { variable: walker.variable(), ..ValueFacts::default() });
        }
        (_, [operand]) if keeps_values(expression, operand, schema) => {
            return value_of(walker, operand, schema, relation);
        }
        _ => {}
    }
    let mut inputs = values_of(walker, parts.iter().copied(), schema, relation);
    let mut value = ValueFacts { variable: walker.variable(), ..ValueFacts::default() };
    value.is_present = presence::of_expression(expression, &inputs, schema);
    value.role = role(expression, &parts, &inputs, schema);
    if let Expr::OuterReferenceColumn(_, column) = expression {
        walker.note_reference(column, value.variable);
    }
    if let Some(inner) = subquery(expression) {
        // It makes no difference to `exists` which rows a `limit` keeps.
        let result = match (expression, &*inner.subquery) {
            (Expr::Exists(_), LogicalPlan::Limit(limit)) => walker.relation(&limit.input),
            (_, plan) => walker.relation(plan),
        };
        walker.show(Visit::Subquery { expression, rows: &result });
        let references = outer_references(&inner.subquery);
        let outer = references.iter().filter_map(|column| relation.columns.get(Indexed(schema).index_of(column)?));
        let outer: Vec<ValueFacts> = outer.cloned().collect();
        let is_single = || Closure::new(&result.dependencies).of([]).contains(&result.row);
        if matches!(expression, Expr::InSubquery(test) if !test.negated) && is_single() {
            let (from, to) = (variables(&outer), variables(&inputs));
            value.role = ValueRole::WhenTrue(Dependency { from, to, is_sure: false });
        }
        if let Expr::ScalarSubquery(_) = expression {
            let is_there = result.columns.first().is_some_and(|column| column.is_present);
            value.is_present = is_there && presence::has_a_row(&inner.subquery);
        }
        inputs.extend(outer);
    }
    let is_sure = is_deterministic(expression, schema);
    relation.depend(variables(&inputs), vec![value.variable], is_sure);
    if !is_sure {
        relation.depend(vec![relation.row], vec![value.variable], true);
    }
    if let Some(is_sure) = is_reversible(expression, &parts, schema) {
        relation.depend(vec![value.variable], variables(&inputs), is_sure);
    }
    let decides = |index: usize| match expression {
        Expr::Case(case) => {
            let first = usize::from(case.expr.is_some());
            index < first || index < first + 2 * case.when_then_expr.len() && (index - first).is_multiple_of(2)
        }
        _ => false,
    };
    for owner in inputs.iter().enumerate().filter(|(index, _)| !decides(*index)).flat_map(|(_, input)| &input.owners) {
        if !value.owners.iter().any(|own| Arc::ptr_eq(own, owner)) {
            value.owners.push(Arc::clone(owner));
        }
    }
    value
}

fn role(expression: &Expr, operands: &[&Expr], inputs: &[ValueFacts], schema: &DFSchema) -> ValueRole {
    match (expression, operands, inputs) {
        (Expr::Literal(literal, _), ..) => match literal.data_type() {
            // Fractions and times are left out, since one value can be written in several ways.
            own if own.is_integer() || own.is_string() || matches!(own, DataType::Boolean | DataType::Date32) => {
                ValueRole::OneOf(Arc::new([literal.to_string()].into()))
            }
            _ => ValueRole::Plain,
        },
        (Expr::BinaryExpr(binary), [left, Expr::Literal(..)], [compared, _]) if binary.op == Operator::Eq => {
            ValueRole::WhenTrue(Dependency {
                from: Vec::new(),
                to: vec![compared.variable],
                is_sure: is_exact(left, schema),
            })
        }
        _ if is_distinct_list(expression, operands) => ValueRole::DistinctList,
        _ => ValueRole::Plain,
    }
}

/// Whether the expression returns its operand unchanged, or cast to a type that holds all its values.
fn keeps_values(expression: &Expr, operand: &Expr, schema: &DFSchema) -> bool {
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let fits = |to: &DataType| {
        operand.get_type(&Indexed(schema)).is_ok_and(|from| {
            from == *to
                || from.is_string() && to.is_string()
                || from == DataType::Date32 && matches!(to, DataType::Timestamp(..))
                || scale(&from).zip(scale(to)).is_some_and(|(from, to)| from <= to)
        })
    };
    match (expression, Kernel::called_by(expression)) {
        (Expr::Alias(_), _) | (_, Some(Kernel::Present | Kernel::CheckDigits)) => true,
        (Expr::Cast(cast), _) => fits(cast.field.data_type()),
        (_, Some(Kernel::Convert(convert))) => {
            !convert.lenient
                && convert.format.is_none()
                && !convert.to.to_arrow().is_string()
                && fits(&convert.to.to_arrow())
        }
        _ => false,
    }
}

/// `Some` if the result determines the operands. The bool says whether that is proved or only assumed.
fn is_reversible(expression: &Expr, operands: &[&Expr], schema: &DFSchema) -> Option<bool> {
    let varies_once = || operands.iter().filter(|operand| operand.any_column_refs()).count() == 1;
    let first_type =
        || operands.first().and_then(|first| first.get_type(&Indexed(schema)).ok()).unwrap_or(DataType::Null);
    let is_trusted = match (expression, Kernel::called_by(expression)) {
        (_, Some(Kernel::Surrogate | Kernel::Nullable)) => return Some(true),
        (_, Some(Kernel::Convert(convert))) => match (first_type(), convert.to.to_arrow()) {
            (from, DataType::Utf8) if from.is_integer() && !convert.lenient && convert.to.to_string() == "string" => {
                return Some(true);
            }
            (from, to) => from.is_string() || to.is_string() || from.is_integer(),
        },
        (
            _,
            Some(Kernel::Trim(_) | Kernel::Hash(_) | Kernel::Julian(_) | Kernel::ToLocal(_) | Kernel::FromLocal(_)),
        ) => true,
        (_, Some(Kernel::Arithmetic(operations))) => !operations.contains(&Arithmetic::Divide) && varies_once(),
        (Expr::ScalarFunction(call), _) if call.name() == "to_char" => {
            let format = operands.last().and_then(|format| format.as_literal()?.try_as_str().flatten()).unwrap_or("");
            let has = |parts: &[&str]| parts.iter().all(|part| format.contains(part));
            first_type() == DataType::Date32 && (has(&["%Y", "%m", "%d"]) || has(&["%F"]))
        }
        (Expr::ScalarFunction(call), _) => TRUSTED.contains(&call.name()),
        (Expr::BinaryExpr(binary), _) => match binary.op {
            Operator::Plus | Operator::Minus => varies_once(),
            other => other == Operator::StringConcat,
        },
        (Expr::Cast(_), _) => true,
        _ => false,
    };
    is_trusted.then_some(false)
}

fn is_distinct_list(expression: &Expr, operands: &[&Expr]) -> bool {
    let Expr::ScalarFunction(call) = expression else { return false };
    let texts = || {
        let texts = operands.iter().filter_map(|operand| operand.as_literal()?.try_as_str().flatten());
        texts.collect::<std::collections::HashSet<_>>().len()
    };
    match call.name() {
        "make_array" => texts() == operands.len(),
        other => matches!(other, "generate_series" | "range"),
    }
}
