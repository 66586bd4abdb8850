//! How the erased rows are found in a table that keeps history.
//!
//! If the table has a copy of the erased column, the stream's hashes find them. Otherwise other copied columns must
//! tell them from all rows that stay. Their hashes are stored until the table has lost the rows.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use elt_io::base::{Result, unique_name};
use elt_io::lake::raw::{ErasedValues, canonical_texts};
use elt_io::storage::{File, Folder, OnDamage};
use elt_plan::{Node, read_one};
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::flow::Flow;

const FORMAT_VERSION: u32 = 1;

/// Relative to the stream's folder.
const FOLDER: &str = "_elt/erasing";

/// What a reject's record has in place of a labelled value.
const WITHHELD: &str = "***";

/// The rows that one table has yet to lose.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingRows {
    format_version: u32,
    pub(super) table: String,
    /// The table's columns by which the rows are found, and a hash of each row's values in them.
    columns: Vec<String>,
    hashes: BTreeSet<String>,
    /// Whether some of its rows may come from erased ones, and cannot be found.
    pub(super) is_untraced: bool,
    /// Whether the table has a copy of the erased column.
    #[serde(default)]
    has_erased_column: bool,
    /// Whether the hashes find all the rows, even without that copy.
    #[serde(default)]
    is_exact: bool,
    #[serde(skip)]
    pub(super) file: Option<File>,
}

impl PendingRows {
    pub(super) async fn read_all(stream: &Folder) -> Result<Vec<PendingRows>> {
        let (folder, mut all) = (stream.folder(FOLDER)?, Vec::new());
        for (name, _) in folder.tree(None).await? {
            let file = folder.file(&name)?;
            let pending = file.read_document::<PendingRows>(FORMAT_VERSION).await.advise("restore it from a copy")?;
            all.extend(pending.map(|pending| PendingRows { file: Some(file), ..pending }));
        }
        Ok(all)
    }

    pub(super) async fn write(&mut self, stream: &Folder) -> Result<()> {
        let file = stream.file(&format!("{FOLDER}/{}.json", unique_name()))?;
        file.write_document(self, PutMode::Create).await?;
        self.file = Some(file);
        Ok(())
    }
}

/// The hash of each row's values in these columns. A row that has only nulls there identifies nobody, and has none.
fn row_hashes(salted: &ErasedValues, rows: &RecordBatch, columns: &[usize]) -> Result<Vec<Option<String>>> {
    let texts = columns.iter().map(|&index| canonical_texts(rows.column(index))).collect::<Result<Vec<_>>>()?;
    let hash = |row: usize| {
        let values = Vec::from_iter(texts.iter().map(|column| column[row].clone()));
        values.iter().any(Option::is_some).then(|| salted.hash(&Value::from(values).to_string()))
    };
    Ok((0..rows.num_rows()).map(hash).collect())
}

/// Some columns of a table that may tell the erased rows from the others.
struct Candidate {
    names: Vec<String>,
    /// The stream's columns that they copy.
    origins: Vec<usize>,
    hashes: BTreeSet<String>,
    /// Whether some erased row has no hash, or has the same as a row that stays.
    is_ambiguous: bool,
}

/// The search for one table's columns, while raw still has the erased rows.
pub(super) struct PastTrace<'a> {
    table: &'a Node,
    salted: &'a ErasedValues,
    has_erased_columns: bool,
    /// The best first.
    candidates: Vec<Candidate>,
}

impl<'a> PastTrace<'a> {
    /// `erased` are the stream's erased rows. With `None`, raw no longer has all the rows that the table has read.
    pub(super) fn new(
        (table, flow): (&'a Node, &Flow),
        (salted, has_erased_columns): (&'a ErasedValues, bool),
        erased: Option<&[RecordBatch]>,
    ) -> Result<PastTrace<'a>> {
        let mut trace = PastTrace { table, salted, has_erased_columns, candidates: Vec::new() };
        let (Flow::Traced(origins), Some(erased)) = (flow, erased) else { return Ok(trace) };
        let copies =
            table.columns.iter().zip(origins).filter_map(|(column, origin)| Some((column.name.clone(), (*origin)?)));
        let copies = Vec::from_iter(copies);
        // The key is preferred, since the past may have nulls in a column that was added later.
        let key = copies.iter().filter(|(name, _)| table.key.contains(name)).cloned().collect();
        for columns in [key, copies] {
            let (names, origins): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
            let hashes =
                erased.iter().map(|rows| row_hashes(salted, rows, &origins)).collect::<Result<Vec<_>>>()?.concat();
            let is_ambiguous = hashes.contains(&None);
            trace.candidates.push(Candidate {
                names,
                origins,
                hashes: hashes.into_iter().flatten().collect(),
                is_ambiguous,
            });
        }
        Ok(trace)
    }

    /// Takes some of the stream's rows that stay.
    pub(super) fn compare(&mut self, rows: &RecordBatch) -> Result<()> {
        for candidate in self.candidates.iter_mut().filter(|candidate| !candidate.hashes.is_empty()) {
            for hash in row_hashes(self.salted, rows, &candidate.origins)?.into_iter().flatten() {
                candidate.is_ambiguous |= candidate.hashes.remove(&hash);
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> PendingRows {
        let clear = self.candidates.iter().position(|candidate| !candidate.is_ambiguous);
        // The erased column finds the rows. A key that only erased rows have also finds those from before it was added.
        let chosen = if self.has_erased_columns { (!self.candidates.is_empty()).then_some(0) } else { clear };
        let is_exact = chosen.is_some() && chosen == clear;
        let chosen = chosen.map(|index| self.candidates.swap_remove(index)).map(|own| (own.names, own.hashes));
        let (columns, hashes) = chosen.unwrap_or_default();
        let (table, is_untraced) = (self.table.name.clone(), !self.has_erased_columns && clear.is_none());
        PendingRows {
            format_version: FORMAT_VERSION,
            table,
            columns,
            hashes,
            is_untraced,
            has_erased_column: self.has_erased_columns,
            is_exact,
            file: None,
        }
    }
}

/// Each set of erased values, with the name of a column of the table that copies theirs.
pub(super) fn erased_columns<'a>(
    (stream, erased): (&Node, &'a [ErasedValues]),
    table: &'a Node,
    flows: &HashMap<String, Flow>,
) -> Vec<(&'a ErasedValues, &'a String)> {
    let Some(Flow::Traced(origins)) = flows.get(&table.name) else { return Vec::new() };
    let copy_of = |values: &'a ErasedValues| {
        let is_copy =
            |origin: &Option<usize>| origin.is_some_and(|index| stream.columns[index].name == values.column.name);
        Some((values, &table.columns[origins.iter().position(is_copy)?].name))
    };
    erased.iter().filter_map(copy_of).collect()
}

/// Finds the erased rows among a table's.
pub(super) struct PastMatcher<'a> {
    pub(super) salted: &'a ErasedValues,
    pub(super) columns: Vec<(&'a ErasedValues, &'a String)>,
    pub(super) pending: Vec<&'a PendingRows>,
}

impl PastMatcher<'_> {
    /// Whether it finds them all. A column that was there when the erasure began may have been dropped since.
    pub(super) fn is_complete(&self, table: &Node) -> bool {
        self.pending.iter().all(|own| !own.is_untraced && own.columns.iter().all(|name| table.column(name).is_some()))
    }

    /// Whether a row that a step has rejected is an erased one. `record` is its JSON. Returns `None` if that cannot be
    /// told, since the columns that would tell are withheld or had other names at that step.
    pub(super) fn matches_record(&self, table: &Node, record: &str) -> Result<Option<bool>> {
        let fields: Map<String, Value> = serde_json::from_str(record).unwrap_or_default();
        let value = |name: &String| {
            let text = match fields.get(name)? {
                Value::Null => return Some(new_null_array(&DataType::Utf8, 1)),
                Value::String(text) if text != WITHHELD => text.clone(),
                // A fraction may have lost digits.
                Value::Number(number) if !number.is_f64() => number.to_string(),
                Value::Bool(flag) => flag.to_string(),
                _ => return None,
            };
            read_one(&text, &table.column(name)?.data_type).ok()
        };
        let (mut has_erased_columns, mut is_known) = (true, true);
        for &(values, name) in &self.columns {
            match value(name) {
                Some(array) if values.matches(&array)?.value(0) => return Ok(Some(true)),
                array => has_erased_columns &= array.is_some(),
            }
        }
        for pending in &self.pending {
            let arrays: Option<Vec<_>> = pending.columns.iter().map(|name| Some((name, value(name)?))).collect();
            let Some(arrays) = arrays.filter(|arrays| !arrays.is_empty()) else {
                is_known &= pending.has_erased_column && has_erased_columns;
                continue;
            };
            let row = RecordBatch::try_from_iter(arrays)?;
            let hashes = row_hashes(self.salted, &row, &Vec::from_iter(0..row.num_columns()))?;
            if hashes.iter().flatten().any(|hash| pending.hashes.contains(hash)) {
                return Ok(Some(true));
            }
            is_known &= pending.is_exact || pending.has_erased_column && has_erased_columns;
        }
        Ok(is_known.then_some(false))
    }

    pub(super) fn matches(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let (schema, mut all) = (rows.schema_ref(), BooleanBuffer::new_unset(rows.num_rows()));
        for (values, name) in &self.columns {
            all = &all | &values.matches(rows.column(schema.index_of(name)?))?;
        }
        for pending in self.pending.iter().filter(|pending| !pending.hashes.is_empty()) {
            let Ok(columns) = pending.columns.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()
            else {
                continue;
            };
            let hashes = row_hashes(self.salted, rows, &columns)?;
            all = &all
                | &hashes.iter().map(|hash| hash.as_ref().is_some_and(|hash| pending.hashes.contains(hash))).collect();
        }
        Ok(all)
    }
}
