//! Shows `round(1.26, 1)` as 1.3, and not 1.30, in text and in the result of a query. Its type keeps the argument's
//! scale, because existing tables have that type, so the zeros are dropped just before the value is shown.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, Operator, cast};

use super::relation::cast_columns;
use crate::kernels::{Decimal, Kernel};
use crate::schema::Indexed;

/// For each column of a schema, the number of places after which all digits are zero.
pub(super) struct DecimalPlaces {
    schema: DFSchema,
    columns: Vec<u8>,
}

impl DecimalPlaces {
    /// Uses only the scale of each column's type.
    pub(super) fn of_schema(schema: &DFSchema) -> DecimalPlaces {
        DecimalPlaces {
            schema: schema.clone(),
            columns: schema.fields().iter().map(|own| scale(own.data_type())).collect(),
        }
    }

    /// For the columns that a node's expressions read.
    pub(super) fn of_inputs(plan: &LogicalPlan) -> DecimalPlaces {
        let inputs = plan.inputs();
        let mut schema = DFSchema::empty();
        inputs.iter().for_each(|input| schema.merge(input.schema()));
        let columns: Vec<u8> = inputs.into_iter().flat_map(of_results).collect();
        if columns.len() == schema.fields().len() {
            DecimalPlaces { schema, columns }
        } else {
            DecimalPlaces::of_schema(&schema)
        }
    }

    fn of(&self, value: &Expr) -> u8 {
        let most = |values: &mut dyn Iterator<Item = &Expr>| values.map(|own| self.of(own)).max().unwrap_or(0);
        let by_type = || value.get_type(&Indexed(&self.schema)).map_or(u8::MAX, |own| scale(&own));
        match value {
            Expr::Column(column) => Indexed(&self.schema).index_of(column).map_or(u8::MAX, |own| self.columns[own]),
            Expr::Alias(alias) => self.of(&alias.expr),
            Expr::Negative(inner) => self.of(inner),
            Expr::Cast(widening) if widening.field.data_type().is_decimal() => self.of(&widening.expr),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
                self.of(left).max(self.of(right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
                self.of(left).saturating_add(self.of(right))
            }
            Expr::Case(case) => {
                most(&mut case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref()))
            }
            Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "min" | "max") => {
                most(&mut call.params.args.iter())
            }
            Expr::ScalarFunction(call) => match (Kernel::of(&call.func), call.args.as_slice()) {
                (Some(Kernel::Round(Some(result))), [value, Expr::Literal(ScalarValue::Int64(Some(kept)), _)]) => {
                    self.of(value).min((*kept).clamp(0, result.scale.into()) as u8)
                }
                (Some(Kernel::Present | Kernel::CheckDigits), [value]) => self.of(value),
                (None, values) if matches!(call.name(), "abs" | "coalesce") => most(&mut values.iter()),
                _ => by_type(),
            },
            _ => by_type(),
        }
    }

    /// Casts the operand to the places that it needs. A cast has the name of its operand, so no column is renamed.
    pub(super) fn shorten(&self, operand: &mut Expr) {
        let Ok(own) = operand.get_type(&Indexed(&self.schema)) else { return };
        if let Some(shorter) = own.is_decimal().then(|| shortened(&own, self.of(operand))).flatten() {
            *operand = cast(std::mem::take(operand), shorter);
        }
    }
}

/// The values that this expression turns into text.
pub(super) fn text_operands(expression: &mut Expr) -> &mut [Expr] {
    match expression {
        Expr::Cast(cast) if cast.field.data_type().is_string() => std::slice::from_mut(&mut cast.expr),
        Expr::ScalarFunction(call) => match Kernel::of(&call.func) {
            Some(Kernel::Convert(convert)) if convert.to.to_arrow().is_string() => &mut call.args,
            Some(Kernel::Surrogate | Kernel::Hash(_) | Kernel::Mask(_)) => &mut call.args,
            _ => &mut [],
        },
        _ => &mut [],
    }
}

/// For the values that a step computes from the columns of `input`, which earlier steps may have rounded.
pub(crate) fn shorten_texts(values: Vec<Expr>, input: &LogicalPlan) -> Result<Vec<Expr>> {
    let places =
        LazyCell::new(|| DecimalPlaces { schema: input.schema().as_ref().clone(), columns: of_results(input) });
    let shorten = |mut part: Expr| {
        for operand in text_operands(&mut part) {
            if operand.get_type(&Indexed(input.schema()))?.is_decimal() {
                places.shorten(operand);
            }
        }
        Ok(Transformed::yes(part))
    };
    values.into_iter().map(|value| Ok(value.transform_up(shorten)?.data)).collect()
}

/// For a query whose result is shown, and not stored.
pub(super) fn shorten_results(plan: LogicalPlan) -> Result<LogicalPlan> {
    let results = plan.schema().fields().iter().map(|field| field.data_type()).zip(of_results(&plan));
    let types: Vec<_> = results.map(|(own, places)| shortened(own, places).unwrap_or(own.clone())).collect();
    Ok(Arc::unwrap_or_clone(cast_columns(Arc::new(plan), &types)?))
}

fn of_results(plan: &LogicalPlan) -> Vec<u8> {
    let by_type = DecimalPlaces::of_schema(plan.schema()).columns;
    if !plan.schema().fields().iter().any(|field| field.data_type().is_decimal()) {
        return by_type;
    }
    let computed = |values: &mut dyn Iterator<Item = &Expr>| {
        let input = DecimalPlaces::of_inputs(plan);
        values.map(|value| input.of(value)).collect::<Vec<_>>()
    };
    let mut found = match plan {
        LogicalPlan::Projection(node) => computed(&mut node.expr.iter()),
        LogicalPlan::Distinct(Distinct::On(node)) => computed(&mut node.select_expr.iter()),
        LogicalPlan::Aggregate(node) if !matches!(node.group_expr.as_slice(), [Expr::GroupingSet(_)]) => {
            computed(&mut node.group_expr.iter().chain(&node.aggr_expr))
        }
        LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) =>
        {
            [of_results(&join.left), of_results(&join.right)].concat()
        }
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Union(_) => {
            let most = |left: Vec<u8>, right: Vec<u8>| left.into_iter().zip(right).map(|(a, b)| a.max(b)).collect();
            plan.inputs().into_iter().map(of_results).reduce(most).unwrap_or_default()
        }
        // A step that tests rows passes them on unchanged. A keyed step, which has no expressions, also returns stored
        // rows.
        LogicalPlan::Extension(_) if !plan.expressions().is_empty() => {
            plan.inputs().into_iter().flat_map(of_results).collect()
        }
        _ => Vec::new(),
    };
    found.resize(by_type.len(), u8::MAX);
    found.into_iter().zip(by_type).map(|(found, most)| found.min(most)).collect()
}

fn scale(data_type: &DataType) -> u8 {
    if data_type.is_null() { 0 } else { Decimal::of(data_type).map_or(u8::MAX, |own| own.scale) }
}

fn shortened(data_type: &DataType, places: u8) -> Option<DataType> {
    Decimal::of(data_type).filter(|own| places < own.scale).map(|own| Decimal { scale: places, ..own }.to_arrow())
}
