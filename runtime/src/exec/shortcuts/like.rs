//! `like` with a pattern such as `%red%car%`. One search of all the texts' bytes finds the few that may match. Arrow
//! runs a regular expression on each text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::cast::as_string_array;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{LikeExpr, Literal};
use memchr::memmem::Finder;

#[derive(Clone, Debug)]
pub(super) struct LikePattern {
    prefix: String,
    /// The parts between two `%`. There is at least one, and none is empty.
    parts: Vec<Finder<'static>>,
    suffix: String,
    negated: bool,
}

impl LikePattern {
    pub(super) fn of(expression: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<LikePattern> {
        let like = expression.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive())?;
        let pattern = like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??;
        let (prefix, rest) = pattern.split_once('%')?;
        let (middle, suffix) = rest.rsplit_once('%')?;
        let parts = middle.split('%').filter(|part| !part.is_empty()).map(|part| Finder::new(part).into_owned());
        let (parts, prefix, suffix) = (Vec::from_iter(parts), prefix.to_owned(), suffix.to_owned());
        let applies = !parts.is_empty()
            && !pattern.contains(['_', '\\'])
            && like.expr().data_type(schema).ok()? == DataType::Utf8;
        applies.then(|| LikePattern { prefix, parts, suffix, negated: like.negated() })
    }

    pub(super) fn apply(&self, texts: &ArrayRef) -> Result<ColumnarValue> {
        let texts = as_string_array(texts)?;
        let offsets = texts.value_offsets();
        let (start, mut row) = (|row: usize| offsets[row] as usize, 0);
        let bytes = &texts.value_data()[..start(texts.len())];
        let longest = self.parts.iter().max_by_key(|part| part.needle().len());
        let mut results = BooleanBufferBuilder::new(texts.len());
        results.append_n(texts.len(), self.negated);
        while let Some(found) = longest.and_then(|part| part.find(&bytes[start(row)..])) {
            let found = start(row) + found;
            while start(row + 1) <= found {
                row += 1;
            }
            results.set_bit(row, self.find_all(&bytes[start(row)..start(row + 1)]).is_some() != self.negated);
            row += 1;
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(results.finish(), texts.nulls().cloned()))))
    }

    /// If the text matches, what is left of it after the last part.
    fn find_all<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let middle = text.strip_prefix(self.prefix.as_bytes())?.strip_suffix(self.suffix.as_bytes())?;
        self.parts.iter().try_fold(middle, |rest, part| Some(&rest[part.find(rest)? + part.needle().len()..]))
    }
}
