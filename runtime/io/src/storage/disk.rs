//! The local disk as an object store whose writes survive a power cut. `LocalFileSystem` never syncs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tempfile::TempPath;

use super::parts::PART_SIZE;

/// Linux caches a larger write in huge pages, which can take seconds to allocate in a virtual machine.
const WRITE_SIZE: usize = 64 << 10;

/// Ends the name of a file that is still being written. Listings leave out names that end in `#` and digits.
const DRAFT_SUFFIX: &str = "#1";

#[derive(Debug, Default)]
pub(super) struct DurableDisk(LocalFileSystem);

impl std::fmt::Display for DurableDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the local disk")
    }
}

#[async_trait]
impl ObjectStore for DurableDisk {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if matches!(options.mode, PutMode::Update(_)) {
            return self.0.put_opts(location, payload, options).await;
        }
        let target = self.0.path_to_filesystem(location)?;
        blocking(move || {
            let draft = DraftFile::new(target)?;
            draft.write_at(0, &payload)?;
            draft.publish(options.mode == PutMode::Overwrite)
        })
        .await
        .map_err(|error| match error {
            Error::Generic { source, .. }
                if source
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == io::ErrorKind::AlreadyExists) =>
            {
                Error::AlreadyExists { path: location.to_string(), source }
            }
            other => other,
        })
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let target = self.0.path_to_filesystem(location)?;
        Ok(Box::new(DiskUpload { draft: Arc::new(blocking(move || DraftFile::new(target)).await?), length: 0 }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let found = self.0.path_to_filesystem(location)?.metadata().ok();
        // Opening a named pipe would wait for a writer.
        if found.as_ref().is_some_and(|found| !found.is_file() && !found.is_dir()) {
            let cause = "it is a pipe, a socket or a device; save its content to a file";
            return Err(Error::Generic { store: "local", source: cause.into() });
        }
        let mut opened = self.0.get_opts(location, options).await?;
        opened.meta.version = found.as_ref().and_then(super::version::change_time);
        Ok(opened)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // The allocator reuses memory soonest for the thread that asked for it, and blocking threads are often idle.
        let parts =
            ranges.iter().map(|range| (range.clone(), Vec::with_capacity(range.clone().count().min(PART_SIZE))));
        let (path, parts) = (self.0.path_to_filesystem(location)?, Vec::from_iter(parts));
        match blocking(move || read_parts(&path, parts)).await {
            Ok(parts) => Ok(parts),
            // This says what is wrong in the terms of an object store.
            Err(_) => self.0.get_ranges(location, ranges).await,
        }
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        in_order(self.0.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let Some((folder, first)) =
            prefix.zip(offset.filename()).filter(|(folder, _)| offset.parent().as_ref() == Some(folder))
        else {
            return in_order(self.0.list_with_offset(prefix, offset));
        };
        let disk = self.0.clone();
        let with_inner = move |listing: ListResult| {
            let inner = stream::iter(listing.common_prefixes).flat_map(move |folder| disk.list(Some(&folder)));
            stream::iter(listing.objects).map(Ok).chain(inner)
        };
        in_order(self.entries(folder, first).map_ok(with_inner).try_flatten_stream().boxed())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.entries(prefix.unwrap_or(&Path::default()), "").await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}

impl DurableDisk {
    fn entries(&self, prefix: &Path, after: &str) -> impl Future<Output = Result<ListResult>> + use<> {
        // `object_store` converts only the paths of files, so convert that of a file inside the folder.
        let (inner_file, prefix, after) =
            (self.0.path_to_filesystem(&prefix.clone().join("file")), prefix.clone(), after.to_owned());
        async move {
            let folder = inner_file?.with_file_name("");
            blocking(move || super::listing::list(&folder, &prefix, after.as_ref())).await
        }
    }
}

/// Fills each buffer with its range of the file.
fn read_parts(path: &std::path::Path, parts: Vec<(Range<u64>, Vec<u8>)>) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let read = |(range, mut bytes): (Range<u64>, Vec<u8>)| {
        let length = range.end.saturating_sub(range.start);
        file.seek(SeekFrom::Start(range.start))?;
        let is_whole = (&file).take(length).read_to_end(&mut bytes)? as u64 == length && length > 0;
        if is_whole { Ok(bytes.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    };
    parts.into_iter().map(read).collect()
}

/// Removes the drafts that killed runs have left, and returns the size of each. A draft that cannot be removed stays
/// until the next call.
pub(super) fn remove_drafts(folder: &Path, older_than: SystemTime) -> Vec<u64> {
    let Ok(folder) = LocalFileSystem::new().path_to_filesystem(folder) else { return Vec::new() };
    let remove = |entry: walkdir::DirEntry| {
        let name = entry.file_name().to_str()?;
        let found = (name.starts_with(".tmp") && name.ends_with(DRAFT_SUFFIX)).then(|| entry.metadata().ok())??;
        (found.modified().ok()? < older_than && std::fs::remove_file(entry.path()).is_ok()).then_some(found.len())
    };
    walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(remove).collect()
}

/// Sorts a listing by path. Cloud stores list in that order, and the Delta library relies on it.
fn in_order(listing: BoxStream<'static, Result<ObjectMeta>>) -> BoxStream<'static, Result<ObjectMeta>> {
    let sorted = listing.try_collect().map_ok(|mut files: Vec<ObjectMeta>| {
        files.sort_by(|left, right| left.location.cmp(&right.location));
        stream::iter(files.into_iter().map(Ok))
    });
    Box::pin(sorted.try_flatten_stream())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| Error::Generic { store: "local", source: Box::new(error) })
}

/// A file that gets its final name only when it is complete and synced. If it is dropped before that, it is removed.
#[derive(Debug)]
pub(super) struct DraftFile {
    pub(super) file: File,
    target: PathBuf,
    /// The temporary name. Its lock also stops another thread from seeking between a seek and its write.
    name: Mutex<Option<TempPath>>,
}

impl DraftFile {
    pub(super) fn new(target: PathBuf) -> io::Result<DraftFile> {
        let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
        create_folder(folder)?;
        let (file, name) =
            tempfile::Builder::new().suffix(DRAFT_SUFFIX).make_in(folder, |path| File::create_new(path))?.into_parts();
        Ok(DraftFile { file, target, name: Mutex::new(Some(name)) })
    }

    fn write_at(&self, offset: u64, payload: &PutPayload) -> io::Result<()> {
        {
            let _lock = self.name.lock().unwrap_or_else(PoisonError::into_inner);
            (&self.file).seek(SeekFrom::Start(offset))?;
            payload
                .iter()
                .flat_map(|bytes| bytes.chunks(WRITE_SIZE))
                .try_for_each(|bytes| (&self.file).write_all(bytes))?;
        }
        // Syncing each part lets the disk write it while the next part is being produced.
        self.file.sync_data()?;
        let end = offset + payload.content_length() as u64;
        super::page_cache::release(&self.file, end, end);
        Ok(())
    }

    pub(super) fn publish(&self, overwrite: bool) -> io::Result<PutResult> {
        let name = self.name.lock().unwrap_or_else(PoisonError::into_inner).take().ok_or(io::ErrorKind::NotFound)?;
        if overwrite { name.persist(&self.target) } else { name.persist_noclobber(&self.target) }?;
        sync_parent(&self.target)?;
        Ok(PutResult { e_tag: None, version: None })
    }
}

pub(super) fn create_folder(folder: &std::path::Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), create_folder)?;
    match std::fs::create_dir(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if !folder.is_dir() => Err(io::Error::other(format!("{} is not a folder", folder.display()))),
        _ => sync_parent(folder),
    }
}

pub(super) fn sync_parent(path: &std::path::Path) -> io::Result<()> {
    // Windows cannot open a folder to sync it. Its file system's journal protects the folder's entries instead.
    path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[derive(Debug)]
struct DiskUpload {
    draft: Arc<DraftFile>,
    length: u64,
}

#[async_trait]
impl MultipartUpload for DiskUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (draft, offset) = (Arc::clone(&self.draft), self.length);
        self.length += payload.content_length() as u64;
        Box::pin(blocking(move || draft.write_at(offset, &payload)))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let draft = Arc::clone(&self.draft);
        blocking(move || draft.publish(true)).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.draft.name.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(())
    }
}
