//! Matches lines of JSON against an earlier line, from which they differ only in their scalar values. That is several
//! times as fast as parsing them.

use elt_plan::ValueSpan;

use crate::connect::format::byte_masks::{equal, mask};
use crate::connect::format::json_parser::{number_end, string_stop};
use crate::connect::format::tree::{NodeId, ParsedKind, Tree};

/// A text of up to this length is compared without a loop.
const SHORT_BYTES: usize = 32;

pub(super) struct LineTemplate {
    values: Vec<TemplateValue>,
    /// The text after the last value.
    end: FixedText,
}

struct TemplateValue {
    /// The text between the value before and this one, such as `,"name":`.
    before: FixedText,
    /// The number of its list of spans, and the kind that it must have unless it is null. `None` if it is not wanted.
    wanted: Option<(usize, ParsedKind)>,
}

struct FixedText {
    bytes: Vec<u8>,
    /// Its start, padded with zeros.
    short: [u8; SHORT_BYTES],
}

impl FixedText {
    fn new(bytes: &[u8]) -> FixedText {
        FixedText { bytes: bytes.to_vec(), short: std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)) }
    }

    /// The offset after this text, if it is at `from`.
    #[inline(always)]
    fn skip(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let rest = bytes.get(from..)?;
        let is_there = match rest.first_chunk::<SHORT_BYTES>() {
            Some(found) if self.bytes.len() <= SHORT_BYTES => {
                let differences: [u8; SHORT_BYTES] = std::array::from_fn(|index| found[index] ^ self.short[index]);
                mask(&differences, |bytes| equal(bytes, 0)).trailing_ones() as usize >= self.bytes.len()
            }
            _ => rest.starts_with(&self.bytes),
        };
        is_there.then_some(from + self.bytes.len())
    }
}

impl LineTemplate {
    /// `model` has one record, which is all of its text. `wanted` has ascending nodes of scalars, each with the kind that
    /// its value must have. Returns `None` if one of the model's values has an escape.
    pub(super) fn new(model: &Tree, wanted: &[(NodeId, ParsedKind)]) -> Option<LineTemplate> {
        let (text, mut values, mut end) = (model.text.as_bytes(), Vec::new(), 0);
        let is_scalar = |node: &NodeId| !matches!(model.kind(*node), ParsedKind::Object | ParsedKind::Array);
        for node in (0..model.nodes.len() as NodeId).filter(is_scalar) {
            let (range, quotes) = (model.nodes[node as usize].text.range(), model.kind(node) == ParsedKind::String);
            let before = FixedText::new(text.get(end..range.start.checked_sub(usize::from(quotes))?)?);
            end = range.end + usize::from(quotes);
            let number = wanted.binary_search_by_key(&node, |own| own.0).ok();
            values.push(TemplateValue { before, wanted: number.map(|number| (number, wanted[number].1)) });
        }
        Some(LineTemplate { values, end: FixedText::new(text.get(end..)?) })
    }

    /// Matches the text at `from`, and returns the offset after the match. It sets `spans[number * stride]` for each
    /// wanted value, and may set some of them if it fails.
    #[inline]
    pub(super) fn read(&self, bytes: &[u8], mut from: usize, spans: &mut [ValueSpan], stride: usize) -> Option<usize> {
        for TemplateValue { before, wanted } in &self.values {
            let start = before.skip(bytes, from)?;
            let (kind, span, end) = scalar(bytes, start)?;
            if let Some((number, wanted)) = *wanted {
                if kind != wanted && kind != ParsedKind::Null {
                    return None;
                }
                spans[number * stride] = span;
            }
            from = end;
        }
        self.end.skip(bytes, from)
    }
}

/// The kind and the text of the scalar at `start`, and the offset after it. `None` for a string with an escape, too.
#[inline(always)]
fn scalar(bytes: &[u8], start: usize) -> Option<(ParsedKind, ValueSpan, usize)> {
    let word = |word: &[u8]| bytes[start..].starts_with(word).then_some(start + word.len());
    match *bytes.get(start)? {
        b'"' => {
            let stop = string_stop(bytes, start + 1);
            (bytes.get(stop) == Some(&b'"')).then(|| (ParsedKind::String, (start + 1..stop).into(), stop + 1))
        }
        ..=b'9' => number_end(bytes, start).map(|end| (ParsedKind::Number, (start..end).into(), end)),
        b'n' => word(b"null").map(|end| (ParsedKind::Null, ValueSpan::NULL, end)),
        _ => word(b"true").or_else(|| word(b"false")).map(|end| (ParsedKind::Bool, (start..end).into(), end)),
    }
}
