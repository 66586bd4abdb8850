//! Reads what `host.py` sends: the script's rows, and then how it has ended.

use std::io::BufRead;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use elt_io::base::{Error, Process, Result};
use elt_plan::{PythonStep, arrow_schema};
use serde::Deserialize;

use super::error::{Fault, PythonError};
use super::fit::{fit_rows, match_columns};

#[derive(Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
enum Reply {
    /// An IPC stream follows.
    Rows,
    Done,
    NoPyarrow {
        python: String,
        cause: String,
    },
    NoFunction,
    NotATable {
        found: String,
    },
    NotArrow {
        column: String,
        cause: String,
    },
    UnevenColumns,
    Raised {
        exception: String,
        traceback: String,
        without_values: String,
    },
}

/// Passes the script's rows to `send`. It succeeds only if the script has said that they are complete.
pub(super) fn read_result(
    mut process: Process,
    step: &PythonStep,
    input: &Schema,
    send: &dyn Fn(RecordBatch) -> Result<()>,
) -> Result<()> {
    let fail = |mut fault: Fault| {
        if let Fault::NotArrow { column, is_known, .. } | Fault::Undeclared { column, is_known } = &mut fault {
            *is_known = is_in_project(column, step, input);
        }
        Error::from(PythonError { script: step.script.clone(), fault })
    };
    let fault = loop {
        break match next_reply(&mut process) {
            Some(Reply::Rows) => match read_rows(&mut process, step, &fail, send)? {
                true => continue,
                false => None,
            },
            Some(Reply::Done) => {
                // The wait lets the script close its files. Its result no longer depends on how it exits.
                return process.finish().or_else(|error| if error.is_interruption() { Err(error) } else { Ok(()) });
            }
            Some(Reply::NoPyarrow { python, cause }) => Some(Fault::NoPyarrow { python, cause }),
            Some(Reply::NoFunction) => Some(Fault::NoFunction),
            Some(Reply::NotATable { found }) => Some(Fault::NotATable { found }),
            Some(Reply::NotArrow { column, cause }) => Some(Fault::NotArrow { column, is_known: false, cause }),
            Some(Reply::UnevenColumns) => Some(Fault::UnevenColumns),
            Some(Reply::Raised { exception, traceback, without_values }) => {
                // Only after the exit has all that it printed arrived. The traceback says more than the exit code.
                let _ = process.finish();
                Some(Fault::Raised { exception, traceback, without_values, printed: process.error_output() })
            }
            None => None,
        };
    };
    if let Some(fault) = fault {
        return Err(fail(fault));
    }
    match process.finish() {
        Ok(()) => Err(fail(Fault::Incomplete)),
        Err(error) if error.is_interruption() => Err(error),
        Err(error) => Err(error.map(|cause| format!("`{}` did not finish: {cause}", step.script))),
    }
}

/// Whether a name is that of a column before or after the step, or is written in the script as a string or a keyword.
fn is_in_project(name: &str, step: &PythonStep, input: &Schema) -> bool {
    let forms = [format!("'{name}'"), format!("\"{name}\""), format!("({name}="), format!(" {name}=")];
    input.index_of(name).is_ok()
        || step.returns.iter().any(|column| column.name == name)
        || step.files.values().any(|text| forms.iter().any(|form| text.contains(form.as_str())))
}

/// It skips other lines, which a wrapper or a `sitecustomize.py` may print before `host.py` starts.
fn next_reply(process: &mut Process) -> Option<Reply> {
    let mut lines = process.split(b'\n').map_while(|line| line.ok());
    lines.find_map(|line| serde_json::from_slice(line.strip_prefix(b"elt ")?).ok())
}

/// Reads one IPC stream. Returns false if it breaks off, as when the process is killed.
fn read_rows(
    process: &mut Process,
    step: &PythonStep,
    fail: &dyn Fn(Fault) -> Error,
    send: &dyn Fn(RecordBatch) -> Result<()>,
) -> Result<bool> {
    let Ok(reader) = StreamReader::try_new(process, None) else { return Ok(false) };
    // An empty list or data frame has no columns to compare.
    if !reader.schema().fields().is_empty() {
        match_columns(&reader.schema(), &step.returns).map_err(fail)?;
    }
    let schema = arrow_schema(&step.returns, &[]);
    for rows in reader {
        match rows {
            Ok(rows) if rows.num_rows() == 0 => {}
            Ok(rows) => send(fit_rows(&rows, &step.returns, &schema).map_err(fail)?)?,
            Err(_) => return Ok(false),
        }
    }
    Ok(true)
}
