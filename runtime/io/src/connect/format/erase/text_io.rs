//! Reads a text file as UTF-8, and writes text back in that file's encoding.

use std::io::{self, Cursor, Read, Write};

use elt_plan::{Compression, FileKind, FormatOptions};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use memchr::memmem;

use super::eraser::RawContent;
use crate::base::{Context, Result};
use crate::connect::format::compression::{ByteStream, decompress};
use crate::connect::format::encoding::decode;
use crate::connect::format::limits::BLOCK_BYTES;
use crate::connect::format::registry::FormatEntry;
use crate::connect::format::xml::declared_encoding;

pub(super) fn is_text(options: &FormatOptions) -> bool {
    match options {
        FormatOptions::Csv(_) => true,
        FormatOptions::File(options) => !FormatEntry::of_kind(options.kind).is_binary,
        _ => false,
    }
}

pub(super) fn stated_compression(options: &FormatOptions) -> Option<Compression> {
    match options {
        FormatOptions::Csv(options) => options.compression,
        FormatOptions::File(options) => options.compression,
        _ => None,
    }
}

pub(super) struct TextInput {
    text: ByteStream,
    buffer: Vec<u8>,
    /// How many bytes of `buffer` have been returned.
    used: usize,
    encoding: &'static Encoding,
    byte_order_mark: Vec<u8>,
}

impl TextInput {
    pub(super) fn open(file: RawContent, options: &FormatOptions) -> Result<TextInput> {
        let content = (file.open)()?;
        let open = || {
            let (mut bytes, mut start) =
                (decompress(file.name, content.into_stream(), stated_compression(options))?, Vec::new());
            (&mut bytes).take(256).read_to_end(&mut start)?;
            let label = match options {
                FormatOptions::Csv(options) => Some(options.encoding),
                FormatOptions::File(options) if options.kind == FileKind::Xml => {
                    options.encoding.or_else(|| declared_encoding(&start))
                }
                FormatOptions::File(options) => options.encoding,
                _ => None,
            };
            let stated = label.and_then(|label| Encoding::for_label(label.as_bytes())).unwrap_or(UTF_8);
            let (encoding, length) = Encoding::for_bom(&start).unwrap_or((stated, 0));
            let byte_order_mark = start[..length].to_vec();
            let text = decode(Box::new(Cursor::new(start).chain(bytes)), encoding.name())?;
            Ok::<_, io::Error>(TextInput { text, buffer: Vec::new(), used: 0, encoding, byte_order_mark })
        };
        open().context(format_args!("cannot read {}", file.name))
    }

    pub(super) fn output<W: Write>(&self, mut bytes: W) -> io::Result<TextOutput<W>> {
        bytes.write_all(&self.byte_order_mark).map(|()| TextOutput { bytes, encoding: self.encoding })
    }

    /// The next line, with its line end.
    pub(super) fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let line = self.take_through(|rest| {
            let end = memchr::memchr2(b'\n', b'\r', rest)?;
            // A CR may be the first half of a CRLF.
            Some(end + 1 + usize::from(rest[end] == b'\r' && *rest.get(end + 1)? == b'\n'))
        })?;
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    /// Moves past the next occurrence of `text`, and returns what was before it.
    pub(super) fn skip_to(&mut self, text: &str) -> io::Result<Option<Vec<u8>>> {
        let taken = self.take_through(|rest| Some(memmem::find(rest, text.as_bytes())? + text.len()))?;
        Ok(taken.strip_suffix(text.as_bytes()).map(<[u8]>::to_vec))
    }

    pub(super) fn rest(&mut self) -> io::Result<Vec<u8>> {
        self.take_through(|_| None)
    }

    /// Reads until `length` finds the end of something, or the text ends.
    fn take_through(&mut self, length: impl Fn(&[u8]) -> Option<usize>) -> io::Result<Vec<u8>> {
        let length = loop {
            if let Some(length) = length(&self.buffer[self.used..]) {
                break length;
            }
            self.buffer.drain(..std::mem::take(&mut self.used));
            let wanted = self.buffer.len().max(BLOCK_BYTES) as u64;
            if (&mut self.text).take(wanted).read_to_end(&mut self.buffer)? == 0 {
                break self.buffer.len();
            }
        };
        self.used += length;
        Ok(self.buffer[self.used - length..self.used].to_vec())
    }
}

pub(super) struct TextOutput<W> {
    bytes: W,
    encoding: &'static Encoding,
}

impl<W: Write> TextOutput<W> {
    /// `text` has only whole characters.
    pub(super) fn write(&mut self, text: &[u8]) -> io::Result<()> {
        if self.encoding == UTF_8 {
            return self.bytes.write_all(text);
        }
        let text = String::from_utf8_lossy(text);
        // The library only decodes UTF-16.
        let to_bytes = match self.encoding {
            encoding if encoding == UTF_16LE => u16::to_le_bytes,
            encoding if encoding == UTF_16BE => u16::to_be_bytes,
            encoding => return self.bytes.write_all(&encoding.encode(&text).0),
        };
        self.bytes.write_all(&Vec::from_iter(text.encode_utf16().flat_map(to_bytes)))
    }
}
