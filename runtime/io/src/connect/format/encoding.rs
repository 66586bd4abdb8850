//! Converts a file's bytes from their encoding to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use elt_plan::Compression;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::compression::{ByteStream, decompress};
use super::content::Content;
use super::error::{ReadError, ReadErrorKind};
use crate::base::Cause;

#[derive(Debug, thiserror::Error)]
#[error(
    "these bytes are not {}; set `encoding` to the file's, such as 'windows-1252', or `compression` for an archive",
    .encoding.name()
)]
struct WrongEncoding {
    encoding: &'static Encoding,
}

impl Cause for WrongEncoding {}

pub(super) fn not_utf8(line: u64) -> ReadError {
    ReadError::new(line, WrongEncoding { encoding: UTF_8 }).of_kind(ReadErrorKind::NotUtf8)
}

/// The number of line ends: LF, CRLF, or CR alone.
pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|&found| bytes.get(found + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// The offset of the next line, given the offset of this line's CR or LF.
#[inline]
pub(super) fn after_line_end(bytes: &[u8], end: usize) -> usize {
    if bytes[end..].starts_with(b"\r\n") { end + 2 } else { bytes.len().min(end + 1) }
}

/// Checks that the bytes are UTF-8. `line` is the line on which they start.
pub(super) fn as_text(bytes: &[u8], line: u64) -> Result<&str, ReadError> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| not_utf8(line + count_lines(&bytes[..error.valid_up_to()])))
}

/// Decompresses and decodes a file. If no compression is `stated`, the extension of `name` decides.
pub(super) fn open_text(
    name: &str,
    content: Content,
    stated: Option<Compression>,
    encoding: &str,
) -> Result<ByteStream, ReadError> {
    let text = decompress(name, content.into_stream(), stated).and_then(|bytes| decode(bytes, encoding));
    text.map_err(|error| ReadError::from_library(None, error))
}

/// A byte order mark overrides `encoding`. UTF-8 is not validated here, so that each block can be validated in
/// parallel.
pub(super) fn decode(mut bytes: ByteStream, encoding: &str) -> io::Result<ByteStream> {
    let mut start = Vec::new();
    (&mut bytes).take(3).read_to_end(&mut start)?;
    let stated = Encoding::for_label(encoding.as_bytes()).unwrap_or(UTF_8);
    let (encoding, mark_length) = Encoding::for_bom(&start).unwrap_or((stated, 0));
    let rest = Cursor::new(start.split_off(mark_length)).chain(bytes);
    if encoding == UTF_8 {
        return Ok(Box::new(rest));
    }
    let (input, decoder) = (BufReader::with_capacity(1 << 16, rest), encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Transcoder { input, decoder, output: Cursor::default(), state: TranscoderState::Reading }))
}

struct Transcoder<R> {
    input: R,
    decoder: Decoder,
    output: Cursor<Vec<u8>>,
    state: TranscoderState,
}

enum TranscoderState {
    Reading,
    Ended,
    Malformed,
}

impl<R: BufRead> Read for Transcoder<R> {
    /// Returns all the text before an invalid byte first, so that the caller can report the right line.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty() {
            match self.state {
                TranscoderState::Reading => {}
                TranscoderState::Ended => return Ok(0),
                TranscoderState::Malformed => {
                    return Err(io::Error::other(WrongEncoding { encoding: self.decoder.encoding() }));
                }
            }
            let input = self.input.fill_buf()?;
            let mut output = vec![0; input.len() * 3 + 16];
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(input, &mut output, input.is_empty());
            self.state = match result {
                DecoderResult::Malformed(..) => TranscoderState::Malformed,
                _ if input.is_empty() => TranscoderState::Ended,
                _ => TranscoderState::Reading,
            };
            self.input.consume(read);
            output.truncate(written);
            self.output = Cursor::new(output);
        }
        self.output.read(buffer)
    }
}
