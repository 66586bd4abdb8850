//! The operator of a Python step. It starts the interpreter, and writes the rows to it while it reads the result.

use std::future::ready;
use std::io::{BufWriter, Write};
use std::process::ChildStdin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::SendableRecordBatchStream;
use elt_io::base::{Cancellation, Error, Program, Result, Rows, Settings, from_thread};
use elt_plan::{Pipeline, PythonStep, Type, arrow_schema};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::fit::cast;
use super::replies::read_result;
use crate::exec::operators::{PlanRef, StepExec, StepGrouping};

const HOST: &str = include_str!("host.py");
const DEFAULT_INTERPRETER: &str = "python3";

/// How many record batches may wait in each direction.
const BATCHES_AHEAD: usize = 4;

#[derive(Clone)]
pub(crate) struct PythonRunner {
    /// The whole project, whose secrets the script must not inherit.
    pub(crate) project: Arc<Pipeline>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) cancel: Cancellation,
}

impl PythonRunner {
    /// One process gets all rows. Its result is spread over `partitions`, so that the rest of the rule uses every core.
    pub(crate) fn plan(&self, step: &PythonStep, input: PlanRef, partitions: usize) -> PlanRef {
        let (runner, step, schema) = (self.clone(), Arc::new(step.clone()), arrow_schema(&step.returns, &[]));
        let run = move |rows, _| runner.start(&step, rows).unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        StepExec::over(input, schema, StepGrouping::Shared { partitions, result: Arc::default() }, Arc::new(run))
    }

    fn start(&self, step: &Arc<PythonStep>, input: SendableRecordBatchStream) -> Result<Rows> {
        let interpreter = self.project.python.as_ref().map(|python| self.settings.text("`python`", python));
        let interpreter = interpreter.transpose()?.unwrap_or_else(|| DEFAULT_INTERPRETER.to_owned());
        let program = Program::new(&self.settings, &self.project, &interpreter).arguments(["-c", HOST]).with_input();
        let mut process = program.start(&self.cancel).map_err(|error| match error.is_interruption() {
            true => error,
            false => error.map(|cause| format!("{cause}; `project NAME {{ python = '…' }}` names the interpreter")),
        })?;
        let pipe = process.take_input().ok_or_else(|| Error::bug("Python has no standard input"))?;
        let stop = process.stop_on_drop();

        let (schema, (sender, receiver)) = (script_schema(&input.schema()), mpsc::channel(BATCHES_AHEAD));
        let (own_step, own_schema) = (Arc::clone(step), Arc::clone(&schema));
        // A write fails only when the script has ended, and its replies say why.
        let writing = tokio::task::spawn_blocking(move || write_input(pipe, &own_step, &own_schema, receiver).ok());
        // The set aborts its task when the result is dropped.
        let mut feeding = JoinSet::new();
        feeding.spawn(feed(input, Arc::clone(&schema), sender));
        let input_error = stream::once(async move { feeding.join_next().await })
            .filter_map(|ended| ready(ended.and_then(|ended| ended.map_err(Error::from).flatten().err()).map(Err)));

        let step = Arc::clone(step);
        let result = from_thread(BATCHES_AHEAD, move |send| read_result(process, &step, &schema, send));
        let rows: Rows = stream::select(input_error, result).boxed();
        // The first error ends the rows, which drops `stop`, and so stops the script.
        let next =
            |(mut rows, held): (Rows, _)| async move { Ok(rows.try_next().await?.map(|own| (own, (rows, held)))) };
        Ok(stream::try_unfold((rows, (stop, writing)), next).boxed())
    }
}

/// A script sees one Arrow type for each type of the language, whichever a query has computed.
fn script_schema(input: &Schema) -> SchemaRef {
    let field = |field: &Arc<Field>| {
        let own = Type::from_arrow(field.data_type()).map_or_else(|| field.data_type().clone(), |own| own.to_arrow());
        Field::new(field.name(), own, true)
    };
    Arc::new(Schema::new(Vec::from_iter(input.fields().iter().map(field))))
}

/// Sends each record batch, and `None` after the last one.
async fn feed(
    mut input: SendableRecordBatchStream,
    schema: SchemaRef,
    sender: mpsc::Sender<Option<RecordBatch>>,
) -> Result<()> {
    // Even if the script no longer reads, the earlier steps must check and count every row.
    while let Some(rows) = input.try_next().await? {
        if rows.num_rows() > 0 && !sender.is_closed() {
            let columns = rows.columns().iter().zip(schema.fields()).map(|(own, field)| cast(own, field.data_type()));
            let rows = RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?;
            let _ = sender.send(Some(rows)).await;
        }
    }
    let _ = sender.send(None).await;
    Ok(())
}

/// Returns the pipe if the rows break off, so that it stays open until the script is stopped. The script would take the
/// end of the pipe for the end of the rows.
fn write_input(
    pipe: ChildStdin,
    step: &PythonStep,
    schema: &Schema,
    mut batches: mpsc::Receiver<Option<RecordBatch>>,
) -> Result<Option<ChildStdin>, ArrowError> {
    let mut buffered = BufWriter::new(&pipe);
    writeln!(buffered, "{}", serde_json::json!({ "script": step.script, "files": step.files }))?;
    let mut writer = StreamWriter::try_new(buffered, schema)?;
    loop {
        writer.flush()?;
        match batches.blocking_recv() {
            Some(Some(rows)) => writer.write(&rows)?,
            Some(None) => return writer.finish().and_then(|()| writer.flush()).map(|()| None),
            None => break,
        }
    }
    drop(writer);
    Ok(Some(pipe))
}
