//! Prints a query's rows as a table, as CSV or as JSON.

use std::io::{self, BufWriter, Stdout, Write};
use std::ops::ControlFlow;

use elt::{Environment, Plan, QueryOutput, Value};

use crate::cli::arguments::QueryFormat;
use crate::cli::grid::Grid;
use crate::cli::{Outcome, printable, tell, written};

/// The widths of a table's columns are measured on this many rows. Later rows are printed as they arrive.
const MEASURED_ROWS: usize = 1_000;
/// Long rows end the measuring sooner.
const MEASURED_BYTES: usize = 4 << 20;

pub(super) fn print_query(
    plan: &Plan,
    environment: &Environment,
    at: Option<&str>,
    sql: &str,
    format: QueryFormat,
) -> Outcome {
    let out = BufWriter::new(io::stdout());
    let (names, buffered) = Default::default();
    let mut printer = Printer { format, out, result: Ok(()), names, rows: 0, buffered, buffered_bytes: 0, grid: None };
    elt::query_at(plan, environment, at, sql, &mut printer)?;
    let ending = match format {
        QueryFormat::Table => printer.flush_buffered(),
        QueryFormat::Csv => String::new(),
        QueryFormat::Json => if printer.rows == 0 { "[]\n" } else { "\n]\n" }.to_owned(),
    };
    printer.write(&ending);
    written(printer.result.and_then(|()| printer.out.flush()))
}

struct Printer {
    format: QueryFormat,
    out: BufWriter<Stdout>,
    result: io::Result<()>,
    names: Vec<String>,
    rows: usize,
    /// A table's first rows, until the widths of its columns are known.
    buffered: Vec<Vec<Value>>,
    buffered_bytes: usize,
    grid: Option<Grid>,
}

impl QueryOutput for Printer {
    fn columns(&mut self, names: &[String]) {
        self.names = names.to_vec();
        if let QueryFormat::Csv = self.format {
            self.write(&csv_line(&names.iter().cloned().map(Value::Text).collect::<Vec<_>>()));
        }
    }

    fn row(&mut self, values: &[Value]) -> ControlFlow<()> {
        self.rows += 1;
        let text = match (self.format, &self.grid) {
            (QueryFormat::Csv, _) => csv_line(values),
            (QueryFormat::Json, _) => {
                format!(
                    "{}\n  {}",
                    if self.rows == 1 { "[" } else { "," },
                    Value::Struct(self.names.iter().cloned().zip(values.iter().cloned()).collect()).to_json()
                )
            }
            (QueryFormat::Table, Some(grid)) => grid.line(&cells(values)),
            (QueryFormat::Table, None) => {
                self.buffered.push(values.to_vec());
                self.buffered_bytes += values.iter().map(|value| plain(value).len()).sum::<usize>();
                let is_measured = self.rows == MEASURED_ROWS || self.buffered_bytes >= MEASURED_BYTES;
                if is_measured { self.flush_buffered() } else { String::new() }
            }
        };
        self.write(&text);
        if self.result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn note(&mut self, note: &str) {
        tell(&format!("note: {note}"));
    }
}

impl Printer {
    fn write(&mut self, text: &str) {
        if self.result.is_ok() {
            self.result = self.out.write_all(text.as_bytes());
        }
    }

    /// Fixes the widths of the table's columns, and returns the heading and the buffered rows as text.
    fn flush_buffered(&mut self) -> String {
        if self.grid.is_some() {
            return String::new();
        }
        let buffered = std::mem::take(&mut self.buffered);
        let numeric = (0..self.names.len())
            .map(|column| buffered.iter().any(|row| matches!(row[column], Value::Number(_))))
            .collect();
        let heading = self.names.iter().map(|name| printable(name)).collect();
        let rows: Vec<Vec<String>> = std::iter::once(heading).chain(buffered.iter().map(|row| cells(row))).collect();
        self.grid.insert(Grid::fitting(&rows, numeric)).with_heading(&rows)
    }
}

fn cells(values: &[Value]) -> Vec<String> {
    values.iter().map(|value| printable(&plain(value))).collect()
}

pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Text(text) | Value::Other(text) => text.clone(),
        other => other.to_json(),
    }
}

fn csv_line(values: &[Value]) -> String {
    Value::csv_line(values, true)
}
