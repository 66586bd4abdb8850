//! All the records that a stream or an external has, including those that rules no longer read and those that do not
//! fit the declared columns.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use elt_io::base::{Error, Result, Rows};
use elt_io::connect::format::Reject;
use elt_io::lake::current::StreamRows;
use elt_io::lake::raw::{ManifestLog, RowSet};
use elt_plan::{Column, ExtraColumns, Format, Node, NodeKind, Type, arrow_schema};
use futures::{StreamExt, TryStreamExt, stream};

use super::batch::InputBatch;
use super::file_input::FileInput;
use super::input::Input;
use super::narrowed::{dataset_mut, without_reject_limit};
use super::scan::Scan;
use crate::exec::operators::partition;
use crate::exec::workspace::Workspace;

/// Some batches of a node, and the columns with which to read them.
#[derive(Clone)]
pub(crate) struct Records {
    pub(crate) node: Node,
    batches: Vec<InputBatch>,
}

/// What reading some `Records` has found, apart from rows.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Each with its batch, its file's name, and its place among the records of its batch.
    pub(crate) rejects: Vec<(Option<u64>, String, i64, Reject)>,
    pub(crate) unreadable: BTreeSet<Option<u64>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedFindings(Arc<Mutex<Findings>>);

impl SharedFindings {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Findings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Records {
    /// The records that are the node's rows now, and those that later batches have replaced or deleted. Discarded
    /// batches are left out, and so are row groups as in `FileInput::narrowed_table`.
    pub(crate) async fn of(
        workspace: &Workspace,
        node: &Node,
        integers: &[(String, Vec<i64>)],
    ) -> Result<[Records; 2]> {
        let Input::Files(input) = Input::open(workspace, node, false).await? else {
            return Err(Error::bug("a table has no records"));
        };
        let mut ended = Vec::new();
        if let NodeKind::Stream(stream) = &node.kind {
            ended = ended_batches(&input, &ManifestLog::read(&workspace.catalog, node, stream).await?);
        }
        let batches = [input.narrowed(&input.batches, integers).await, input.narrowed(&ended, integers).await];
        Ok(batches.map(|batches| Records { node: without_reject_limit(node), batches }))
    }

    /// For a stream of current rows, the declared columns by which its source tells rows apart. `None` if those are not
    /// all declared.
    pub(crate) async fn source_key(workspace: &Workspace, node: &Node) -> Result<Option<Vec<String>>> {
        let NodeKind::Stream(stream) = &node.kind else { return Ok(None) };
        if !node.key.is_empty() {
            return Ok(Some(node.key.clone()));
        }
        let log = ManifestLog::read(&workspace.catalog, node, stream).await?;
        let fields = log.live_batches().rev().find_map(|manifest| Some(manifest.changes.as_ref()?.key.clone()));
        let declared = |field: &String| {
            let column = node.columns.iter().find(|own| own.field_names().any(|name| name.eq_ignore_ascii_case(field)));
            column.map(|column| column.name.clone())
        };
        Ok(fields.and_then(|fields| fields.iter().map(declared).collect::<Option<Vec<String>>>()))
    }

    /// The batches that have rejects, read so that only the `typed` columns can reject a record. The `wanted` ones are
    /// read as text.
    pub(crate) fn leniently(&self, findings: &Findings, typed: &[String], wanted: &[String]) -> Records {
        use Format::{Arrow, Avro, Delta, Json, Jsonl, Orc, Parquet, WrappedParquet, Xml};
        let mut node = self.node.clone();
        let format = node.dataset().map(|dataset| match &dataset.format {
            Format::Zip { entries, .. } => &**entries,
            other => other,
        });
        // In the other formats, a column's place may decide which field it reads.
        let may_drop = matches!(
            format,
            Some(Parquet | WrappedParquet(_) | Json(_) | Jsonl(_) | Xml(_) | Orc(_) | Avro(_) | Arrow(_) | Delta)
        ) && node.columns.iter().any(|column| typed.contains(&column.name));
        let is_wanted = |column: &Column| wanted.contains(&column.name) && !column.data_type.is_nested();
        node.columns.retain(|column| !may_drop || typed.contains(&column.name) || is_wanted(column));
        for column in node.columns.iter_mut().filter(|column| !typed.contains(&column.name)) {
            (column.data_type, column.nullable, column.optional) =
                (Type::String(None), true, column.optional || may_drop);
            (column.format, column.fields) = (None, Vec::new());
        }
        if let Some(dataset) = dataset_mut(&mut node) {
            dataset.extra_columns = ExtraColumns::Ignore;
        }
        let numbers = BTreeSet::from_iter(findings.rejects.iter().map(|(batch, ..)| *batch));
        Records {
            node,
            batches: self.batches.iter().filter(|batch| numbers.contains(&batch.number)).cloned().collect(),
        }
    }

    /// A batch that cannot be read ends early, and is listed in `findings`.
    pub(crate) fn table(&self, workspace: &Workspace, findings: &SharedFindings) -> Result<Arc<dyn TableProvider>> {
        let (schema, mut scans) = (arrow_schema(&self.node.columns, self.node.hidden_columns()), Vec::new());
        for batch in &self.batches {
            let input = FileInput::of_batches(&workspace.catalog, &workspace.copies, &self.node, vec![batch.clone()])?;
            let (number, findings) = (batch.number, findings.clone());
            let watcher = move |file: &str, position: i64, reject: &Reject| {
                findings.lock().rejects.push((number, file.to_owned(), position, reject.clone()));
            };
            scans.push((number, Scan::whole(input).watching(watcher)));
        }
        let (width, findings) = (schema.fields().len(), findings.clone());
        let start = move || -> Rows {
            let findings = findings.clone();
            let read = move |(batch, scan): (Option<u64>, Scan)| {
                let findings = findings.clone();
                let rows = scan.start((0..width).collect()).map_ok(Some).or_else(move |error| {
                    if !error.is_plain_failure() {
                        return std::future::ready(Err(error));
                    }
                    findings.lock().unreadable.insert(batch);
                    std::future::ready(Ok(None))
                });
                rows.try_filter_map(|rows| std::future::ready(Ok(rows)))
            };
            stream::iter(scans.clone()).flat_map(read).boxed()
        };
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![partition(&schema, start)])?))
    }
}

fn ended_batches(current: &FileInput, log: &ManifestLog) -> Vec<InputBatch> {
    if current.node.has_current_rows() {
        let rows = StreamRows::of(log);
        let ended =
            &rows.versions & &!&rows.current_after(current.batches.last().and_then(|own| own.number).unwrap_or(0));
        let batch = |batch: &InputBatch| {
            let files = rows.files_of(batch.number.unwrap_or(0)).iter();
            InputBatch {
                selections: Some(files.map(|file| RowSet::of(&file.part_of(&ended))).collect()),
                ..batch.clone()
            }
        };
        return current.batches.iter().map(batch).filter(|batch| batch.size() > 0).collect();
    }
    let active = BTreeSet::from_iter(current.batches.iter().filter_map(|batch| batch.number));
    let ended = log.live_batches().filter(|manifest| !active.contains(&manifest.batch)).map(|manifest| InputBatch {
        number: Some(manifest.batch),
        loaded_at: manifest.loaded_at.timestamp_micros(),
        ..InputBatch::of_external(manifest.files.to_vec(), None)
    });
    ended.collect()
}
