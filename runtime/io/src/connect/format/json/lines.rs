//! Parses the lines of JSON Lines.

use super::error::JsonSyntaxError;
use super::position::TextPosition;
use crate::connect::format::encoding::after_line_end;
use crate::connect::format::error::ReadError;
use crate::connect::format::json_parser::{JsonProblem, parse_json};
use crate::connect::format::tree::{ParsedKind, ParsedRecord, TextSpan, Tree};

/// The offset of the first CR or LF at or after `start`, or the length of the text.
pub(super) fn line_end(bytes: &[u8], start: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |found| start + found)
}

/// `line` is the number of the first line.
pub(super) fn parse_lines(tree: &mut Tree, text: &str, mut line: u64) -> Result<(), ReadError> {
    let mut start = 0;
    while start < text.len() {
        let end = line_end(text.as_bytes(), start);
        parse_line(tree, &text[..end], start, line)?;
        (start, line) = (after_line_end(text.as_bytes(), end), line + 1);
    }
    Ok(())
}

/// Adds the record in `text[start..]`, unless that is blank. A line that is not JSON does not affect the other lines, so
/// it becomes a reject.
pub(super) fn parse_line(tree: &mut Tree, text: &str, start: usize, line: u64) -> Result<(), ReadError> {
    if text[start..].trim_start().is_empty() {
        return Ok(());
    }
    let node = match parse_json(tree, text, start) {
        Ok(node) => node,
        Err(error) => {
            let located = JsonSyntaxError::new(TextPosition { line, column: 1 }, text, start, &error);
            if error.cause == JsonProblem::TooDeep {
                return Err(located.into());
            }
            let advice =
                if error.offset == text.len() { "; for a value of several lines, use `format json`" } else { "" };
            let reason = tree.add_formatted(format_args!("{located}{advice}"));
            tree.push(ParsedKind::Invalid, TextSpan::default(), reason)
        }
    };
    tree.records.push(ParsedRecord { node, line, text: (start..text.len()).into() });
    Ok(())
}
