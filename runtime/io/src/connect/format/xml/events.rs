//! Reads an XML document as events, and keeps track of their lines and original text. Entities that a document defines
//! are never expanded, so they cannot read a file or grow without limit.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use elt_plan::FileOptions;
use encoding_rs::Encoding;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::error::XmlError;
use crate::connect::format::compression::decompress;
use crate::connect::format::content::Content;
use crate::connect::format::encoding::{count_lines, decode, not_utf8};
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::{MAX_NESTING_DEPTH, MAX_RECORD_BYTES};

pub(super) enum XmlEvent<'a> {
    Start(BytesStart<'a>),
    End,
    Text(Cow<'a, str>),
    /// A comment, a declaration or a processing instruction.
    Other,
    EndOfFile,
}

pub(super) struct XmlEvents {
    reader: Reader<RecordingReader>,
    /// The number of open elements.
    pub(super) depth: usize,
    has_root: bool,
}

impl XmlEvents {
    pub(super) fn open(name: &str, content: Content, options: &FileOptions) -> Result<XmlEvents, ReadError> {
        let text = || {
            let (mut bytes, mut start) = (decompress(name, content.into_stream(), options.compression)?, Vec::new());
            (&mut bytes).take(256).read_to_end(&mut start)?;
            let encoding = options.encoding.or_else(|| declared_encoding(&start)).unwrap_or_default();
            decode(Box::new(Cursor::new(start).chain(bytes)), encoding)
        };
        let input = BufReader::with_capacity(1 << 16, text().map_err(|error| ReadError::from_library(None, error))?);
        let mut reader = Reader::from_reader(RecordingReader { input, held: Vec::new(), line: 1 });
        reader.config_mut().expand_empty_elements = true;
        Ok(XmlEvents { reader, depth: 0, has_root: false })
    }

    pub(super) fn next<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Result<XmlEvent<'b>, ReadError> {
        buffer.clear();
        let item = match self.reader.read_event_into(buffer) {
            Ok(Event::Start(_)) if self.depth == MAX_NESTING_DEPTH => {
                return Err(self.error(XmlError::TooDeep));
            }
            Ok(Event::Start(_)) if self.depth == 0 && self.has_root => {
                return Err(self.error(XmlError::SecondRoot));
            }
            Ok(Event::Start(start)) => {
                (self.depth, self.has_root) = (self.depth + 1, true);
                XmlEvent::Start(start)
            }
            Ok(Event::End(_)) => {
                self.depth -= 1;
                XmlEvent::End
            }
            Ok(Event::Text(text)) => XmlEvent::Text(text.xml10_content()),
            Ok(Event::CData(text)) => XmlEvent::Text(text.xml10_content()),
            Ok(Event::GeneralRef(name)) => match (name.resolve_char_ref(), resolve_xml_entity(&name)) {
                (Err(error), _) => return Err(self.error(XmlError::Parser(error))),
                (Ok(Some(character)), _) => XmlEvent::Text(character.to_string().into()),
                (_, Some(text)) => XmlEvent::Text(text.into()),
                _ => return Err(self.error(XmlError::UnknownEntity { name: (*name).to_owned() })),
            },
            Ok(Event::Eof) if self.depth > 0 => return Err(self.error(XmlError::UnexpectedEnd)),
            Ok(Event::Eof) => XmlEvent::EndOfFile,
            Ok(_) => XmlEvent::Other,
            Err(quick_xml::Error::Io(error)) => return Err(ReadError::from_library(self.line(), error)),
            Err(quick_xml::Error::Encoding(_)) => return Err(not_utf8(self.line())),
            Err(error) => return Err(self.error(XmlError::Parser(error))),
        };
        match item {
            XmlEvent::Text(text) if self.depth == 0 && !text.trim().is_empty() => {
                Err(self.error(XmlError::TextOutsideRoot))
            }
            item => Ok(item),
        }
    }

    /// Passes each attribute's local name and value to `take`, except those for namespaces and schemas. Returns true if
    /// the element has `xsi:nil`.
    pub(super) fn attributes(&self, start: &BytesStart, mut take: impl FnMut(&str, &str)) -> Result<bool, ReadError> {
        let mut is_nil = false;
        for attribute in start.attributes() {
            let attribute = attribute.map_err(|error| self.error(XmlError::Attribute(error)))?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(|error| match error {
                quick_xml::Error::Escape(quick_xml::escape::EscapeError::UnrecognizedEntity(_, name)) => {
                    self.error(XmlError::UnknownEntity { name })
                }
                error => self.error(XmlError::Parser(error)),
            })?;
            match attribute.key.0.split_once(':').unwrap_or(("", attribute.key.0)) {
                ("xmlns", _) | ("", "xmlns") | ("xsi", "schemaLocation" | "noNamespaceSchemaLocation") => {}
                (prefix, "nil") if !prefix.is_empty() => is_nil = matches!(value.trim(), "true" | "1"),
                (_, name) => take(name, &value),
            }
        }
        Ok(is_nil)
    }

    /// Discards the original text that has been kept so far.
    pub(super) fn discard_text(&mut self) {
        let recorder = self.reader.get_mut();
        // The parser finds the end of a text by consuming the next `<`, which belongs to the next tag.
        recorder.discard_text(recorder.held.len() - usize::from(recorder.held.ends_with(b"<")));
    }

    /// Discards the text before the tag that was just read, and returns that tag's line.
    pub(super) fn keep_from_tag(&mut self) -> u64 {
        let recorder = self.reader.get_mut();
        recorder.discard_text(memchr::memrchr(b'<', &recorder.held).unwrap_or(0));
        recorder.line
    }

    pub(super) fn kept(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.reader.get_ref().held)
    }

    pub(super) fn line(&self) -> u64 {
        self.reader.get_ref().line + count_lines(&self.reader.get_ref().held)
    }

    #[cold]
    fn error(&self, cause: XmlError) -> ReadError {
        ReadError::new(self.line(), cause)
    }
}

pub(crate) fn declared_encoding(start: &[u8]) -> Option<&'static str> {
    let mut buffer = Vec::new();
    let Ok(Event::Decl(declaration)) = Reader::from_reader(start).read_event_into(&mut buffer) else { return None };
    // A declaration that can be read as ASCII is not in UTF-16, whatever encoding it names.
    Some(Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())?.output_encoding().name())
}

/// Keeps a copy of the bytes that the parser has consumed, for line numbers and for the text of a reject.
struct RecordingReader {
    input: BufReader<Box<dyn Read + Send>>,
    held: Vec<u8>,
    /// The line on which `held` starts.
    line: u64,
}

impl RecordingReader {
    fn discard_text(&mut self, length: usize) {
        self.line += count_lines(&self.held[..length]);
        self.held.drain(..length);
    }
}

impl BufRead for RecordingReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.held.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other(XmlError::RecordTooLong { line: self.line }));
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.held.extend_from_slice(&self.input.buffer()[..length]);
        self.input.consume(length);
    }
}

impl Read for RecordingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
