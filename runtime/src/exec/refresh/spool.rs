//! Rows that a refresh reads several times. They are held in memory while they are few, and otherwise in a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, TableSource};
use datafusion::physical_plan::ExecutionPlan;
use elt_compiler::internal::QueryRows;
use elt_io::base::{Context, Error, Result, Rows};
use elt_io::lake::matching::{Rereadable, only, unmatched};
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::engine::Engine;
use crate::exec::operators::{leaf, partition};

const SPILL_FAILED: &str = "cannot keep changed rows in the temporary folder";
/// One spool may hold this fraction of the memory. A refresh has several at a time, and its queries need memory too.
const MEMORY_SHARE: usize = 32;
const MAX_HELD_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Spool(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    schema: SchemaRef,
    count: u64,
    has_null: Vec<bool>,
    held: Vec<RecordBatch>,
    reservation: MemoryReservation,
    /// It has no name, so it disappears even if the process is killed.
    file: Option<Mutex<File>>,
    /// The bytes of each record batch in the file. These come after `held`.
    spilled: Vec<Range<u64>>,
}

impl Spool {
    /// Converts the rows to the types of `schema`.
    pub(crate) async fn collect(mut rows: Rows, schema: &Schema, engine: &Engine) -> Result<Spool> {
        let fields = schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let mut contents = Contents {
            schema: Arc::new(Schema::new(Vec::from_iter(fields))),
            count: 0,
            has_null: vec![false; schema.fields().len()],
            held: Vec::new(),
            reservation: engine.reserve("changed rows"),
            file: None,
            spilled: Vec::new(),
        };
        while let Some(batch) = rows.try_next().await? {
            if batch.num_rows() > 0 {
                contents.add(&batch, (engine.memory / MEMORY_SHARE).min(MAX_HELD_BYTES))?;
            }
        }
        Ok(Spool(Arc::new(contents)))
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.count
    }

    pub(crate) fn read(&self) -> Rows {
        let contents = Arc::clone(&self.0);
        let spilled = stream::iter(self.0.spilled.clone()).map(move |bytes| contents.read_back(bytes));
        stream::iter(self.0.held.clone()).map(Ok).chain(spilled).boxed()
    }

    pub(crate) fn read_columns(&self, columns: &[usize]) -> Rows {
        let columns = columns.to_vec();
        self.read().map(move |rows| Ok(rows?.project(&columns)?)).boxed()
    }

    /// Pairs equal rows of the two, and returns those of each that have no partner.
    pub(crate) async fn unmatched(spools: [Spool; 2], engine: &Engine) -> Result<[Spool; 2]> {
        let read = spools.each_ref().map(|spool| move || spool.read());
        let sides = [0, 1].map(|side| Rereadable { count: spools[side].count(), read: &read[side] });
        let (mut rest, schema) = (spools.clone(), &spools[0].0.schema);
        for (spool, wanted) in rest.iter_mut().zip(unmatched(sides, schema, engine.lookup_memory()).await?) {
            if wanted.count_set_bits() < wanted.len() {
                *spool = Spool::collect(only(spool.read(), wanted), schema, engine).await?;
            }
        }
        Ok(rest)
    }
}

impl QueryRows for Spool {
    fn count(&self) -> u64 {
        Spool::count(self)
    }

    fn has_null(&self, column: usize) -> bool {
        self.0.has_null[column]
    }

    fn source(&self) -> Arc<dyn TableSource> {
        provider_as_source(Arc::new(self.clone()))
    }
}

impl Contents {
    fn add(&mut self, rows: &RecordBatch, max_held: usize) -> Result<()> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let rows =
            RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns.collect::<Result<_, _>>()?, &options)?;
        self.count += rows.num_rows() as u64;
        self.has_null.iter_mut().zip(rows.columns()).for_each(|(has, column)| *has |= column.logical_null_count() > 0);
        let bytes = rows.get_array_memory_size();
        if self.file.is_none()
            && self.reservation.size() + bytes <= max_held
            && self.reservation.try_grow(bytes).is_ok()
        {
            self.held.push(rows);
            return Ok(());
        }
        let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
        writer.write(&rows)?;
        let (encoded, start) = (writer.into_inner()?, self.spilled.last().map_or(0, |last| last.end));
        let file = self.file.take().map_or_else(|| tempfile::tempfile().map(Mutex::new), Ok).context(SPILL_FAILED)?;
        self.file
            .insert(file)
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&encoded)
            .context(SPILL_FAILED)?;
        self.spilled.push(start..start + encoded.len() as u64);
        Ok(())
    }

    fn read_back(&self, bytes: Range<u64>) -> Result<RecordBatch> {
        let lost = || Error::bug("spilled rows are lost");
        let mut encoded = vec![0; (bytes.end - bytes.start) as usize];
        let mut file = self.file.as_ref().ok_or_else(lost)?.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(bytes.start)).and_then(|_| file.read_exact(&mut encoded)).context(SPILL_FAILED)?;
        drop(file);
        Ok(StreamReader::try_new(encoded.as_slice(), None)?.next().ok_or_else(lost)??)
    }
}

#[async_trait]
impl TableProvider for Spool {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        // This kind of scan knows its size, so a join holds it in memory and not the other side.
        if self.0.file.is_none() {
            let held = std::slice::from_ref(&self.0.held);
            return Ok(MemorySourceConfig::try_new_exec(held, self.schema(), projection.cloned())?);
        }
        let columns = projection.cloned().unwrap_or_else(|| (0..self.0.schema.fields().len()).collect());
        let (schema, own) = (Arc::new(self.0.schema.project(&columns)?), self.clone());
        Ok(leaf(&schema, vec![partition(&schema, move || own.read_columns(&columns))])?)
    }
}
