//! Reads the header of a container file, and decompresses its blocks.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Cursor, Read};

use super::datum::{MAX_RECORD_VALUES, read_long};
use super::error::AvroError;
use super::schema::AvroSchema;
use crate::connect::format::compression::xz_decoder;
use crate::connect::format::seekable::Seekable;

const MAGIC: [u8; 4] = *b"Obj\x01";
const MAX_BLOCK_BYTES: u64 = 512 << 20;

type Decompress = fn(Vec<u8>) -> Result<Vec<u8>, AvroError>;

pub(super) struct Block {
    pub(super) bytes: Vec<u8>,
    pub(super) records: u64,
}

pub(super) struct Container {
    input: BufReader<Seekable>,
    decompress: Decompress,
    /// These bytes follow the header and each block.
    marker: [u8; 16],
}

impl Container {
    pub(super) fn open(file: Seekable) -> Result<(AvroSchema, Container), AvroError> {
        let mut container = Container { input: BufReader::new(file), decompress: Ok, marker: [0; 16] };
        if !container.input.fill_buf()?.starts_with(&MAGIC) {
            return Err(AvroError::NotAvro);
        }
        container.input.consume(MAGIC.len());
        let metadata = container.metadata()?;
        container.marker = container.fixed()?;
        container.decompress = codec(metadata.get(&b"avro.codec"[..]).map_or(&b"null"[..], Vec::as_slice))?;
        Ok((AvroSchema::parse(metadata.get(&b"avro.schema"[..]).ok_or(AvroError::InvalidSchema)?)?, container))
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Block>, AvroError> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (records, stored) = (self.long()?.cast_unsigned(), self.bytes()?);
        if self.fixed()? != self.marker {
            return Err(AvroError::DamagedBlock);
        }
        let bytes = (self.decompress)(stored)?;
        // Only a record of nothing but nulls takes no bytes.
        if records > bytes.len().max(MAX_RECORD_VALUES) as u64 {
            return Err(AvroError::DamagedBlock);
        }
        Ok(Some(Block { bytes, records }))
    }

    fn metadata(&mut self) -> Result<HashMap<Vec<u8>, Vec<u8>>, AvroError> {
        let mut metadata = HashMap::new();
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(metadata);
            } else if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                metadata.insert(self.bytes()?, self.bytes()?);
            }
        }
    }

    fn long(&mut self) -> Result<i64, AvroError> {
        read_long(|| self.fixed().map(|[byte]| byte))
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], AvroError> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn bytes(&mut self) -> Result<Vec<u8>, AvroError> {
        let (length, mut bytes) = (u64::try_from(self.long()?).map_err(|_| AvroError::DamagedBlock)?, Vec::new());
        if length > self.input.get_ref().size() {
            return Err(AvroError::Truncated);
        } else if length > MAX_BLOCK_BYTES {
            return Err(AvroError::BlockTooLarge);
        }
        bytes.resize(length as usize, 0);
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

fn codec(name: &[u8]) -> Result<Decompress, AvroError> {
    Ok(match name {
        b"null" => Ok,
        b"deflate" => |stored| read_all(flate2::bufread::DeflateDecoder::new(&*stored)),
        b"snappy" => snappy,
        b"zstandard" => |stored| read_all(zstd::Decoder::with_buffer(&*stored)?),
        b"bzip2" => |stored| read_all(bzip2::bufread::BzDecoder::new(&*stored)),
        b"xz" => |stored| read_all(xz_decoder(Cursor::new(stored))?),
        other => return Err(AvroError::UnsupportedCodec(String::from_utf8_lossy(other).into_owned())),
    })
}

fn read_all(decoder: impl Read) -> Result<Vec<u8>, AvroError> {
    let mut plain = Vec::new();
    decoder.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut plain).map_err(|_| AvroError::DamagedBlock)?;
    if plain.len() as u64 > MAX_BLOCK_BYTES { Err(AvroError::BlockTooLarge) } else { Ok(plain) }
}

/// The compressed bytes are followed by the CRC-32 of the plain ones.
fn snappy(stored: Vec<u8>) -> Result<Vec<u8>, AvroError> {
    let (stored, checksum) = stored.split_last_chunk().ok_or(AvroError::DamagedBlock)?;
    if snap::raw::decompress_len(stored).is_ok_and(|length| length as u64 > MAX_BLOCK_BYTES) {
        return Err(AvroError::BlockTooLarge);
    }
    let plain = snap::raw::Decoder::new().decompress_vec(stored).map_err(|_| AvroError::DamagedBlock)?;
    let mut found = flate2::Crc::new();
    found.update(&plain);
    if found.sum() == u32::from_be_bytes(*checksum) { Ok(plain) } else { Err(AvroError::DamagedBlock) }
}
