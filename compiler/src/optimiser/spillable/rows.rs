//! The pieces from which several of the rewrites are built.

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, UnnestOptions};
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, cast, lit};
use datafusion_functions_window::row_number::row_number_udwf;

use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::relation::{Relation, UnnestedList};

/// Each row `times` times, and the column that numbers its copies from 0.
pub(super) fn repeated(input: Relation, times: usize, columns: &mut Columns) -> Result<(Relation, Id)> {
    let numbers = Vec::from_iter((0..times as i64).map(ScalarValue::from));
    let numbers = lit(ScalarValue::List(ScalarValue::new_list_nullable(&numbers, &DataType::Int64)));
    let (list, element) = (columns.add_for(&numbers)?, columns.add(&DataType::Int64));
    let (input, lists) =
        (input.compute(vec![(list, numbers)]), vec![UnnestedList { list, element, depth: 1, is_positions: false }]);
    Ok((Relation::Unnest { input: Box::new(input), lists, options: UnnestOptions::default() }, element))
}

/// Makes an aggregate call take only the rows that also meet `condition`.
pub(super) fn restricted(mut function: Expr, condition: Expr) -> Expr {
    if let Expr::AggregateFunction(call) = &mut function {
        let own = call.params.filter.take();
        call.params.filter = Some(Box::new(own.map_or(condition.clone(), |own| condition.and(*own))));
    }
    function
}

pub(super) fn row_number(columns: &mut Columns) -> (Id, Expr) {
    (columns.add(&DataType::UInt64), WindowFunction::new(row_number_udwf(), Vec::new()).into())
}

/// The number of rows in a partition, from a row's numbers in two opposite orders.
pub(super) fn partition_size(up: Id, down: Id) -> Expr {
    signed(up) + signed(down) - lit(1_i64)
}

pub(super) fn signed(number: Id) -> Expr {
    cast(number.expr(), DataType::Int64)
}

pub(super) fn float(number: Expr) -> Expr {
    cast(number, DataType::Float64)
}

pub(super) fn null_like(id: Id, columns: &Columns) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(columns.type_of(id))?))
}
