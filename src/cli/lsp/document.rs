//! One file's text, and the protocol's positions in it. A position counts lines and UTF-16 code units from 0.

use std::cell::OnceCell;
use std::ops::Range;

use elt::SourceFile;
use elt_compiler::internal::sql_token_spans;
use elt_compiler::internal::syntax::{TokenTree, outline};
use lsp_types::{self as lsp, Position, TextDocumentContentChangeEvent as ChangeEvent, Uri};

pub(super) struct TextDocument {
    pub(super) uri: Uri,
    /// Only a document that is open in the editor has one.
    pub(super) version: Option<i32>,
    text: String,
    /// The bytes, if they are not UTF-8 and so differ from `text`.
    undecodable: Option<Vec<u8>>,
    line_starts: OnceCell<Vec<usize>>,
    outline: OnceCell<Vec<Vec<TokenTree>>>,
    declares_project: OnceCell<bool>,
}

impl TextDocument {
    pub(super) fn new(uri: Uri, version: Option<i32>, content: impl AsRef<[u8]>) -> TextDocument {
        let content = content.as_ref();
        TextDocument {
            uri,
            version,
            text: String::from_utf8_lossy(content).into_owned(),
            undecodable: str::from_utf8(content).is_err().then(|| content.to_vec()),
            line_starts: OnceCell::new(),
            outline: OnceCell::new(),
            declares_project: OnceCell::new(),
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

    /// Whether it holds the SQL or the Python of a rule, and so has no declarations.
    pub(super) fn is_named_file(&self) -> bool {
        self.uri.0.ends_with(".sql") || self.uri.0.ends_with(".py")
    }

    /// The tokens of each declaration.
    pub(super) fn outline(&self) -> &[Vec<TokenTree>] {
        self.outline
            .get_or_init(|| if self.is_named_file() { Vec::new() } else { outline(&self.text, sql_token_spans) })
    }

    /// The outline of a long file takes longer than an edit may. So this reads only as far as it must.
    pub(super) fn declares_project(&self) -> bool {
        let starts_entry = |&start: &usize| {
            let before = self.text[..start].trim_end_matches([' ', '\t', '\u{feff}']);
            before.is_empty() || before.ends_with(['\n', '\r', '}'])
        };
        let is_declared_before = |end: usize| {
            outline(&self.text[..end], |_| None)
                .iter()
                .any(|tokens| tokens.first().is_some_and(|own| own.is("project")))
        };
        *self.declares_project.get_or_init(|| {
            let mut starts = self.text.match_indices("project").map(|(start, _)| start).filter(starts_entry);
            let (first, last) = (starts.next(), starts.last());
            let line_end =
                |start: usize| self.text[start..].find('\n').map_or(self.text.len(), |length| start + length);
            !self.is_named_file() && first.into_iter().chain(last).map(line_end).any(is_declared_before)
        })
    }

    pub(super) fn changed(&self, version: i32, change: &ChangeEvent) -> TextDocument {
        let (start, end, text) = match change {
            ChangeEvent::TextDocumentContentChangePartial(part) => {
                (self.offset(part.range.start), self.offset(part.range.end), &part.text)
            }
            ChangeEvent::TextDocumentContentChangeWholeDocument(whole) => (0, self.text.len(), &whole.text),
        };
        TextDocument { version: Some(version), ..self.replaced(start..end.max(start), text) }
    }

    pub(super) fn replaced(&self, span: Range<usize>, text: &str) -> TextDocument {
        TextDocument::new(
            self.uri.clone(),
            self.version,
            [&self.text[..span.start], text, &self.text[span.end..]].concat(),
        )
    }

    /// A position past the end of its line, or of the text, means that end.
    pub(super) fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.line_starts().get(position.line as usize) else { return self.text.len() };
        let mut units = 0;
        let stop = self.text[start..].char_indices().find(|&(_, character)| {
            units += character.len_utf16();
            units > position.character as usize || matches!(character, '\n' | '\r')
        });
        stop.map_or(self.text.len(), |(length, _)| start + length)
    }

    pub(super) fn range(&self, span: Range<usize>) -> lsp::Range {
        lsp::Range { start: self.position(span.start), end: self.position(span.end) }
    }

    fn position(&self, offset: usize) -> Position {
        let (offset, starts) = (self.text.floor_char_boundary(offset), self.line_starts());
        let line = starts.partition_point(|&start| start <= offset) - 1;
        let character = self.text[starts[line]..offset].trim_end_matches('\r').encode_utf16().count();
        Position { line: line as u32, character: character as u32 }
    }

    /// A line ends with `\n`, `\r\n` or `\r`.
    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let ends = self.text.match_indices(['\n', '\r']).map(|(at, _)| at);
            std::iter::once(0).chain(ends.filter(|&at| !self.text[at..].starts_with("\r\n")).map(|at| at + 1)).collect()
        })
    }
}
