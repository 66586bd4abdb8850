//! Decodes Avro's binary encoding.

use super::error::AvroError;
use super::schema::{AvroSchema, AvroType, Record};
use crate::connect::format::limits::MAX_NESTING_DEPTH;

/// A null takes no bytes, so the size of a block does not limit the number of its values.
pub(super) const MAX_RECORD_VALUES: usize = 4_000_000;

/// A value, without the meaning that its type gives it.
pub(super) enum Datum<'a> {
    Null,
    /// Also a boolean, or the index of an enum's symbol.
    Integer(i64),
    Float(f64),
    Bytes(&'a [u8]),
    /// The fields of a record, the elements of an array, or the entries of a map.
    Many(Vec<Datum<'a>>),
    /// The index of a union's branch, and its value. A null is never wrapped in this.
    Branch(usize, Box<Datum<'a>>),
}

impl<'a> Datum<'a> {
    pub(super) fn parts(&self) -> &[Datum<'a>] {
        if let Datum::Many(parts) = self { parts } else { &[] }
    }

    pub(super) fn part(&self, index: usize) -> &Datum<'a> {
        self.parts().get(index).unwrap_or(&Datum::Null)
    }

    pub(super) fn integer(&self) -> Option<i64> {
        if let Datum::Integer(number) = *self { Some(number) } else { None }
    }

    pub(super) fn float(&self) -> Option<f64> {
        if let Datum::Float(number) = *self { Some(number) } else { None }
    }

    pub(super) fn bytes(&self) -> Option<&'a [u8]> {
        if let Datum::Bytes(bytes) = *self { Some(bytes) } else { None }
    }
}

/// Reads a zigzag integer of variable length.
#[inline]
pub(super) fn read_long(mut next_byte: impl FnMut() -> Result<u8, AvroError>) -> Result<i64, AvroError> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = next_byte()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
        }
    }
    Err(AvroError::DamagedBlock)
}

pub(super) struct Decoder<'a, 's> {
    schema: &'s AvroSchema,
    pub(super) rest: &'a [u8],
    /// The number of values in the last record.
    pub(super) values: usize,
}

impl<'a, 's> Decoder<'a, 's> {
    pub(super) fn new(schema: &'s AvroSchema, bytes: &'a [u8]) -> Decoder<'a, 's> {
        Decoder { schema, rest: bytes, values: 0 }
    }

    pub(super) fn next_record(&mut self) -> Result<Datum<'a>, AvroError> {
        self.values = 0;
        let schema = self.schema;
        self.record(&schema.root, 0)
    }

    fn record(&mut self, record: &Record, depth: usize) -> Result<Datum<'a>, AvroError> {
        let mut fields = Vec::with_capacity(record.fields.len());
        for (_, field) in &record.fields {
            fields.push(self.value(field, depth + 1)?);
        }
        Ok(Datum::Many(fields))
    }

    fn value(&mut self, avro_type: &AvroType, depth: usize) -> Result<Datum<'a>, AvroError> {
        self.values += 1;
        if depth > MAX_NESTING_DEPTH {
            return Err(AvroError::TooDeep);
        } else if self.values > MAX_RECORD_VALUES {
            return Err(AvroError::RecordTooLarge);
        }
        let schema = self.schema;
        Ok(match avro_type {
            AvroType::Null => Datum::Null,
            AvroType::Boolean => match self.fixed()? {
                [flag @ (0 | 1)] => Datum::Integer(flag.into()),
                _ => return Err(AvroError::DamagedBlock),
            },
            AvroType::Integer(_) | AvroType::Enum(_) => Datum::Integer(self.long()?),
            AvroType::Float => Datum::Float(f32::from_le_bytes(self.fixed()?).into()),
            AvroType::Double => Datum::Float(f64::from_le_bytes(self.fixed()?)),
            AvroType::Bytes { size, .. } => Datum::Bytes(self.bytes(*size)?),
            AvroType::Array(element) => self.items(|decoder| decoder.value(element, depth + 1))?,
            AvroType::Map(entry) => self.items(|decoder| decoder.record(entry, depth))?,
            AvroType::Union(branches) => {
                let index = self.long()? as usize;
                match self.value(branches.get(index).ok_or(AvroError::DamagedBlock)?, depth + 1)? {
                    Datum::Null => Datum::Null,
                    // Most unions only allow a null, and need no record of the branch.
                    value if only_branch(branches).is_some() => value,
                    value => Datum::Branch(index, Box::new(value)),
                }
            }
            AvroType::Record(record) => self.record(record, depth)?,
            AvroType::Recursive(index) => self.record(&schema.records[*index], depth)?,
        })
    }

    /// Arrays and maps are written in runs. A negative count is followed by the run's size in bytes.
    fn items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<Datum<'a>, AvroError>,
    ) -> Result<Datum<'a>, AvroError> {
        let mut items = Vec::new();
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(Datum::Many(items));
            } else if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(item(self)?);
            }
        }
    }

    #[inline]
    fn long(&mut self) -> Result<i64, AvroError> {
        read_long(|| self.rest.split_off_first().copied().ok_or(AvroError::DamagedBlock))
    }

    fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], AvroError> {
        let size = size.map_or_else(|| self.long().map(|size| size as usize), Ok)?;
        self.rest.split_off(..size).ok_or(AvroError::DamagedBlock)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], AvroError> {
        self.bytes(Some(N))?.try_into().map_err(|_| AvroError::DamagedBlock)
    }
}

/// The one type of a union other than null, if it has exactly one.
pub(super) fn only_branch(branches: &[AvroType]) -> Option<&AvroType> {
    match branches {
        [only] | [AvroType::Null, only] | [only, AvroType::Null] => Some(only),
        _ => None,
    }
}
