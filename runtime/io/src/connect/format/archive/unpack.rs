//! Decompresses one entry, and checks it against the size and the checksum that the archive states.

use std::io::{self, BufRead, Read};

use flate2::CrcReader;
use zip::CompressionMethod;

use super::error::ArchiveError;
use crate::connect::format::compression::{ByteStream, xz_decoder};

pub(super) fn unpack(
    packed: impl BufRead + Send + 'static,
    method: CompressionMethod,
    size: u64,
    checksum: u32,
) -> Result<ByteStream, ArchiveError> {
    let plain: ByteStream = match method {
        CompressionMethod::STORE => Box::new(packed),
        CompressionMethod::DEFLATE => Box::new(flate2::bufread::DeflateDecoder::new(packed)),
        CompressionMethod::BZIP2 => Box::new(bzip2::bufread::BzDecoder::new(packed)),
        CompressionMethod::ZSTD => Box::new(zstd::Decoder::with_buffer(packed).map_err(damaged)?),
        CompressionMethod::XZ => xz_decoder(packed).map_err(damaged)?,
        method => return Err(ArchiveError::UnsupportedMethod { method }),
    };
    Ok(Box::new(CheckedEntry { plain: CrcReader::new(plain), remaining: size, checksum }))
}

fn damaged(cause: impl ToString) -> ArchiveError {
    ArchiveError::DamagedEntry { cause: cause.to_string() }
}

struct CheckedEntry {
    plain: CrcReader<ByteStream>,
    remaining: u64,
    checksum: u32,
}

impl CheckedEntry {
    fn read_checked(&mut self, buffer: &mut [u8]) -> Result<usize, ArchiveError> {
        let length = self.plain.read(buffer).map_err(damaged)?;
        self.remaining =
            self.remaining.checked_sub(length as u64).ok_or_else(|| damaged("it is longer than stated"))?;
        if length == 0 && self.remaining > 0 && !buffer.is_empty() {
            Err(damaged("it is shorter than stated"))
        } else if self.remaining == 0 && self.plain.crc().sum() != self.checksum {
            Err(damaged("its checksum is wrong"))
        } else {
            Ok(length)
        }
    }
}

impl Read for CheckedEntry {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_checked(buffer).map_err(io::Error::other)
    }
}
