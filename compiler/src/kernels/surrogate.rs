//! Surrogate keys. Users store these elsewhere, so the encoding in `docs/steps.md` must never change.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::Result;
use sha2::{Digest, Sha256};

pub(super) fn surrogate(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let mut hashers = vec![Sha256::new(); columns.first().map_or(0, |column| column.len())];
    for column in columns {
        let bytes = match column.data_type() {
            DataType::Binary => Arc::clone(column),
            DataType::Date32 | DataType::Timestamp(..) => {
                cast(&cast(&cast(column, &DataType::Int64)?, &DataType::Utf8)?, &DataType::Binary)?
            }
            _ => cast(&cast(column, &DataType::Utf8)?, &DataType::Binary)?,
        };
        let has_fraction = matches!(column.data_type(), DataType::Decimal128(_, 1..));
        for (hasher, value) in hashers.iter_mut().zip(bytes.as_binary::<i32>()) {
            let Some(mut value) = value else {
                hasher.update([0]);
                continue;
            };
            if has_fraction {
                value = &value[..value.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
                value = value.strip_suffix(b".").unwrap_or(value);
            }
            hasher.update([1]);
            hasher.update((value.len() as u64).to_be_bytes());
            hasher.update(value);
        }
    }
    Ok(Arc::new(StringArray::from_iter_values(
        hashers.into_iter().map(|hasher| format!("{:x}", hasher.finalize())[..32].to_owned()),
    )))
}
