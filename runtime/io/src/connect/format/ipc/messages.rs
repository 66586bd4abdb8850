//! Finds the messages of an Arrow stream or file. The library's own readers allocate whatever length a file states,
//! so a damaged file would abort the process. Here each length is checked first.

use std::io;

use arrow::buffer::Buffer;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::{Message, root_as_footer, root_as_message};
use bytes::Bytes;

use crate::connect::format::seekable::Seekable;

/// A file starts and ends with this.
const MAGIC: &[u8] = b"ARROW1";

/// Since Arrow 0.15, this comes before the length of each message.
const CONTINUATION: u32 = u32::MAX;

const MAX_BATCH_BYTES: u64 = 4 << 30;

/// Each message completes "this cannot be read as Arrow (…)".
#[derive(Debug, thiserror::Error)]
pub(super) enum IpcError {
    #[error(transparent)]
    Decoder(#[from] ArrowError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it does not start with a schema")]
    NoSchema,
    #[error("it ends too early")]
    Truncated,
    #[error("its structure is inconsistent")]
    Inconsistent,
    #[error("more bytes follow the end of its stream")]
    TrailingBytes,
    #[error("its numbers are big-endian")]
    BigEndian,
    #[error("a record batch has more than 4 GiB")]
    BatchTooLarge,
}

/// A record batch or a dictionary.
pub(super) struct StoredMessage {
    header: Bytes,
    pub(super) body: Buffer,
}

impl StoredMessage {
    pub(super) fn header(&self) -> Result<Message<'_>, IpcError> {
        root_as_message(&self.header).map_err(|_| IpcError::Inconsistent)
    }

    /// Each compressed buffer starts with its length when decompressed, or with -1 if it is stored as it is.
    fn check_decompressed_size(&self) -> Result<(), IpcError> {
        let header = self.header()?;
        let batch = header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data());
        let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        let mut total = 0_u64;
        for buffer in buffers.iter().flatten().filter(|buffer| buffer.length() != 0) {
            let start = self.body.get(buffer.offset() as usize..).and_then(<[u8]>::first_chunk);
            let length = i64::from_le_bytes(*start.ok_or(IpcError::Inconsistent)?);
            total = total.saturating_add(length.max(0).cast_unsigned());
        }
        if total > MAX_BATCH_BYTES { Err(IpcError::BatchTooLarge) } else { Ok(()) }
    }
}

pub(super) struct Messages {
    file: Seekable,
    position: u64,
    /// For the file format, the offsets of the remaining messages.
    listed: Option<std::vec::IntoIter<u64>>,
}

impl Messages {
    pub(super) fn open(file: Seekable) -> Result<(Schema, Messages), IpcError> {
        let mut messages = Messages { file, position: 0, listed: None };
        let start = messages.file.range(0, messages.file.size().min(MAGIC.len() as u64))?;
        let schema = if start == MAGIC {
            messages.read_footer()?
        } else {
            let first = messages.read_message().ok().flatten().ok_or(IpcError::NoSchema)?;
            schema(first.header()?.header_as_schema())?
        };
        Ok((schema, messages))
    }

    pub(super) fn next_message(&mut self) -> Result<Option<StoredMessage>, IpcError> {
        if let Some(listed) = &mut self.listed {
            let Some(offset) = listed.next() else { return Ok(None) };
            self.position = offset;
            return self.read_message()?.ok_or(IpcError::Inconsistent).map(Some);
        }
        match self.read_message()? {
            None if self.position < self.file.size() => Err(IpcError::TrailingBytes),
            message => Ok(message),
        }
    }

    fn read_footer(&mut self) -> Result<Schema, IpcError> {
        let end = self.file.size().checked_sub(4 + MAGIC.len() as u64).ok_or(IpcError::Truncated)?;
        self.position = end;
        let length = self.read_length()?.into();
        if self.read(MAGIC.len() as u64)? != MAGIC {
            return Err(IpcError::Truncated);
        }
        let footer = self.file.range(end.checked_sub(length).ok_or(IpcError::Inconsistent)?, length)?;
        let footer = root_as_footer(&footer).map_err(|_| IpcError::Inconsistent)?;
        let blocks = [footer.dictionaries(), Some(footer.recordBatches().ok_or(IpcError::Inconsistent)?)];
        let offsets = blocks.into_iter().flatten().flatten().map(|block| block.offset().cast_unsigned());
        self.listed = Some(Vec::from_iter(offsets).into_iter());
        schema(footer.schema())
    }

    /// A stream ends with a length of 0, or simply after its last message.
    fn read_message(&mut self) -> Result<Option<StoredMessage>, IpcError> {
        if self.position == self.file.size() {
            return Ok(None);
        }
        let header = match self.read_length()? {
            CONTINUATION => self.read_length()?,
            length => length,
        };
        if header == 0 {
            return Ok(None);
        }
        let mut message = StoredMessage { header: self.read(header.into())?, body: Buffer::default() };
        let length = u64::try_from(message.header()?.bodyLength()).map_err(|_| IpcError::Inconsistent)?;
        message.body = self.read(length)?.into();
        message.check_decompressed_size()?;
        Ok(Some(message))
    }

    fn read_length(&mut self) -> Result<u32, IpcError> {
        self.read(4)?.first_chunk().copied().map(u32::from_le_bytes).ok_or(IpcError::Truncated)
    }

    fn read(&mut self, length: u64) -> Result<Bytes, IpcError> {
        if self.position.saturating_add(length) > self.file.size() {
            return Err(IpcError::Truncated);
        } else if length > MAX_BATCH_BYTES {
            return Err(IpcError::BatchTooLarge);
        }
        let bytes = self.file.range(self.position, length)?;
        self.position += length;
        Ok(bytes)
    }
}

fn schema(stored: Option<arrow::ipc::Schema>) -> Result<Schema, IpcError> {
    let stored = stored.ok_or(IpcError::NoSchema)?;
    if stored.endianness().equals_to_target_endianness() { Ok(fb_to_schema(stored)) } else { Err(IpcError::BigEndian) }
}
