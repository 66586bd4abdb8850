//! Runs a keyed step from scratch for `elt why`, and says which new rows made each row of its result.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, RecordBatch, UInt32Builder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::execution::TaskContext;
use elt_compiler::internal::ROW_NUMBER;
use elt_io::base::{Result, Rows};
use elt_io::lake::sort::{groups, whole_groups};
use elt_plan::{Keyed, KeyedKind};
use futures::StreamExt;

use super::keys::BatchFold;
use super::row::{RowKind, TimedRow};
use super::sorted_rows::SortedRows;
use super::step::result_rows;
use super::tags::FoldSchemas;
use super::timeline::Timeline;

pub(crate) struct FoldTrace {
    pub(crate) keyed: Keyed,
    pub(crate) schemas: FoldSchemas,
    pub(crate) timeline: Timeline,
    /// The columns whose values no message may show.
    pub(crate) private: Vec<String>,
}

impl FoldTrace {
    /// The step's result, and then two lists of row numbers: the rows that each row is made from, and the row that
    /// ends it if it is a version.
    pub(crate) fn schema(&self) -> SchemaRef {
        let lists =
            ["elt sources", "elt ends"].map(|name| Field::new(name, DataType::new_list(DataType::UInt32, true), true));
        extended(&self.schemas.result, lists)
    }

    /// `rows` are the step's input, with `ROW_NUMBER` added. `deleted` gets the numbers of the rows that delete a key,
    /// and of those whose key is deleted.
    pub(crate) fn run(
        self: Arc<Self>,
        rows: Rows,
        context: Arc<TaskContext>,
        deleted: impl Fn(u32) + Send + 'static,
    ) -> Result<Rows> {
        let tagged = extended(&self.schemas.tagged, [Field::new(ROW_NUMBER, DataType::UInt32, true)]);
        let (own, schema) = (Arc::clone(&self), Arc::clone(&tagged));
        let tag = move |rows: Result<RecordBatch>| -> Result<RecordBatch> {
            let (input, numbers) = without_numbers(rows?);
            let columns = [own.schemas.tag_new(&input)?.columns(), &[numbers]].concat();
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        };
        let sorted = whole_groups(rows.map(tag).boxed(), &tagged, &self.schemas.key, context)?;
        Ok(sorted.map(move |rows| self.fold(rows?, &deleted)).boxed())
    }

    fn fold(&self, rows: RecordBatch, deleted: &dyn Fn(u32)) -> Result<RecordBatch> {
        let (rows, numbers) = without_numbers(rows);
        let number = |row: usize| numbers.as_primitive::<UInt32Type>().value(row);
        let fold = BatchFold {
            keyed: &self.keyed,
            rows: SortedRows::new(&self.keyed, &rows)?,
            key: &self.schemas.key,
            timeline: &self.timeline,
            folds_again: false,
            visits_all_keys: self.keyed.delete_missing,
            discards_future: false,
            private: &self.private,
        };
        let table = fold.fold()?.table;
        let (mut sources, mut ends) = (ListBuilder::new(UInt32Builder::new()), ListBuilder::new(UInt32Builder::new()));
        let mut later = &table[..];
        for group in groups(&rows, &self.schemas.key)? {
            let (versions, rest) = later.split_at(later.iter().take_while(|own| group.contains(&own.row)).count());
            later = rest;
            if let (KeyedKind::Dedupe | KeyedKind::Merge, [winner]) = (self.keyed.kind, versions) {
                sources.append_value([Some(number(winner.row))]);
                ends.append_null();
                continue;
            }
            let is_delete = |row: &usize| fold.rows.kinds[*row] != RowKind::Present as i8;
            let events = self.events(&fold.rows, group.clone(), versions);
            let last = events.iter().copied().rfind(|row| !is_delete(row));
            let last = last.filter(|_| self.keyed.kind != KeyedKind::History);
            group.filter(is_delete).chain(last).for_each(|row| deleted(number(row)));
            let mut start = 0;
            for (index, version) in versions.iter().enumerate() {
                let own = events.iter().position(|row| *row == version.row).unwrap_or(0);
                let repeats =
                    |row: &&usize| !is_delete(row) && fold.rows.compare(&fold.rows.tracked, **row, version.row).is_eq();
                // The first of the rows that repeat one another dates the version, and the last has its values.
                let first = events.get(start..own).unwrap_or_default().iter().rev().take_while(repeats).last();
                sources.append_value(first.into_iter().chain([&version.row]).map(|row| Some(number(*row))));
                let is_followed = versions.get(index + 1).is_some_and(|next| Some(next.time) == version.until);
                let end = events.get(own + 1).filter(|row| version.until.is_some() && (is_followed || is_delete(row)));
                ends.append_value(end.map(|row| Some(number(*row))));
                start = own + 1;
            }
        }
        let result = result_rows(self.keyed.kind, &self.schemas, &rows, &table)?;
        let lists: [ArrayRef; 2] = [Arc::new(sources.finish()), Arc::new(ends.finish())];
        Ok(RecordBatch::try_new(self.schema(), [result.columns(), &lists].concat())?)
    }

    /// One key's rows, oldest first, without those that a later row with the same time overrules.
    fn events(&self, rows: &SortedRows, group: Range<usize>, versions: &[TimedRow]) -> Vec<usize> {
        let arrival = |row: usize| (rows.origins[row], rows.positions[row]);
        let by_time = |left: usize, right: usize| -> Ordering {
            match (rows.latest.is_empty(), self.keyed.by_commit) {
                (false, _) => rows.compare(&rows.latest, left, right),
                (true, true) => arrival(left).cmp(&arrival(right)),
                (true, false) => rows.origins[left].cmp(&rows.origins[right]),
            }
        };
        // A negative position marks a row that is read again because a commit has removed it.
        let mut all = Vec::from_iter(group.filter(|row| rows.positions[*row] >= 0));
        all.sort_by(|&left, &right| by_time(left, right).then(arrival(left).cmp(&arrival(right))));
        let counts = |index: &usize| {
            all.get(index + 1).is_none_or(|next| by_time(all[*index], *next).is_ne())
                || versions.iter().any(|version| version.row == all[*index])
        };
        (0..all.len()).filter(counts).map(|index| all[index]).collect()
    }
}

fn extended(schema: &Schema, added: impl IntoIterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain(added.into_iter().map(Arc::new)))))
}

fn without_numbers(mut rows: RecordBatch) -> (RecordBatch, ArrayRef) {
    let numbers = rows.remove_column(rows.num_columns() - 1);
    (rows, numbers)
}
