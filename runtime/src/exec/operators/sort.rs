//! Runs a plan's sorts with our own sorter. DataFusion's fails where it could spill: its merge takes all of the pool,
//! and it counts the buffer of a text column such as `md5(x)` again for each batch of its result. See
//! `tests/python/test_spilling.py`.

use std::future::ready;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::sorts::sort::SortExec;
use elt_io::base::{Result, Rows};
use elt_io::lake::sort::sorted;
use futures::{StreamExt, TryStreamExt, stream};

use super::PlanRef;
use super::step::StepExec;

pub(in crate::exec) fn own_sort(node: &PlanRef, options: &ConfigOptions) -> datafusion::error::Result<Option<PlanRef>> {
    // A sort that keeps only its first rows is faster, but cannot spill.
    let applies = |sort: &&SortExec| sort.fetch().is_none() || !options.optimizer.prefer_hash_join;
    let Some(sort) = node.downcast_ref::<SortExec>().filter(applies) else { return Ok(None) };
    let (schema, fetch) = (node.schema(), sort.fetch());
    let as_column = |key: &PhysicalSortExpr| {
        let index = key.expr.downcast_ref::<Column>()?.index();
        RowConverter::supports_fields(&[SortField::new(schema.field(index).data_type().clone())])
            .then_some((index, key.options))
    };
    let Some(key) = sort.expr().iter().map(as_column).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let stored = Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(without_views))));
    let run = move |input: SendableRecordBatchStream, context: Arc<TaskContext>| match sorted(
        converted(input.err_into().boxed(), &stored),
        &stored,
        &key,
        context,
    ) {
        Ok(rows) => converted(first_rows(rows, fetch.unwrap_or(usize::MAX)), &schema),
        Err(error) => stream::iter([Err(error)]).boxed(),
    };
    Ok(Some(StepExec::instead_of(sort, Arc::clone(sort.input()), Arc::new(run))))
}

/// A few views keep the buffers of many batches, and a spill file would get all of those.
fn without_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn converted(rows: Rows, schema: &SchemaRef) -> Rows {
    let schema = Arc::clone(schema);
    let convert = move |rows: Result<RecordBatch>| {
        let rows = rows?;
        let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?)
    };
    rows.map(convert).boxed()
}

fn first_rows(rows: Rows, count: usize) -> Rows {
    let take = |wanted: &mut usize, rows: Result<RecordBatch>| {
        ready((*wanted > 0).then(|| {
            let rows = rows?;
            let taken = rows.num_rows().min(*wanted);
            *wanted -= taken;
            Ok(rows.slice(0, taken))
        }))
    };
    rows.scan(count, take).boxed()
}
