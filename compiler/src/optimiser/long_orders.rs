//! Joins the last keys of a very long order into one value. Ties are broken by all the columns of a row, and the time
//! that DataFusion takes to plan an order grows with the cube of its length.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, Expr, ExprSchemable, Volatility, create_udf};

use super::columns::Columns;
use super::relation::{Relation, SortKey};

/// With more keys, planning takes longer than joining them does for most tables.
const MAX_KEYS: usize = 64;

/// The same relation, with orders that DataFusion can plan quickly.
pub(super) fn shortened(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    let mut relation = relation.map_inputs(|input| shortened(input, columns))?;
    let (order, kept) = match &mut relation {
        Relation::Limit { order, .. } => (order, MAX_KEYS),
        // DataFusion must still see that the rows have the order that each function asks for.
        Relation::Window { order, functions, .. } => {
            let stated = |(_, function): &(_, Expr)| match function {
                Expr::WindowFunction(call) => call.params.order_by.len(),
                _ => 0,
            };
            (order, functions.iter().map(stated).fold(MAX_KEYS, usize::max))
        }
        _ => return Ok(relation),
    };
    if order.len() <= kept + 1 {
        return Ok(relation);
    }
    let value = joined(&order.split_off(kept), columns)?;
    let id = columns.add_for(&value)?;
    order.push(SortKey::ascending(id));
    relation.map_inputs(|input| Ok(input.compute(vec![(id, value.clone())])))
}

/// Bytes that sort as the keys do.
fn joined(keys: &[SortKey], columns: &Columns) -> Result<Expr> {
    let types = keys.iter().map(|key| key.id.expr().get_type(columns)).collect::<Result<Vec<_>>>()?;
    let field = |(key, data_type): (&SortKey, &DataType)| {
        let options = SortOptions { descending: !key.ascending, nulls_first: key.nulls_first };
        SortField::new_with_options(data_type.clone(), options)
    };
    let converter = RowConverter::new(keys.iter().zip(&types).map(field).collect())?;
    let encode = move |arguments: &[ColumnarValue]| {
        let rows = converter.convert_columns(&ColumnarValue::values_to_arrays(arguments)?)?;
        Ok(ColumnarValue::Array(Arc::new(rows.try_into_binary()?)))
    };
    let function = create_udf("JoinedKeys", types, DataType::Binary, Volatility::Immutable, Arc::new(encode));
    Ok(function.call(keys.iter().map(|key| key.id.expr()).collect()))
}
