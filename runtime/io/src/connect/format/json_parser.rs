//! Parses JSON text into the nodes of a `Tree`. A number is kept as its text, so that no digit is lost.

use std::ops::Range;

use arrow::array::StringArray;
use elt_plan::excerpt;

use super::byte_masks::{at_most, equal, mask};
use super::limits::MAX_NESTING_DEPTH;
use super::tree::{NodeId, ParsedKind, TextSpan, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum JsonProblem {
    #[error("values are nested more than 128 deep")]
    TooDeep,
    #[error("the text ends too soon")]
    UnexpectedEnd,
    #[error("more text follows the value")]
    TextAfterValue,
    #[error("more text follows the document; for one value on each line, use `format jsonl`")]
    TextAfterDocument,
    #[error("expected a value")]
    ExpectedValue,
    #[error("expected a key in double quotes")]
    ExpectedKey,
    #[error("expected `:`")]
    ExpectedColon,
    #[error("expected `,` or `}}`")]
    ExpectedCommaOrBrace,
    #[error("expected `,` or `]`")]
    ExpectedCommaOrBracket,
    #[error("a string is not closed on its line")]
    UnclosedString,
    #[error("a string holds a control character that is not escaped")]
    ControlCharacter,
    #[error("a string holds an unknown escape")]
    UnknownEscape,
}

#[derive(Debug)]
pub(super) struct MalformedJson {
    pub(super) offset: usize,
    pub(super) cause: JsonProblem,
}

/// Parses `text[start..]`, which must be exactly one value. The nodes' spans refer to `text`, as must those of
/// the tree's records.
pub(super) fn parse_json(tree: &mut Tree, text: &str, start: usize) -> Result<NodeId, MalformedJson> {
    let first = tree.nodes.len();
    let record_nodes = tree.records.last().map_or(0, |last| first - last.node as usize);
    let mut parser = JsonParser { tree, text, bytes: text.as_bytes(), position: start, record_nodes };
    let parsed = parser.value(TextSpan::default(), 0).and_then(|()| match parser.peek() {
        Some(_) => parser.fail(JsonProblem::TextAfterValue),
        None => Ok(first as NodeId),
    });
    parsed.inspect_err(|_| tree.nodes.truncate(first))
}

/// Parses a column of JSON texts. A text that is not JSON becomes an `Invalid` node, whose explanation quotes it.
pub(super) fn parse_json_texts(texts: &StringArray) -> (Tree, Vec<Option<NodeId>>) {
    let (mut tree, mut all) = (Tree::default(), String::new());
    let node = |text: Option<&str>| {
        let (start, text) = (all.len(), text?);
        all.push_str(text);
        Some(parse_json(&mut tree, &all, start).unwrap_or_else(|MalformedJson { cause, .. }| {
            let reason = tree.add_formatted(format_args!("{} is not JSON: {cause}", excerpt(text)));
            tree.push(ParsedKind::Invalid, TextSpan::default(), reason)
        }))
    };
    let nodes = texts.iter().map(node).collect();
    tree.text = all;
    (tree, nodes)
}

struct JsonParser<'a> {
    tree: &'a mut Tree,
    text: &'a str,
    bytes: &'a [u8],
    position: usize,
    /// The number of nodes in the record before this one.
    record_nodes: usize,
}

impl JsonParser<'_> {
    #[cold]
    fn fail<T>(&self, cause: JsonProblem) -> Result<T, MalformedJson> {
        Err(MalformedJson { offset: self.position, cause })
    }

    /// Skips white space, and returns the next byte without consuming it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.position)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.position += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn value(&mut self, name: TextSpan, depth: usize) -> Result<(), MalformedJson> {
        let (kind, text) = match self.peek() {
            Some(b'"') => self.string()?,
            Some(b'{') => return self.container(ParsedKind::Object, name, depth),
            Some(b'[') => return self.container(ParsedKind::Array, name, depth),
            _ => {
                let start = self.position;
                let kind = match number_end(self.bytes, start) {
                    Some(end) => {
                        self.position = end;
                        ParsedKind::Number
                    }
                    None => self.word()?,
                };
                (kind, (start..self.position).into())
            }
        };
        self.tree.push(kind, name, text);
        Ok(())
    }

    fn container(&mut self, kind: ParsedKind, name: TextSpan, depth: usize) -> Result<(), MalformedJson> {
        if depth >= MAX_NESTING_DEPTH {
            return self.fail(JsonProblem::TooDeep);
        }
        let (start, node) = (self.position, self.tree.push(kind, name, TextSpan::default()));
        let close = if kind == ParsedKind::Object { b'}' } else { b']' };
        self.position += 1;
        let mut has_more = !self.take(close);
        while has_more {
            let name = if kind == ParsedKind::Object { self.key()? } else { TextSpan::default() };
            self.value(name, depth + 1)?;
            has_more = self.take(b',');
            if !has_more && !self.take(close) {
                return self.fail(if kind == ParsedKind::Object {
                    JsonProblem::ExpectedCommaOrBrace
                } else {
                    JsonProblem::ExpectedCommaOrBracket
                });
            }
        }
        self.tree.close(node, (start..self.position).into());
        Ok(())
    }

    #[inline(always)]
    fn key(&mut self) -> Result<TextSpan, MalformedJson> {
        if self.peek() != Some(b'"') {
            return self.fail(JsonProblem::ExpectedKey);
        }
        let name = match self.repeated_key() {
            Some(name) => name,
            None => self.string()?.1,
        };
        if self.take(b':') { Ok(name) } else { self.fail(JsonProblem::ExpectedColon) }
    }

    /// Takes the key if the last record has it in the same place, as is usual. Comparing is faster than scanning, and
    /// equal keys then have equal spans.
    #[inline(always)]
    fn repeated_key(&mut self) -> Option<TextSpan> {
        let name = self.tree.nodes.get(self.tree.nodes.len() - self.record_nodes)?.name;
        let Range { start, end } = name.range();
        let quoted = self.bytes.get(start.checked_sub(1)?..=end)?;
        let is_same = match (self.bytes[start - 1..].first_chunk(), self.bytes[self.position..].first_chunk()) {
            (Some(&old), Some(&new)) if quoted.len() <= 16 => {
                (u128::from_le_bytes(old) ^ u128::from_le_bytes(new)).trailing_zeros() as usize >= 8 * quoted.len()
            }
            _ => self.bytes[self.position..].starts_with(quoted),
        };
        is_same.then(|| {
            self.position += quoted.len();
            name
        })
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(ParsedKind, TextSpan), MalformedJson> {
        let start = self.position + 1;
        let stop = string_stop(self.bytes, start);
        if self.bytes.get(stop) != Some(&b'"') {
            return self.escaped_string(stop);
        }
        self.position = stop + 1;
        Ok((ParsedKind::String, (start..stop).into()))
    }

    fn escaped_string(&mut self, mut stop: usize) -> Result<(ParsedKind, TextSpan), MalformedJson> {
        while self.bytes.get(stop) == Some(&b'\\') {
            stop = string_stop(self.bytes, self.bytes.len().min(stop + 2));
        }
        match self.bytes.get(stop) {
            Some(b'"') => {}
            None | Some(b'\n' | b'\r') => return self.fail(JsonProblem::UnclosedString),
            Some(_) => return self.fail(JsonProblem::ControlCharacter),
        }
        let quoted = &self.text[self.position..=stop];
        let string = match serde_json::from_str::<String>(quoted) {
            Ok(text) => (ParsedKind::String, self.tree.add_text(&[&text])),
            // A lone surrogate is valid JSON, but is not Unicode. So a record is rejected only if a column reads this
            // value.
            Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(quoted).is_ok() => (
                ParsedKind::Invalid,
                self.tree.add_text(&["the string holds half of a surrogate pair, which is no character"]),
            ),
            Err(_) => return self.fail(JsonProblem::UnknownEscape),
        };
        self.position = stop + 1;
        Ok(string)
    }

    /// `NaN` and `Infinity` are not JSON. They are accepted because Python writes them, and their meaning is clear.
    fn word(&mut self) -> Result<ParsedKind, MalformedJson> {
        const WORDS: [(&str, ParsedKind); 6] = [
            ("null", ParsedKind::Null),
            ("true", ParsedKind::Bool),
            ("false", ParsedKind::Bool),
            ("NaN", ParsedKind::Number),
            ("Infinity", ParsedKind::Number),
            ("-Infinity", ParsedKind::Number),
        ];
        let rest = &self.bytes[self.position..];
        let Some((word, kind)) = WORDS.iter().find(|(word, _)| rest.starts_with(word.as_bytes())) else {
            return self.fail(JsonProblem::ExpectedValue);
        };
        self.position += word.len();
        Ok(*kind)
    }
}

/// The offset after the number that is at `start`, if there is one.
#[inline(always)]
pub(super) fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from: usize| Some(from + count_digits(bytes.get(from..)?)).filter(|&end| end > from);
    let first = if bytes.get(start) == Some(&b'-') { start + 1 } else { start };
    let mut end = digits(first).filter(|&end| (end == first + 1) | (bytes[first] != b'0'))?;
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// The number of digits at the start. A loop over them would end at a point that the processor cannot predict.
#[inline(always)]
fn count_digits(bytes: &[u8]) -> usize {
    if let Some(eight) = bytes.first_chunk() {
        let values = u64::from_le_bytes(*eight) ^ (ONES * u64::from(b'0'));
        // The lowest set bit marks the first value above 9. Higher bits may be false matches.
        let others = (values | values.wrapping_add(ONES * (0x80 - 10))) & (ONES << 7);
        if others != 0 {
            return others.trailing_zeros() as usize / 8;
        }
    }
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The offset of the first quote, backslash or control character.
#[inline(always)]
pub(super) fn string_stop(bytes: &[u8], mut from: usize) -> usize {
    while let Some(window) = bytes[from..].first_chunk::<32>() {
        let stops = mask(window, |bytes| equal(bytes, b'"') | equal(bytes, b'\\') | at_most(bytes, b' ' - 1));
        if stops != 0 {
            return from + stops.trailing_zeros() as usize;
        }
        from += window.len();
    }
    from + bytes[from..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()
}
