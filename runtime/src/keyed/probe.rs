//! Remembers, in fixed memory, enough of the new keys to leave most stored rows unread or unsorted.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};

use crate::error::Result;
use crate::table::{Bounds, DataFile};

const BITS: usize = 1 << 24;

pub(super) struct Probe {
    key: Vec<usize>,
    converter: RowConverter,
    hasher: RandomState,
    /// A bit for the hash of each new key.
    seen: BooleanBufferBuilder,
    /// For each file, the bounds of its key columns; `None` once a new key has fallen within them.
    unmet: Vec<Option<Vec<(usize, Bounds)>>>,
}

impl Probe {
    pub(super) fn new<'a>(schema: &Schema, key: &[usize], files: impl Iterator<Item = &'a DataFile>) -> Result<Probe> {
        let converter = RowConverter::new(
            key.iter().map(|&index| SortField::new(schema.field(index).data_type().clone())).collect(),
        )?;
        let bounds = |file: &DataFile| {
            Some(key.iter().filter_map(|&index| Some((index, Bounds::of(file, schema.field(index))?))).collect())
        };
        let mut seen = BooleanBufferBuilder::new(BITS);
        seen.append_n(BITS, false);
        Ok(Probe { key: key.to_vec(), converter, hasher: RandomState::new(), seen, unmet: files.map(bounds).collect() })
    }

    pub(super) fn note(&mut self, rows: &RecordBatch) -> Result<()> {
        self.bits(rows)?.into_iter().for_each(|bit| self.seen.set_bit(bit, true));
        for file in &mut self.unmet {
            let Some(bounds) = file else { continue };
            let mut within = arrow::buffer::BooleanBuffer::new_set(rows.num_rows());
            for (index, bounds) in bounds {
                within = &within & &bounds.may_hold(rows.column(*index))?;
            }
            file.take_if(|_| within.count_set_bits() > 0);
        }
        Ok(())
    }

    pub(super) fn may_hold(&self, file: usize) -> bool {
        self.unmet[file].is_none()
    }

    pub(super) fn may_be_new(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from_iter(self.bits(rows)?.into_iter().map(|bit| Some(self.seen.get_bit(bit))))))
    }

    fn bits(&self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.converter.convert_columns(rows.project(&self.key)?.columns())?;
        Ok(keys.iter().map(|key| self.hasher.hash_one(key) as usize % BITS).collect())
    }
}
