//! Reads a copy that `disk_copy.rs` has made, or is still making, without waiting for the disk.

use std::fs;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

/// Each block of this size has a checksum.
pub(super) const BLOCK_BYTES: usize = 64 << 10;

/// The file from which a copy is made, as it was then.
#[derive(Debug)]
pub(super) struct Original {
    pub(super) path: PathBuf,
    pub(super) size: u64,
    pub(super) checksums: Vec<u64>,
    /// Locked until the copy is complete or has failed.
    pub(super) copying: Arc<RwLock<()>>,
}

impl Original {
    fn wait_for_copy(&self) {
        drop(self.copying.read());
    }
}

/// The bytes of a copy, read from its original wherever that is unchanged. Reading blocks.
#[derive(Clone)]
pub(crate) struct CopiedFile {
    original: Arc<Original>,
    source: Arc<Mutex<fs::File>>,
    copy: Arc<Path>,
    position: u64,
}

impl CopiedFile {
    pub(super) fn open(original: Arc<Original>, copy: &Path) -> Option<CopiedFile> {
        // Opening a named pipe would wait for a writer.
        let Some(Ok(source)) = original.path.is_file().then(|| fs::File::open(&original.path)) else {
            original.wait_for_copy();
            return None;
        };
        Some(CopiedFile { original, source: Arc::new(Mutex::new(source)), copy: copy.into(), position: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.original.size
    }

    pub(crate) fn stream(&self) -> impl Read + Send + use<> {
        BufReader::with_capacity(BLOCK_BYTES, self.clone())
    }

    pub(crate) fn range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let start = range.start - range.start % BLOCK_BYTES as u64;
        let end = range.end.next_multiple_of(BLOCK_BYTES as u64).min(self.original.size).max(range.end);
        let mut bytes = vec![0; (end - start) as usize];
        self.read_blocks(start, &mut bytes)?;
        Ok(Bytes::from(bytes).slice((range.start - start) as usize..(range.end - start) as usize))
    }

    fn read_blocks(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        let read =
            |file: &mut fs::File, bytes: &mut [u8]| file.seek(SeekFrom::Start(start)).and(file.read_exact(bytes));
        let source = &mut *self.source.lock().unwrap_or_else(PoisonError::into_inner);
        let checksums = self.original.checksums.iter().skip((start / BLOCK_BYTES as u64) as usize).copied();
        let checksums = checksums.take(bytes.len().div_ceil(BLOCK_BYTES));
        if read(source, bytes).is_ok() && bytes.chunks(BLOCK_BYTES).map(xxh3_64).eq(checksums) {
            return Ok(());
        }
        self.original.wait_for_copy();
        read(&mut fs::File::open(&self.copy)?, bytes)
    }
}

impl Read for CopiedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position;
        // `BufReader` usually asks for whole blocks, but its `read_to_end` asks for any number of bytes.
        let is_aligned = start.is_multiple_of(BLOCK_BYTES as u64) && buffer.len() >= BLOCK_BYTES;
        let wanted = if is_aligned { buffer.len() - buffer.len() % BLOCK_BYTES } else { buffer.len() };
        let end = self.original.size.min(start + wanted as u64);
        let buffer = &mut buffer[..(end - start) as usize];
        if is_aligned {
            self.read_blocks(start, buffer)?;
        } else {
            buffer.copy_from_slice(&self.range(start..end)?);
        }
        self.position = end;
        Ok(buffer.len())
    }
}
