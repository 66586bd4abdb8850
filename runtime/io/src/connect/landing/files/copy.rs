//! Reads a source file, to hash it or to copy it into the raw zone.

use std::io::Read;
use std::time::Instant;

use chrono::{DateTime, Utc};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use crate::base::{Cancellation, Cause, Context, ErrorKind, Progress, Result, elapsed_ms, unique_name};
use crate::connect::source::ListedFile;
use crate::lake::raw::LandedFile;
use crate::storage::{CopiedContent, CopyWatcher, DiskCopy, File, Folder, PART_SIZE};

/// Another program is working on the file. A retry lists the source again.
#[derive(Debug, thiserror::Error)]
enum UnstableFileError {
    #[error("{file} changed while it was being read, and can land only once it is complete")]
    Changed { file: String },
    #[error("{file} was removed before it could be read")]
    Removed { file: String },
}

impl Cause for UnstableFileError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Transient
    }
}

pub(super) async fn hash_file(source: &ListedFile) -> Result<String> {
    let start = Instant::now();
    tracing::debug!(bytes = source.size, "hashing a source file");
    let (_, bytes) = open(source).await?;
    let hash =
        tokio::task::spawn_blocking(move || blake3::Hasher::new().update_reader(bytes).map(|hasher| hasher.finalize()));
    let hash = hash.await?.context(format_args!("cannot read {}", source.file))?;
    tracing::debug!(bytes = source.size, elapsed_ms = elapsed_ms(start), "source file hashed");
    Ok(hash.to_string())
}

/// Copies a file into a stream's `folder`, under a new unique name. No manifest lists the copy yet.
///
/// `on_readable` is called if this process can read the copy before it is complete.
pub(super) async fn copy_file(
    source: &ListedFile,
    folder: &Folder,
    now: DateTime<Utc>,
    progress: &Progress,
    cancel: &Cancellation,
    on_readable: Option<Box<dyn FnOnce(LandedFile) + Send>>,
) -> Result<LandedFile> {
    let start = Instant::now();
    tracing::debug!(bytes = source.size, "copying a source file");
    let path = format!("{}/{}-{}", now.format("%Y/%m/%d"), unique_name(), safe_name(&source.name));
    let target = folder.file(&path)?;
    let (before, bytes) = cancel.run(open(source)).await?;
    let (from, to, progress, cancel) = (source.file.clone(), target.clone(), progress.clone(), cancel.clone());
    let version = source.file.store.version_of(&before);
    let listed = LandedFile { name: source.name.clone(), path, version: version.clone(), ..LandedFile::default() };
    let landed = move |CopiedContent { size, hash }| LandedFile { size, blake3: hash.to_string(), ..listed.clone() };
    let span = tracing::Span::current();
    let copy = move || -> Result<Option<LandedFile>> {
        let _entered = span.enter();
        let watcher = |bytes| {
            progress.advance(bytes);
            cancel.check()
        };
        let on_readable = |content| on_readable.into_iter().for_each(|call| call(landed(content)));
        Ok(match from.copy_within_disk(&to, &watcher, on_readable)? {
            DiskCopy::NotApplicable => Some(landed(copy_in_parts(bytes, before.size, &from, &to, &watcher)?)),
            DiskCopy::Changed => None,
            DiskCopy::Done(content) => Some(landed(content)),
        })
    };
    let copied = tokio::task::spawn_blocking(copy).await??;
    // The file may be gone by now. The copy is still good if it has the expected size.
    let after = source.file.store.head(&source.file.path).await;
    let after = after.inspect_err(|_| tracing::debug!("cannot check the source file's version after the copy"));
    let has_changed = after.is_ok_and(|after| source.file.store.version_of(&after) != version);
    let Some(landed) = copied.filter(|landed| landed.size == before.size && !has_changed) else {
        target.discard().await;
        return Err(UnstableFileError::Changed { file: source.file.to_string() }.into());
    };
    tracing::debug!(bytes = landed.size, elapsed_ms = elapsed_ms(start), "source file copied");
    Ok(landed)
}

/// A file may have been removed since it was listed. That is a transient error, since the next listing will not have
/// it.
async fn open(source: &ListedFile) -> Result<(ObjectMeta, Box<dyn Read + Send>)> {
    match source.file.open().await {
        Err(_) if !source.file.exists().await? => {
            Err(UnstableFileError::Removed { file: source.file.to_string() }.into())
        }
        opened => opened,
    }
}

fn copy_in_parts(
    mut bytes: impl Read,
    expected_size: u64,
    from: &File,
    to: &File,
    watcher: CopyWatcher,
) -> Result<CopiedContent> {
    let (runtime, mut writer, mut hasher) = (tokio::runtime::Handle::current(), to.writer(), blake3::Hasher::new());
    loop {
        let mut part = Vec::with_capacity(expected_size.min(PART_SIZE as u64) as usize);
        let length =
            (&mut bytes).take(PART_SIZE as u64).read_to_end(&mut part).context(format_args!("cannot read {from}"))?;
        hasher.update(&part);
        watcher(length as u64)?;
        runtime.block_on(writer.put(part.into())).context(format_args!("cannot write {to}"))?;
        if length < PART_SIZE {
            runtime.block_on(writer.shutdown()).context(format_args!("cannot write {to}"))?;
            return Ok(CopiedContent { size: hasher.count(), hash: hasher.finalize() });
        }
    }
}

/// The last 100 characters of a file's name, reduced to those that every store and file system accepts.
fn safe_name(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name);
    let safe =
        name.replace(|character: char| !character.is_ascii_alphanumeric() && !matches!(character, '.' | '-'), "_");
    safe[safe.len().saturating_sub(100)..].to_owned()
}
