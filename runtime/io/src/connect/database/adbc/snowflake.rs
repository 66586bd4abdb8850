//! What Snowflake's driver needs: its options, and the loading of rows by `put` and `copy into`.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::session::AdbcSession;
use crate::base::{Context, Result, TemporaryFolder};
use crate::connect::database::cell::hex;
use crate::connect::database::{Cell, Dialect};

/// Snowflake recommends files of 100 to 250 MB.
const FILE_BYTES: usize = 128 << 20;
const ROW_GROUP_BYTES: usize = 16 << 20;

const WRITING: &str = "cannot write the rows to a temporary file";

/// The driver passes an option that it does not know to the server, as a parameter of the session.
const SESSION: [(&str, &str); 3] =
    [("timezone", "UTC"), ("date_input_format", "AUTO"), ("timestamp_input_format", "AUTO")];

pub(super) fn add_options(options: &mut BTreeMap<String, String>) {
    // In nanoseconds, the driver returns a wrong time for a year after 2262, such as 9999.
    let precision = "adbc.snowflake.sql.client_option.max_timestamp_precision";
    options.entry(precision.to_owned()).or_insert("microseconds".to_owned());
    // Our own statements rely on these.
    for (name, value) in SESSION {
        options.retain(|own, _| !own.eq_ignore_ascii_case(name));
        options.insert(name.to_owned(), value.to_owned());
    }
}

/// Rows in a local Parquet file. Every value is text, because Snowflake's reading of Parquet's own types depends on
/// options and on the account's version.
pub(super) struct PendingRows {
    pub(super) table: String,
    types: Vec<String>,
    schema: SchemaRef,
    writer: ArrowWriter<File>,
    folder: TemporaryFolder,
    file_name: String,
}

impl PendingRows {
    pub(super) fn new(table: &str, types: &[String]) -> Result<PendingRows> {
        let fields = (0..types.len()).map(|index| Field::new(format!("c{index}"), DataType::Utf8, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        // Snowflake skips a file whose name it has loaded before.
        let (folder, file_name) =
            (TemporaryFolder::new().context(WRITING)?, format!("{}.parquet", uuid::Uuid::new_v4().simple()));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = File::create(folder.path().join(&file_name)).context(WRITING)?;
        let writer = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties)).context(WRITING)?;
        Ok(PendingRows { table: table.to_owned(), types: types.to_vec(), schema, writer, folder, file_name })
    }

    pub(super) fn is_full(&self) -> bool {
        self.writer.bytes_written() >= FILE_BYTES
    }

    pub(super) fn add(&mut self, rows: &[Vec<Cell>]) -> Result<()> {
        let text = |cell: &Cell| match cell {
            Cell::Bytes(bytes) => Some(hex(bytes)),
            Cell::Float64(number) if number.is_infinite() => Some(number.to_string()),
            other => other.text().map(Into::into),
        };
        let column =
            |index: usize| Arc::new(StringArray::from_iter(rows.iter().map(|row| text(&row[index])))) as ArrayRef;
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), (0..self.types.len()).map(column).collect())?;
        self.writer.write(&batch).context(WRITING)?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES {
            self.writer.flush().context(WRITING)?;
        }
        Ok(())
    }

    /// It must be called outside a transaction, since creating the stage commits. A table's own stage allows no casts.
    pub(super) fn load(self, session: &mut AdbcSession) -> Result<()> {
        let PendingRows { table, types, writer, folder, file_name, .. } = self;
        writer.close().context(WRITING)?;
        let path = folder.path().join(file_name).to_string_lossy().replace('\\', "/");
        let file = Dialect::Snowflake.text(&format!("file://{path}"));
        // `copy into` loads all files of a stage, so each file gets a stage of its own.
        let stage = format!("elt_stage_{}", uuid::Uuid::new_v4().simple());
        session.execute(&format!("create temporary stage {stage}"))?;
        session.execute(&format!("put {file} @{stage} auto_compress = false"))?;
        let value = |(index, sql_type): (usize, &String)| match sql_type.as_str() {
            "binary" => format!("to_binary($1:c{index}::varchar, 'HEX')"),
            "variant" => format!("parse_json($1:c{index}::varchar)"),
            _ => format!("$1:c{index}::varchar::{sql_type}"),
        };
        let values = types.iter().enumerate().map(value).collect::<Vec<_>>().join(", ");
        session.execute(&format!(
            "copy into {table} from (select {values} from @{stage}) file_format = (type = parquet) purge = true"
        ))
    }
}
