//! Which of a table's rows a slice or a run has written, and by which columns they are found again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::NaiveDateTime;
use elt_io::base::Result;
use elt_io::lake::table::DataFile;
use elt_plan::{Node, Rule, SNAPSHOT_DATE, Slicing, Type, VALID_FROM, VALID_TO};

use super::context::Run;
use crate::exec::read::TableInput;
use crate::exec::refresh::Spool;
use crate::exec::trace::Tracer;

/// Runs that have the same time date their versions a microsecond apart.
const MAX_SHIFT: i64 = 1_000;

/// Columns on which a stored row must agree with one that is computed again.
pub(super) struct Likeness {
    pub(super) columns: Vec<String>,
    /// Whether other rows cannot agree on them.
    pub(super) is_exact: bool,
}

/// The strictest first. A float or the value of `now()` may differ when it is computed again.
pub(super) fn likenesses(node: &Node, rule: &Rule) -> Vec<Likeness> {
    let names = |wanted: &dyn Fn(&Type) -> bool| {
        Vec::from_iter(node.columns.iter().filter(|column| wanted(&column.data_type)).map(|column| column.name.clone()))
    };
    let repeats = |own: &Type| !(own.is_nested() || own.to_arrow().is_floating() || rule.uses_now && own.is_time());
    let key = match rule.keyed() {
        Some(keyed) if keyed.keeps_history() => keyed.by.iter().chain(&keyed.at).cloned().collect(),
        _ => node.key.clone(),
    };
    let mut all = vec![Likeness { columns: names(&|_| true), is_exact: true }];
    all.extend((!key.is_empty()).then_some(Likeness { columns: key, is_exact: true }));
    all.extend((!rule.keeps_history()).then(|| Likeness { columns: names(&repeats), is_exact: false }));
    all.dedup_by(|later, earlier| later.columns == earlier.columns);
    all
}

/// Those of a table's rows whose values may be from this run.
pub(super) fn rows_of_run(tracer: &Tracer, rows: &Spool, rule: &Rule, run: &Run) -> Result<Spool> {
    let (first, last, time) = match (rule.snapshot(), rule.keyed()) {
        (Some(period), _) => (SNAPSHOT_DATE, None, i64::from(period.start(run.time))),
        (_, Some(keyed)) if keyed.keeps_history() && keyed.at.is_none() => (VALID_FROM, Some(VALID_TO), run.time),
        _ => return Ok(rows.clone()),
    };
    tracer.filter(rows, move |rows: &RecordBatch| {
        let column = |name: &str| -> Result<_> {
            Ok(cast(rows.column(rows.schema_ref().index_of(name)?), &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .clone())
        };
        let starts = column(first)?;
        let Some(ends) = last.map(column).transpose()? else {
            return Ok(starts.iter().map(|day| Some(day == Some(time))).collect());
        };
        let is_valid = |(start, end): (Option<i64>, Option<i64>)| {
            Some(start <= Some(time + MAX_SHIFT) && end.is_none_or(|end| time < end))
        };
        Ok(BooleanArray::from_iter(starts.iter().zip(ends.iter()).map(is_valid)))
    })
}

/// A table's files by their slice. A file that another engine has compacted has none.
pub(super) fn files_by_slice(table: &TableInput, slicing: &Slicing) -> BTreeMap<Option<i64>, Arc<[DataFile]>> {
    let calendar = slicing.calendar();
    let slice = |file: &DataFile| {
        let start = NaiveDateTime::parse_from_str(file.slice()?, "slice-%Y%m%dT%H%M-").ok()?;
        let slice = calendar.slice_of(start.and_utc().timestamp_micros(), false);
        (file.slice()? == calendar.file_prefix(slice)).then_some(slice)
    };
    let mut files = BTreeMap::<_, Vec<DataFile>>::new();
    table.files(0).iter().for_each(|file| files.entry(slice(file)).or_default().push(file.clone()));
    files.into_iter().map(|(slice, files)| (slice, files.into())).collect()
}

/// The slices that read some rows of a sliced input.
pub(super) fn slices_reading(tracer: &Tracer, rows: &Spool, slicing: &Slicing, column: &str) -> Result<BTreeSet<i64>> {
    let mut slices = BTreeSet::new();
    tracer.for_each(rows, |rows| {
        let times = rows.column(rows.schema_ref().index_of(column)?);
        slices.extend(slicing.calendar().readers_of(times, slicing.overlap).into_iter().flatten());
        Ok(())
    })?;
    Ok(slices)
}
