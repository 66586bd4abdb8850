//! A file in a store.

use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt};

use super::page_cache::OnePass;
use super::parts::{BlockingReader, PART_SIZE};
use super::store::Store;
use crate::base::{Context, Result, elapsed_ms};

#[derive(Clone, Debug)]
pub struct File {
    pub store: Store,
    pub path: Path,
}

impl File {
    /// Reads the whole file. Returns `None` if it does not exist.
    pub async fn read(&self) -> Result<Option<Bytes>> {
        let start = Instant::now();
        let bytes = match async { self.store.get(&self.path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            bytes => bytes.context(format_args!("cannot read {self}"))?,
        };
        tracing::trace!(bytes = bytes.len(), elapsed_ms = elapsed_ms(start), "read a file");
        Ok(Some(bytes))
    }

    /// The file appears only when the writer is shut down, so no reader sees a part of it.
    pub fn writer(&self) -> BufWriter {
        // A disk takes each part while the next is produced, so smaller ones leave less to wait for at the end.
        let part_size = if self.store.local_path(&self.path).is_some() { PART_SIZE / 4 } else { PART_SIZE };
        BufWriter::with_capacity(Arc::clone(&self.store), self.path.clone(), part_size).with_max_concurrency(4)
    }

    /// The returned reader blocks, so use it on a blocking thread.
    pub async fn open(&self) -> Result<(ObjectMeta, Box<dyn Read + Send>)> {
        let (meta, reader): (_, Box<dyn Read + Send>) = if let Some(server) = &self.store.sftp {
            let found = server.get_settled(&self.path).await.context(format_args!("cannot read {self}"))?;
            (found.meta.clone(), Box::new(BlockingReader::new(found.into_stream())))
        } else if self.store.is_remote() {
            let meta = self.store.head(&self.path).await.context(format_args!("cannot read {self}"))?;
            let reader = BlockingReader::in_parts(Arc::clone(&self.store), self.path.clone(), &meta);
            (meta, Box::new(reader))
        } else {
            let found = self.store.get(&self.path).await.context(format_args!("cannot read {self}"))?;
            match found.payload {
                GetResultPayload::File(file, _) => (found.meta, Box::new(OnePass::new(file, 0))),
                GetResultPayload::Stream(stream) => (found.meta, Box::new(BlockingReader::new(stream))),
            }
        };
        tracing::trace!(bytes = meta.size, "opened a file");
        Ok((meta, reader))
    }

    pub async fn head(&self) -> Result<Option<ObjectMeta>> {
        match self.store.head(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).context(format_args!("cannot read {self}")),
        }
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.head().await?.is_some())
    }

    /// Removes a file that nothing refers to. A failure is only logged, since the file does no harm.
    pub async fn discard(&self) {
        if let Err(error) = self.remove().await {
            tracing::trace!(kind = ?error.kind(), "could not remove an unused file");
        }
    }

    pub async fn remove(&self) -> Result<()> {
        match self.store.delete(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.context(format_args!("cannot remove {self}")),
        }
    }
}

impl fmt::Display for File {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.store.root, self.path)
    }
}
