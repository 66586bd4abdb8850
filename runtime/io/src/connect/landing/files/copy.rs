//! Reads a source file, to hash it or to copy it into the raw zone.

use std::io::Read;
use std::time::Instant;

use chrono::{DateTime, Utc};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use crate::base::{Cancellation, Cause, Context, ErrorKind, Progress, Result, elapsed_ms, unique_name};
use crate::connect::source::ListedFile;
use crate::lake::raw::LandedFile;
use crate::storage::{File, Folder, PART_SIZE};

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
pub(super) async fn copy_file(
    source: &ListedFile,
    folder: &Folder,
    now: DateTime<Utc>,
    progress: &Progress,
    cancel: &Cancellation,
) -> Result<LandedFile> {
    let start = Instant::now();
    tracing::debug!(bytes = source.size, "copying a source file");
    let path = format!("{}/{}-{}", now.format("%Y/%m/%d"), unique_name(), safe_name(&source.name));
    let target = folder.file(&path)?;
    let (before, bytes) = cancel.run(open(source)).await?;
    let (from, to, progress, cancel) = (source.file.clone(), target.clone(), progress.clone(), cancel.clone());
    let span = tracing::Span::current();
    let copy = move || span.in_scope(|| copy_and_hash(bytes, before.size, &from, &to, &progress, &cancel));
    let (size, blake3) = tokio::task::spawn_blocking(copy).await??;
    // The file may be gone by now. The copy is still good if it has the expected size.
    let after = source.file.store.head(&source.file.path).await;
    let after = after.inspect_err(|_| tracing::debug!("cannot check the source file's version after the copy"));
    let version = source.file.store.version_of(&before);
    if size != before.size || after.is_ok_and(|after| source.file.store.version_of(&after) != version) {
        target.discard().await;
        return Err(UnstableFileError::Changed { file: source.file.to_string() }.into());
    }
    tracing::debug!(bytes = size, elapsed_ms = elapsed_ms(start), "source file copied");
    Ok(LandedFile { name: source.name.clone(), path, size, blake3, version, ..LandedFile::default() })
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

fn copy_and_hash(
    bytes: impl Read,
    expected_size: u64,
    from: &File,
    to: &File,
    progress: &Progress,
    cancel: &Cancellation,
) -> Result<(u64, String)> {
    let mut hasher = blake3::Hasher::new();
    let mut inspect = |part: &[u8]| {
        hasher.update(part);
        progress.advance(part.len() as u64);
        cancel.check()
    };
    if !from.copy_within_disk(to, &mut inspect)? {
        copy_in_parts(bytes, expected_size, from, to, &mut inspect)?;
    }
    Ok((hasher.count(), hasher.finalize().to_string()))
}

fn copy_in_parts(
    mut bytes: impl Read,
    expected_size: u64,
    from: &File,
    to: &File,
    inspect: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (runtime, mut writer) = (tokio::runtime::Handle::current(), to.writer());
    loop {
        let mut part = Vec::with_capacity(expected_size.min(PART_SIZE as u64) as usize);
        let length =
            (&mut bytes).take(PART_SIZE as u64).read_to_end(&mut part).context(format_args!("cannot read {from}"))?;
        inspect(&part)?;
        runtime.block_on(writer.put(part.into())).context(format_args!("cannot write {to}"))?;
        if length < PART_SIZE {
            return runtime.block_on(writer.shutdown()).context(format_args!("cannot write {to}"));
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
