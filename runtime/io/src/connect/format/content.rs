//! A file's bytes, which a format reads either as a stream or with random access.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use arrow::buffer::BooleanBuffer;
use bytes::{Buf, Bytes};
use elt_plan::Compression;
use object_store::GetOptions;

use super::compression::{compression_of, decompress, refuse_archive};
use super::delta_file::DeltaFile;
use super::error::ReadError;
use super::seekable::{FetchRange, Seekable};
use crate::base::{Context, Error, elapsed_ms};
use crate::storage::File;

/// Small random reads are served from cached blocks. A request to a cloud is far slower than one to a disk, so its
/// blocks are larger.
const DISK_BLOCK_BYTES: u64 = 64 << 10;
const CLOUD_BLOCK_BYTES: u64 = 4 << 20;

type ByteCounter = Arc<dyn Fn(u64) + Send + Sync>;

/// Keeps the store's first error while a file is read. A decoder would keep only that error's text, and report it as
/// damage in the file. So callers check this before they report a decoder's error.
#[derive(Clone, Default)]
pub struct StoreFailure(Arc<OnceLock<Error>>);

impl StoreFailure {
    pub fn get(&self) -> Option<Error> {
        self.0.get().cloned()
    }

    fn record<T>(&self, file: &File, read: Result<T, impl std::error::Error + 'static>) -> io::Result<T> {
        let read = read.context(format_args!("cannot read {file}"));
        read.map_err(|error| io::Error::other(self.0.get_or_init(|| error).clone()))
    }
}

/// Streams a remote file, and records any failure of the download.
struct Download {
    stream: Box<dyn Read + Send>,
    file: File,
    failure: StoreFailure,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.failure.record(&self.file, self.stream.read(buffer))
    }
}

/// The bytes of one file. Reading them blocks.
pub struct Content {
    stream: Box<dyn Read + Send>,
    /// `None` if the bytes can only be read in order.
    fetch: Option<FetchRange>,
    size: u64,
    block_size: u64,
    watcher: ByteCounter,
    failure: StoreFailure,
    /// For a file of a Delta table, what the table's log says about it.
    pub(super) delta: Option<DeltaFile>,
    /// When the file's batch was loaded, in microseconds since 1970. `None` for the file of an external.
    pub(super) loaded_at: Option<i64>,
    /// For a Parquet file that landed from a database, the rows to read.
    pub(super) selection: Option<BooleanBuffer>,
}

impl Content {
    pub async fn stored(file: &File) -> Result<Content, Error> {
        if let Some(copied) = file.as_copied() {
            let (content, file) = (Content::streamed(Box::new(copied.stream()), copied.size()), file.clone());
            let failure = content.failure();
            let fetch: FetchRange = Box::new(move |range| failure.record(&file, copied.range(range)));
            return Ok(Content { fetch: Some(fetch), ..content });
        }
        let ((meta, mut stream), failure) = (file.open().await?, StoreFailure::default());
        if file.store.is_remote() {
            stream = Box::new(Download { stream, file: file.clone(), failure: failure.clone() });
        }
        let block_size = if file.store.is_remote() { CLOUD_BLOCK_BYTES } else { DISK_BLOCK_BYTES };
        let (file, first_failure, runtime) = (file.clone(), failure.clone(), tokio::runtime::Handle::current());
        let fetch = Box::new(move |range| {
            let options = GetOptions::new().with_range(Some(range)).with_if_match(meta.e_tag.clone());
            let bytes = runtime.block_on(async { file.store.get_opts(&file.path, options).await?.bytes().await });
            first_failure.record(&file, bytes)
        });
        Ok(Content {
            stream,
            fetch: Some(fetch),
            size: meta.size,
            block_size,
            watcher: Arc::new(|_| {}),
            failure,
            delta: None,
            loaded_at: None,
            selection: None,
        })
    }

    pub fn in_memory(bytes: Bytes) -> Content {
        let streamed = Content::streamed(Box::new(bytes.clone().reader()), bytes.len() as u64);
        let fetch: FetchRange = Box::new(move |range| Ok(bytes.slice(range.start as usize..range.end as usize)));
        Content { fetch: Some(fetch), ..streamed }
    }

    pub(super) fn streamed(stream: Box<dyn Read + Send>, size: u64) -> Content {
        Content {
            stream,
            size,
            fetch: None,
            block_size: DISK_BLOCK_BYTES,
            failure: StoreFailure::default(),
            watcher: Arc::new(|_| {}),
            delta: None,
            loaded_at: None,
            selection: None,
        }
    }

    /// Calls `watcher` with the number of bytes after each read.
    pub fn watched(self, watcher: ByteCounter) -> Content {
        Content { watcher, ..self }
    }

    pub fn in_delta_table(self, delta: DeltaFile) -> Content {
        Content { delta: Some(delta), ..self }
    }

    pub fn loaded_at(self, loaded_at: Option<i64>) -> Content {
        Content { loaded_at, ..self }
    }

    pub fn selecting(self, selection: Option<BooleanBuffer>) -> Content {
        Content { selection, ..self }
    }

    pub fn failure(&self) -> StoreFailure {
        self.failure.clone()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn into_stream(self) -> Box<dyn Read + Send> {
        Box::new(CountingReader(self.stream, self.watcher))
    }

    pub fn into_seekable(self, name: &str, stated: Option<Compression>) -> Result<Seekable, ReadError> {
        refuse_archive(name, stated).map_err(|error| ReadError::from_library(None, error))?;
        self.into_random_access(name, stated)
    }

    /// A compressed file has no random access, so it is first decompressed into a temporary file. So is an entry of an
    /// archive.
    pub(super) fn into_random_access(mut self, name: &str, stated: Option<Compression>) -> Result<Seekable, ReadError> {
        let compression = stated.unwrap_or_else(|| compression_of(name));
        if let Some(fetch) = self.fetch.take().filter(|_| compression == Compression::None) {
            let Content { size, block_size, watcher, .. } = self;
            let fetch = Box::new(move |range| fetch(range).inspect(|bytes| watcher(bytes.len() as u64)));
            return Ok(Seekable::new(fetch, size, block_size));
        }
        let unpack = || {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut decompress(name, self.into_stream(), Some(compression))?, &mut file)
                .map(|size| (Mutex::new(file), size))
        };
        let start = Instant::now();
        let (file, size) = unpack().map_err(|error| ReadError::from_library(None, error))?;
        tracing::debug!(bytes = size, elapsed_ms = elapsed_ms(start), "decompressed a file to temporary space");
        let fetch = Box::new(move |range: Range<u64>| {
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes).map(|()| bytes.into())
        });
        Ok(Seekable::new(fetch, size, DISK_BLOCK_BYTES))
    }
}

struct CountingReader<R>(R, ByteCounter);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| self.1(length as u64))
    }
}
