//! One file's text, and the protocol's positions in it.

use std::cell::OnceCell;
use std::ops::Range;

use elt::SourceFile;
use serde::{Deserialize, Serialize};

use super::outline::{self, Phrase};
use super::tokens::Token;

/// From 0. `character` counts UTF-16 code units.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Position {
    line: usize,
    character: usize,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Positions {
    start: Position,
    end: Position,
}

#[derive(Deserialize)]
pub(super) struct Change {
    /// Without one, the whole text is replaced.
    range: Option<Positions>,
    text: String,
}

pub(super) struct Document {
    pub(super) uri: String,
    /// Only a buffer has one.
    pub(super) version: Option<i64>,
    text: String,
    /// The bytes, if they are not UTF-8 and so differ from `text`.
    undecodable: Option<Vec<u8>>,
    line_starts: OnceCell<Vec<usize>>,
    declarations: OnceCell<Vec<Vec<Token>>>,
}

impl Document {
    pub(super) fn new(uri: &str, version: Option<i64>, content: impl AsRef<[u8]>) -> Document {
        let content = content.as_ref();
        Document {
            uri: uri.to_owned(),
            version,
            text: String::from_utf8_lossy(content).into_owned(),
            undecodable: str::from_utf8(content).is_err().then(|| content.to_vec()),
            line_starts: OnceCell::new(),
            declarations: OnceCell::new(),
        }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn content(&self) -> &[u8] {
        self.undecodable.as_deref().unwrap_or(self.text.as_bytes())
    }

    pub(super) fn source_file(&self, path: &str) -> SourceFile {
        SourceFile::new(path, self.content())
    }

    pub(super) fn declarations(&self) -> impl Iterator<Item = Phrase<'_>> {
        let declarations = self.declarations.get_or_init(|| outline::declarations(&self.text));
        declarations.iter().map(|tokens| Phrase { document: self, tokens })
    }

    pub(super) fn changed(&self, version: Option<i64>, change: &Change) -> Document {
        let span = change.range.map_or(0..self.text.len(), |range| self.offset(range.start)..self.offset(range.end));
        Document { version, ..self.replaced(span.start..span.end.max(span.start), &change.text) }
    }

    pub(super) fn replaced(&self, span: Range<usize>, text: &str) -> Document {
        Document::new(&self.uri, self.version, [&self.text[..span.start], text, &self.text[span.end..]].concat())
    }

    /// A position past the end of its line, or of the text, means that end.
    pub(super) fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.line_starts().get(position.line) else { return self.text.len() };
        let mut units = 0;
        let stop = self.text[start..].char_indices().find(|&(_, character)| {
            units += character.len_utf16();
            units > position.character || matches!(character, '\n' | '\r')
        });
        stop.map_or(self.text.len(), |(length, _)| start + length)
    }

    pub(super) fn range(&self, span: Range<usize>) -> Positions {
        Positions { start: self.position(span.start), end: self.position(span.end) }
    }

    fn position(&self, offset: usize) -> Position {
        let (offset, starts) = (self.text.floor_char_boundary(offset), self.line_starts());
        let line = starts.partition_point(|&start| start <= offset) - 1;
        Position { line, character: self.text[starts[line]..offset].trim_end_matches('\r').encode_utf16().count() }
    }

    /// A line ends with `\n`, `\r\n` or `\r`.
    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let ends = self.text.match_indices(['\n', '\r']).map(|(at, _)| at);
            std::iter::once(0).chain(ends.filter(|&at| !self.text[at..].starts_with("\r\n")).map(|at| at + 1)).collect()
        })
    }
}
