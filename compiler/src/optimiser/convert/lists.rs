//! `values` and `unnest`, which make rows from a list. The rows are numbered, so that the list's order can break ties.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::{DFSchema, DFSchemaRef, Result};
use datafusion_expr::{self as logical, EmptyRelation, Expr, ExprSchemable, Extension, LogicalPlan, cast, lit};
use datafusion_functions::core::get_field;
use datafusion_functions_nested::length::array_length_udf;
use datafusion_functions_nested::range::range;

use super::converter::{Converted, Converter, NewColumns, PlanColumns, unit};
use super::expressions::{constant_value, convert_expression};
use crate::kernels::{Adapter, Kernel};
use crate::optimiser::relation::{Relation, UnnestedList};
use crate::optimiser::series::{Series, SeriesNode};

/// One record batch.
const MAX_LISTED_VALUES: usize = 8_192;

/// DataFusion executes only rows of literals, so any other `values` becomes a union. See
/// `tests/cases/sql/subqueries.case`.
pub(super) fn convert_values(converter: &mut Converter, values: &logical::Values) -> Result<Converted> {
    let (mut each, mut literals) = (Vec::new(), Vec::new());
    for row in &values.values {
        let (mut rows, mut cells) = (unit(), Vec::new());
        for (cell, field) in row.iter().zip(values.schema.fields()) {
            let cell = convert_expression(converter, cell, &mut rows)?;
            let is_typed = cell.get_type(converter.columns)? == *field.data_type();
            let typed = if is_typed { cell } else { cast(cell, field.data_type().clone()) };
            cells.push(converter.folder.fold(typed, converter.columns)?);
        }
        literals.push(cells);
        each.push(rows);
    }
    literals.iter_mut().zip(0_i64..).for_each(|(cells, position)| cells.push(lit(position)));
    let schema = with_position(&values.schema)?;
    let Converted { relation, scope: PlanColumns { mut ids, .. }, .. } =
        if literals.iter().flatten().all(|cell| cell.as_literal().is_some()) {
            converter.opaque(LogicalPlan::Values(logical::Values { schema, values: literals }))?
        } else {
            for (rows, cells) in each.iter_mut().zip(literals) {
                rows.scope = PlanColumns { schema: Arc::clone(&schema), ids: converter.new_ids(&schema) };
                let cells = rows.scope.ids.iter().copied().zip(cells).collect();
                rows.change(|relation| relation.compute(cells));
            }
            if each.len() == 1 { each.remove(0) } else { converter.union(each, &schema) }
        };
    let positions = Vec::from_iter(ids.pop());
    Ok(Converted { positions, ..Converted::new(relation, &values.schema, ids) })
}

fn with_position(schema: &DFSchema) -> Result<DFSchemaRef> {
    let position = Schema::new(vec![Field::new("elt position", DataType::Int64, false)]);
    Ok(Arc::new(schema.join(&position.try_into()?)?))
}

/// The series of constants that is all that `unnest` reads, if it is too long to be made as one list.
fn long_series(converter: &mut Converter, unnest: &logical::Unnest) -> Result<Option<Series>> {
    let LogicalPlan::Projection(logical::Projection { expr, input, .. }) = &*unnest.input else { return Ok(None) };
    let ([list], LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, .. })) = (&expr[..], &**input)
    else {
        return Ok(None);
    };
    let list = list.clone().unalias();
    let Expr::ScalarFunction(call) = &list else { return Ok(None) };
    let includes_end = match (Kernel::called_by(&list), call.name()) {
        (Some(Kernel::Series { includes_end }), _) => *includes_end,
        (None, name @ ("generate_series" | "range")) => name == "generate_series",
        _ => return Ok(None),
    };
    let arguments = call.args.iter().map(|argument| constant_value(converter, argument));
    let series = arguments.collect::<Result<Option<Vec<_>>>>()?.and_then(|all| Series::new(&all, includes_end));
    Ok(series.filter(|series| series.is_longer_than(MAX_LISTED_VALUES)))
}

pub(super) fn convert_unnest(converter: &mut Converter, unnest: &logical::Unnest) -> Result<Converted> {
    if let Some(series) = long_series(converter, unnest)? {
        let node = Arc::new(SeriesNode { series, schema: with_position(&unnest.schema)? });
        let Converted { relation, scope: PlanColumns { mut ids, .. }, .. } =
            converter.opaque(LogicalPlan::Extension(Extension { node }))?;
        let positions = Vec::from_iter(ids.pop());
        return Ok(Converted { positions, ..Converted::new(relation, &unnest.schema, ids) });
    }
    let mut rows = converter.convert(&unnest.input)?;
    let (mut ids, mut lists, mut fields) = (Vec::new(), Vec::new(), NewColumns::new());
    let mut depths = unnest.list_type_columns.iter().map(|(_, list)| list.depth);
    for (position, (&index, field)) in unnest.dependency_indices.iter().zip(unnest.schema.fields()).enumerate() {
        let source = rows.scope.ids[index];
        let id = match converter.columns.type_of(source).clone() {
            DataType::Struct(members) if unnest.struct_type_columns.contains(&index) => {
                let earlier = unnest.dependency_indices[..position].iter().filter(|own| **own == index).count();
                let member = vec![source.expr(), lit(members[earlier].name())];
                converter.add_value(Adapter::wrap(get_field()).call(member), &mut fields)?
            }
            _ if unnest.list_type_columns.iter().any(|(own, _)| *own == index) => {
                let element = converter.columns.add(field.data_type());
                let depth = depths.next().unwrap_or(1);
                lists.push(UnnestedList { list: source, element, depth, is_positions: false });
                if depth == 1 {
                    let length = Adapter::wrap(array_length_udf()).call(vec![source.expr()]);
                    let numbers = range(lit(0_i64), cast(length, DataType::Int64), lit(1_i64));
                    let (list, element) =
                        (converter.add_value(numbers, &mut fields)?, converter.columns.add(&DataType::Int64));
                    lists.push(UnnestedList { list, element, depth, is_positions: true });
                    rows.positions.push(element);
                }
                element
            }
            _ => source,
        };
        ids.push(id);
    }
    rows.change(|relation| relation.compute(fields));
    if !lists.is_empty() {
        rows.change(|input| Relation::Unnest { input: Box::new(input), lists, options: unnest.options.clone() });
    }
    Ok(rows.with_columns(&unnest.schema, ids))
}
