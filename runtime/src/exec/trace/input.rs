//! One input of a traced rule.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use elt_compiler::internal::QueryRows;
use elt_io::base::Result;
use elt_io::lake::table::DataFile;
use elt_plan::{BATCH, Node, ROW, arrow_schema};

use super::tracer::Tracer;
use crate::exec::read::{Input, TableInput};
use crate::exec::refresh::Spool;

#[derive(Clone)]
pub(crate) struct TracedInput {
    pub(crate) node: Arc<Node>,
    pub(crate) input: Arc<Input>,
    /// The position of each of a stream's batches in the order in which the rule reads them.
    pub(crate) positions: Arc<[i64]>,
    /// Those of its rows that a forward trace follows.
    pub(crate) followed: Option<Spool>,
    /// The files of a table to read, if not all.
    pub(crate) files: Option<Arc<[DataFile]>>,
}

/// Those of the columns by which a scan can look for rows, each after its index. A float may differ in its last digits
/// when it is computed again.
pub(crate) fn findable_columns(schema: &Schema, columns: &[String]) -> Vec<(usize, String)> {
    let fields = schema.fields().iter().enumerate().filter(|(_, field)| {
        let own = field.data_type();
        columns.contains(field.name()) && !own.is_floating() && !own.is_nested() && !own.is_null()
    });
    fields.map(|(index, field)| (index, field.name().clone())).collect()
}

impl TracedInput {
    pub(crate) fn new(node: &Node, input: Arc<Input>) -> TracedInput {
        TracedInput { node: Arc::new(node.clone()), input, positions: Arc::default(), followed: None, files: None }
    }

    pub(super) fn schema(&self) -> SchemaRef {
        arrow_schema(&self.node.columns, self.node.hidden_columns())
    }

    /// The columns that tell its rows apart, and that are the same for every reader.
    pub(crate) fn identity(&self) -> Vec<String> {
        let schema = self.schema();
        let names = schema.fields().iter().map(|field| field.name());
        names.filter(|name| ![BATCH, ROW].contains(&name.as_str())).cloned().collect()
    }

    /// Its rows. With keys, and the input's name for some of their columns, rows with other keys may be left out.
    pub(crate) fn table(
        &self,
        tracer: &Tracer,
        keys: Option<(&Spool, &[(usize, String)])>,
    ) -> Result<Arc<dyn TableProvider>> {
        let (schema, keys) = (self.schema(), keys.filter(|(_, columns)| !columns.is_empty()));
        let files = |own: &TableInput| own.table.files(self.files.as_deref().unwrap_or(own.files(0)).to_vec());
        match (&*self.input, keys) {
            (Input::Table(table), None) => Ok(Arc::new(files(table).table(&schema)?)),
            (Input::Table(table), Some((keys, columns))) => {
                let fields = columns.iter().map(|(_, name)| schema.field_with_name(name).cloned());
                let fields = Schema::new(fields.collect::<Result<Vec<_>, _>>()?);
                let indices = Vec::from_iter(columns.iter().map(|(index, _)| *index));
                let found = tracer.wait(files(table).that_may_have(&fields, &|| keys.read_columns(&indices)))?;
                Ok(Arc::new(found.table(&schema)?))
            }
            (Input::Files(files), keys) => {
                let integers = keys.map_or(Ok(Vec::new()), |(keys, columns)| integers(tracer, keys, columns))?;
                tracer.wait(files.narrowed_table(&tracer.workspace, Arc::clone(&self.positions), &integers))
            }
        }
    }
}

/// The sorted values of each of the columns that holds only integers.
fn integers(tracer: &Tracer, keys: &Spool, columns: &[(usize, String)]) -> Result<Vec<(String, Vec<i64>)>> {
    let (schema, mut all) = (keys.schema(), Vec::new());
    for (index, name) in columns {
        if !schema.field(*index).data_type().is_signed_integer() || keys.has_null(*index) {
            continue;
        }
        let mut values: Vec<i64> = Vec::new();
        tracer.for_each(keys, |batch| {
            values.extend(cast(batch.column(*index), &DataType::Int64)?.as_primitive::<Int64Type>().values().iter());
            Ok(())
        })?;
        values.sort_unstable();
        all.push((name.clone(), values));
    }
    Ok(all)
}
