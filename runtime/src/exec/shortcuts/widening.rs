//! Casts decimals to 256 bits, as a sum of products needs. No value can overflow, so none is checked.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Schema, i256};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;

pub(super) fn is_widening(expression: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let Some(cast) = expression.downcast_ref::<CastExpr>() else { return false };
    matches!(
        (cast.expr().data_type(schema), cast.cast_type()),
        (Ok(DataType::Decimal128(from, own_scale)), &DataType::Decimal256(to, scale)) if from <= to && own_scale == scale
    )
}

pub(super) fn widen(values: &ArrayRef, result: &DataType) -> ArrayRef {
    let wide = values.as_primitive::<Decimal128Type>().unary::<_, Decimal256Type>(i256::from_i128);
    Arc::new(wide.with_data_type(result.clone()))
}
