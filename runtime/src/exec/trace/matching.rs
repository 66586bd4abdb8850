//! Links rows by their values. A table's rows have no other identity that outlasts a query.

use std::collections::{HashMap, HashSet};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{FieldRef, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::catalog::TableProvider;
use elt_io::base::{Error, Result, Rows};
use futures::{StreamExt, stream};

use super::input::{TracedInput, findable_columns};
use super::tracer::{Tracer, filtered, numbers};
use crate::exec::engine::Planner;
use crate::exec::refresh::Spool;

/// Long enough that no two rows have the same.
type Digest = [u8; 16];

/// Hashes some columns of each row, after converting them to the fields' types.
fn digests(rows: &RecordBatch, fields: &[FieldRef]) -> Result<Vec<Digest>> {
    if fields.is_empty() {
        return Ok(vec![Digest::default(); rows.num_rows()]);
    }
    let column = |field: &FieldRef| -> Result<_> {
        Ok(cast(rows.column(rows.schema_ref().index_of(field.name())?), field.data_type())?)
    };
    let columns = fields.iter().map(column).collect::<Result<Vec<_>>>()?;
    let converter = RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
    let digest = |bytes: &[u8]| blake3::hash(bytes).as_bytes().first_chunk().copied().unwrap_or_default();
    Ok(converter.convert_columns(&columns)?.iter().map(|row| digest(row.as_ref())).collect())
}

/// The fields of `schema` that are among `columns`, and that `other` has too.
fn shared_fields(schema: &Schema, other: &Schema, columns: &[String]) -> Vec<FieldRef> {
    let is_shared = |field: &&FieldRef| columns.contains(field.name()) && other.index_of(field.name()).is_ok();
    schema.fields().iter().filter(is_shared).cloned().collect()
}

impl Tracer {
    fn digests_of(&self, rows: &Spool, fields: &[FieldRef]) -> Result<Vec<(Digest, u32)>> {
        let mut all = Vec::new();
        self.for_each(rows, |batch| {
            all.extend(digests(&batch, fields)?.into_iter().zip(numbers(&batch).iter().copied()));
            Ok(())
        })?;
        Ok(all)
    }

    /// Each numbered row's number, after a hash of these columns.
    pub(crate) fn keys_of(&self, rows: &Spool, columns: &[String]) -> Result<Vec<([u8; 16], u32)>> {
        self.digests_of(rows, &shared_fields(&rows.schema(), &rows.schema(), columns))
    }

    /// Links each of `rows` to the `sources` that agree with it on these columns, as far as both have them.
    pub(crate) fn link_equal(&mut self, rows: &Spool, sources: &Spool, columns: &[String]) -> Result<()> {
        let fields = shared_fields(&rows.schema(), &sources.schema(), columns);
        let mut sources = self.digests_of(sources, &fields)?;
        sources.sort_unstable();
        // Equal rows are linked through one more row, so that there is no link for each pair of them.
        let (mut between, mut lower, mut upper) = (HashMap::new(), Vec::new(), Vec::new());
        let first = self.graph.next_number();
        for (digest, row) in self.digests_of(rows, &fields)? {
            let equal = &sources[sources.partition_point(|(own, _)| *own < digest)..];
            let source = match &equal[..equal.partition_point(|(own, _)| *own == digest)] {
                [] => continue,
                [(_, only)] => *only,
                several => {
                    let next = first + between.len() as u32;
                    *between.entry(digest).or_insert_with(|| {
                        lower.extend(several.iter().map(|(_, source)| (next, *source)));
                        next
                    })
                }
            };
            upper.push((row, source));
        }
        self.graph.add_rows(between.len())?;
        self.graph.link(&lower)?;
        self.graph.link(&upper)
    }

    /// The reached rows of several reads of one input, each once and with a new number. The reads are linked to them.
    pub(crate) fn merge(&mut self, reads: &[Spool], identity: &[String]) -> Result<Spool> {
        let schema = reads.first().ok_or_else(|| Error::bug("there are no rows to merge"))?.schema();
        let (fields, first) = (shared_fields(&schema, &schema, identity), self.graph.next_number());
        let (mut merged, mut links, mut parts) = (HashMap::new(), Vec::new(), Vec::new());
        let width = Vec::from_iter(0..schema.fields().len() - 1);
        for read in reads {
            let read = self.only(read, |row| self.graph.is_reached(row))?;
            // A table may have the same row twice, so each copy in one read counts.
            let (mut copies, mut is_new) = (HashMap::<Digest, u32>::new(), Vec::new());
            for (digest, row) in self.digests_of(&read, &fields)? {
                let copy = *copies.entry(digest).and_modify(|copy| *copy += 1).or_default();
                let next = first + merged.len() as u32;
                let number = *merged.entry((digest, copy)).or_insert(next);
                is_new.push(number == next);
                links.push((row, number));
            }
            parts.push(elt_io::lake::matching::only(read.read_columns(&width), is_new.into()));
        }
        let rows = self.number(stream::iter(parts).flatten().boxed(), &schema.project(&width)?)?;
        self.graph.link(&links)?;
        Ok(rows)
    }

    /// The rows of an input that agree with one of `keys` on these columns, numbered.
    pub(crate) fn rows_like(&mut self, input: &TracedInput, keys: &Spool, columns: &[String]) -> Result<Spool> {
        let table = input.table(self, Some((keys, &findable_columns(&keys.schema(), columns))))?;
        let rows =
            self.run(&self.plan_search(&input.node, table, "true")?.query, input.input.size(0), Planner::default())?;
        let rows = self.like(rows, &input.schema(), keys, columns)?;
        self.number(rows, &input.schema())
    }

    /// Those of `rows` that agree with one of `keys` on these columns.
    pub(crate) fn agreeing(&self, rows: &Spool, keys: &Spool, columns: &[String]) -> Result<Spool> {
        self.collect(self.like(rows.read(), &rows.schema(), keys, columns)?, &rows.schema())
    }

    fn like(&self, rows: Rows, schema: &Schema, keys: &Spool, columns: &[String]) -> Result<Rows> {
        let fields = shared_fields(schema, &keys.schema(), columns);
        let wanted: HashSet<Digest> = self.digests_of(keys, &fields)?.into_iter().map(|(digest, _)| digest).collect();
        Ok(filtered(rows, move |rows: &RecordBatch| -> Result<BooleanArray> {
            Ok(digests(rows, &fields)?.iter().map(|digest| Some(wanted.contains(digest))).collect())
        }))
    }
}
