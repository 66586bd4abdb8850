//! Reads a block of JSON Lines in which most lines have the same keys in the same order, as programs write them.
//!
//! Lines that match a `LineTemplate` and fit their columns become rows directly. All other lines are parsed as usual, so
//! only that code makes rejects and errors.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::interleave;
use elt_plan::ValueSpan;

use super::lines::{line_end, parse_line};
use super::template::LineTemplate;
use crate::connect::format::encoding::{after_line_end, count_lines};
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{Chunk, PieceOptions};
use crate::connect::format::json_parser::parse_json;
use crate::connect::format::tree::Tree;
use crate::connect::format::typing::{LeafBinding, RowTyper};

/// The first lines of a block are tried as the model, until one can be used.
const MAX_MODELS: usize = 4;
/// The search for matching lines ends once the other lines outnumber them by this many.
const MAX_SURPLUS_LINES: usize = 32;
/// The most spans that a block may need, since they are set aside for lines that may turn out not to match.
const MAX_SPANS: usize = 1 << 20;

/// A line's number in the file, and its range in the block.
type Line = (u64, Range<usize>);

pub(super) struct UniformLines<'a> {
    text: &'a str,
    typer: &'a RowTyper,
    model: Tree,
    /// The lines that match the model, and their values. Those of a line that is also in `others` are meaningless.
    matching: Vec<Line>,
    arrays: Vec<ArrayRef>,
    /// In order.
    others: Vec<Line>,
}

impl<'a> UniformLines<'a> {
    /// Returns `None` if too few lines are alike. `first_line` is the number of the text's first line.
    pub(super) fn find(text: &'a str, first_line: u64, typer: &'a RowTyper) -> Option<UniformLines<'a>> {
        let (model, binding, template) = text.split(['\n', '\r']).take(MAX_MODELS).find_map(|line| {
            let mut model = Tree::default();
            let record = parse_json(&mut model, line, 0).ok()?;
            line.clone_into(&mut model.text);
            let binding = LeafBinding::new(typer, &model, record)?;
            let template = LineTemplate::new(&model, &binding.leaves)?;
            Some((model, binding, template))
        })?;
        let (bytes, max_rows) = (text.as_bytes(), count_lines(text.as_bytes()) as usize + 1);
        let span_count = Some(max_rows * binding.leaves.len().max(1)).filter(|count| *count <= MAX_SPANS)?;
        let (mut spans, mut matching, mut others) =
            (vec![ValueSpan::NULL; span_count], Vec::with_capacity(max_rows), Vec::new());
        let (mut start, mut number) = (0, first_line);
        while start < bytes.len() {
            let end = template.read(bytes, start, &mut spans[matching.len()..], max_rows);
            let (lines, end) = match end.filter(|&end| matches!(bytes.get(end), None | Some(b'\n' | b'\r'))) {
                Some(end) => (&mut matching, end),
                None if others.len() > matching.len() + MAX_SURPLUS_LINES => return None,
                None => (&mut others, line_end(bytes, start)),
            };
            lines.push((number, start..end));
            (start, number) = (after_line_end(bytes, end), number + 1);
        }
        let spans = Vec::from_iter(spans.chunks(max_rows).map(|spans| &spans[..matching.len()]));
        let (arrays, invalid_rows) = binding.convert(text, &spans, matching.len());
        others.extend(invalid_rows.into_iter().map(|row| matching[row].clone()));
        others.sort_by_key(|(number, _)| *number);
        Some(UniformLines { text, typer, model, matching, arrays, others })
    }

    pub(super) fn into_chunk(self, PieceOptions { lines, mut undeclared }: PieceOptions) -> Result<Chunk, ReadError> {
        let UniformLines { text, typer, model, matching, arrays, others } = self;
        if let Some(found) = &mut undeclared {
            typer.search_undeclared(&model, 0, found);
        }
        if others.is_empty() {
            let numbers = matching.iter().take_while(|_| lines).map(|(number, _)| number.cast_signed());
            return Ok(Chunk::of_rows(typer.rows(arrays)?, numbers.collect()));
        }
        let (mut tree, mut own_text) = (Tree::default(), String::new());
        for (number, range) in &others {
            let start = own_text.len();
            own_text.push_str(&text[range.clone()]);
            parse_line(&mut tree, &own_text, start, *number)?;
            own_text.push('\n');
        }
        tree.text = own_text;
        let mut chunk = typer.type_records(&tree, PieceOptions { lines: true, undeclared })?;

        // Each row's line, and its place in `arrays` or in the chunk.
        let is_parsed = |number: &u64| others.binary_search_by_key(number, |(own, _)| *own).is_ok();
        let numbers = matching.iter().map(|(number, _)| *number).enumerate();
        let mut places =
            Vec::from_iter(numbers.filter(|own| !is_parsed(&own.1)).map(|(row, number)| (number, (0, row))));
        for reject in &mut chunk.rejects {
            reject.position += places.partition_point(|(number, _)| *number < reject.line);
        }
        places.extend(chunk.lines.iter().enumerate().map(|(row, number)| (number.cast_unsigned(), (1, row))));
        places.sort();
        chunk.lines = places.iter().take_while(|_| lines).map(|(number, _)| number.cast_signed()).collect();
        let places = Vec::from_iter(places.into_iter().map(|(_, place)| place));
        let merged = arrays.iter().zip(chunk.rows.columns()).map(|(own, parsed)| interleave(&[own, parsed], &places));
        Ok(Chunk { rows: typer.rows(merged.collect::<Result<_, _>>()?)?, ..chunk })
    }
}
