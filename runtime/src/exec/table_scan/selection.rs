//! Finds the rows of a row group that pass a scan's conditions, and that may have a match in its joins.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use elt_io::base::{Error, Result};
use elt_io::lake::table::{DecodedChunk, RowGroup};

use super::key_set::KeySet;

/// How many rows of a row group each quick test is tried on, to find the order of the tests.
const SAMPLED_ROWS: usize = 128;
/// A join's keys are not tested if a larger share of the sample has a match. The join drops the other rows anyway.
const MAX_MATCHING_SHARE: f64 = 0.8;

/// None of the tests can fail, so they may run in any order. A column is given by its number among those that are read.
#[derive(Clone, Default)]
pub(super) struct RowTests {
    pub(super) conditions: Vec<Condition>,
    /// A join fills in its keys before the scan starts, unless it has too many.
    pub(super) keys: Vec<(usize, Arc<OnceLock<KeySet>>)>,
}

#[derive(Clone)]
pub(super) struct Condition {
    /// It reads a record batch that has only `columns`, and `schema` is that batch's.
    pub(super) expression: Arc<dyn PhysicalExpr>,
    pub(super) columns: Vec<usize>,
    pub(super) schema: SchemaRef,
}

/// A test that takes a few instructions for each row.
enum QuickTest<'a> {
    /// Whether each entry of a dictionary passes, and the entry of each row.
    Entries(Vec<bool>, &'a [u16]),
    NarrowKeys(&'a KeySet, &'a [i32]),
    WideKeys(&'a KeySet, &'a [i64]),
}

impl RowTests {
    /// Whether the statistics show that a join has none of the row group's keys.
    pub(super) fn rules_out(&self, group: &RowGroup) -> bool {
        self.known_keys().any(|(column, keys)| group.statistics(column).is_some_and(|own| keys.rules_out(&own)))
    }

    /// The numbers of the rows that pass, in order. The slower tests take `batch_rows` rows at a time.
    pub(super) fn select(&self, chunks: &[Arc<DecodedChunk>], count: usize, batch_rows: usize) -> Result<Vec<u32>> {
        let (mut quick, mut slow_conditions, mut slow_keys) = (Vec::new(), Vec::new(), Vec::new());
        let sample = Vec::from_iter((0..count as u32).step_by(count.div_ceil(SAMPLED_ROWS).max(1)));
        let share = |test: &QuickTest| {
            let mut rows = sample.clone();
            test.apply(&mut rows);
            rows.len() as f64 / sample.len() as f64
        };
        for condition in &self.conditions {
            match (&condition.columns[..], &*chunks[condition.columns[0]]) {
                ([_], DecodedChunk::Dictionary { entries, indices }) => {
                    let test = QuickTest::Entries(condition.test(vec![Arc::clone(entries)])?.iter().collect(), indices);
                    quick.push((share(&test), test));
                }
                _ => slow_conditions.push(condition),
            }
        }
        for (column, keys) in self.known_keys() {
            let test = match &*chunks[column] {
                DecodedChunk::Dictionary { entries, indices } => {
                    QuickTest::Entries(keys.test(entries)?.iter().collect(), indices)
                }
                DecodedChunk::Narrow { values, .. } => QuickTest::NarrowKeys(keys, values),
                DecodedChunk::Plain(values) => match values.as_primitive_opt::<Int64Type>() {
                    Some(values) if values.null_count() == 0 => QuickTest::WideKeys(keys, values.values()),
                    _ => {
                        let matching = keys.test(&chunks[column].take(&sample)?)?.count_set_bits();
                        let is_selective = matching as f64 <= MAX_MATCHING_SHARE * sample.len() as f64;
                        slow_keys.extend(is_selective.then_some((column, keys)));
                        continue;
                    }
                },
            };
            quick.extend(Some((share(&test), test)).filter(|(share, _)| *share <= MAX_MATCHING_SHARE));
        }
        quick.sort_by(|one, other| one.0.total_cmp(&other.0));

        let mut rows = Vec::from_iter(0..count as u32);
        quick.iter().for_each(|(_, test)| test.apply(&mut rows));
        for (column, keys) in slow_keys {
            rows = in_batches(&rows, batch_rows, |batch| keys.test(&chunks[column].take(batch)?))?;
        }
        for condition in slow_conditions {
            let values = |batch: &[u32]| -> Result<Vec<ArrayRef>> {
                condition.columns.iter().map(|&column| chunks[column].take(batch)).collect()
            };
            rows = in_batches(&rows, batch_rows, |batch| condition.test(values(batch)?))?;
        }
        Ok(rows)
    }

    fn known_keys(&self) -> impl Iterator<Item = (usize, &KeySet)> {
        self.keys.iter().filter_map(|(column, keys)| Some((*column, keys.get()?)))
    }
}

impl Condition {
    /// The rows for which it is true, rather than false or null.
    fn test(&self, columns: Vec<ArrayRef>) -> Result<BooleanBuffer> {
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        let results = self.expression.evaluate(&rows)?.into_array(rows.num_rows())?;
        let results = results.as_boolean_opt().ok_or_else(|| Error::bug("a scan's condition is not a bool"))?;
        Ok(results.nulls().map_or_else(|| results.values().clone(), |nulls| results.values() & nulls.inner()))
    }
}

impl QuickTest<'_> {
    fn apply(&self, rows: &mut Vec<u32>) {
        match self {
            QuickTest::Entries(passes, _) if !passes.contains(&false) => {}
            QuickTest::Entries(passes, indices) => retain(rows, |row| passes[usize::from(indices[row])]),
            QuickTest::NarrowKeys(keys, values) => retain(rows, |row| keys.may_contain(values[row].into())),
            QuickTest::WideKeys(keys, values) => retain(rows, |row| keys.may_contain(values[row])),
        }
    }
}

/// Unlike `Vec::retain`, it has no branch that depends on the values, which the processor could not predict.
fn retain(rows: &mut Vec<u32>, passes: impl Fn(usize) -> bool) {
    let (all, mut kept) = (&mut rows[..], 0);
    for index in 0..all.len() {
        let row = all[index];
        all[kept] = row;
        kept += usize::from(passes(row as usize));
    }
    rows.truncate(kept);
}

fn in_batches(rows: &[u32], batch_rows: usize, test: impl Fn(&[u32]) -> Result<BooleanBuffer>) -> Result<Vec<u32>> {
    let mut kept = Vec::with_capacity(rows.len());
    for batch in rows.chunks(batch_rows) {
        kept.extend(test(batch)?.set_indices().map(|index| batch[index]));
    }
    Ok(kept)
}
