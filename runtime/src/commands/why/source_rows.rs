//! Says where numbered rows are in their files, and what may be shown of them.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use elt_io::base::{Result, Value, rows_of};
use elt_plan::{Column, Node, ORIGIN_COLUMNS};

use super::privacy::Privacy;
use super::report::{LocatedRow, SourceRow};
use crate::exec::refresh::Spool;
use crate::exec::trace::{Tracer, numbers};

/// The names of the files are not safe to show until `Privacy::hide_file_names` has been called.
pub(super) fn located_rows(tracer: &Tracer, node: &Node, rows: &Spool, privacy: &Privacy) -> Result<Vec<LocatedRow>> {
    let mut located = Vec::new();
    tracer.for_each(rows, |rows| {
        // The hidden columns follow the declared ones, and start with the batch, the row, the file and the line.
        let origin = &rows.columns()[node.columns.len()..][..ORIGIN_COLUMNS.len()];
        let (positions, lines) = (origin[1].as_primitive::<Int64Type>(), origin[3].as_primitive::<Int64Type>());
        let batches = rows.column_by_name("_batch").filter(|_| node.is_stored());
        let batches = batches.and_then(|own| own.as_primitive_opt::<Int64Type>());
        let (files, hidden) = (origin[2].as_string::<i32>(), privacy.hidden_texts(node, &rows)?);
        for (index, &number) in numbers(&rows).iter().enumerate() {
            let (file, line) = (files.value(index).to_owned(), lines.value(index).unsigned_abs());
            let hidden = hidden.iter().flat_map(|column| column[index].iter());
            let hidden_in_name = hidden.filter(|text| file.contains(text.as_str())).cloned().collect();
            let batch = batches.map(|batches| batches.value(index).unsigned_abs());
            let source = SourceRow { node: node.name.clone(), batch, file, line };
            located.push(LocatedRow { source, number, position: positions.value(index), hidden_in_name });
        }
        Ok(())
    })?;
    Ok(located)
}

/// The declared columns of the `wanted` rows, each as a struct after the row's number.
pub(super) fn shown_values(
    tracer: &Tracer,
    node: &Node,
    rows: &Spool,
    wanted: &dyn Fn(u32) -> bool,
    privacy: &Privacy,
) -> Result<Vec<(u32, Value)>> {
    let (declared, mut all) = (Vec::from_iter(0..node.columns.len()), Vec::new());
    let named = |row: Vec<Value>| {
        let value = |(column, value): (&Column, Value)| {
            (column.name.clone(), if privacy.hides(node, &column.name) { Value::withheld() } else { value })
        };
        Value::Struct(node.columns.iter().zip(row).map(value).collect())
    };
    tracer.for_each(&tracer.only(rows, wanted)?, |rows: RecordBatch| {
        all.extend(numbers(&rows).iter().copied().zip(rows_of(&rows.project(&declared)?)?.into_iter().map(named)));
        Ok(())
    })?;
    Ok(all)
}
