//! Writes a file to raw without its erased records.

use chrono::{DateTime, Utc};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::copy::copy_file;
use crate::base::{Cancellation, Context, Progress, Result, TemporaryFolder};
use crate::connect::format::{Content, FoundRecords, Placeholders, RawContent, RecordEraser};
use crate::connect::source::ListedFile;
use crate::lake::raw::{LandedFile, Original, masked_name};
use crate::storage::{File, Folder};

/// A file of a batch, which is in raw or is about to land.
pub(crate) struct ErasedFile<'a> {
    pub(crate) eraser: &'a RecordEraser,
    pub(crate) landed: &'a LandedFile,
    pub(crate) stored: File,
    pub(crate) loaded_at: DateTime<Utc>,
    pub(crate) cancel: &'a Cancellation,
}

impl ErasedFile<'_> {
    /// Calls `work`, which may block, with the file's content.
    pub(crate) fn with_content<T>(&self, work: impl FnOnce(RawContent) -> Result<T>) -> Result<T> {
        block_in_place(|| work(RawContent { name: &self.landed.name, open: &|| self.content(&self.stored) }))
    }

    fn content(&self, file: &File) -> Result<Content> {
        self.cancel.check()?;
        Ok(Handle::current().block_on(Content::stored(file))?.loaded_at(Some(self.loaded_at.timestamp_micros())))
    }

    /// Copies it into the stream's `folder` without the records that were `found`, and without erased values in its
    /// name.
    pub(crate) async fn copy_without(&self, found: &FoundRecords, folder: &Folder) -> Result<LandedFile> {
        let (landed, erased) = (self.landed, self.eraser.erased());
        let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
        let name = masked_name(erased, &landed.name);
        let mut source = ListedFile::temporary(name.clone(), self.stored.clone());
        let mut file =
            LandedFile { name, each: landed.each.as_ref().map(|each| masked_name(erased, each)), ..landed.clone() };
        if found.count() > 0 {
            source.file = Folder::temporary(&temporary)?.file("rewritten")?;
            let wanted = if landed.rows.is_some() { Placeholders::Always } else { Placeholders::ForLines };
            let (path, reopen) = (temporary.path().join("rewritten"), || self.content(&source.file));
            let outcome = self.with_content(|content| self.eraser.rewrite(content, (found, wanted), &path, &reopen))?;
            file.skip_records(outcome.placeholders);
            file.original.get_or_insert_with(|| Original { size: landed.size, blake3: landed.blake3.clone() });
            source.name.extend(outcome.extension.map(|extension| format!(".{extension}")));
        }
        let copy = copy_file(&source, folder, self.loaded_at, &Progress::ignored(), self.cancel, None).await?;
        Ok(LandedFile { path: copy.path, size: copy.size, blake3: copy.blake3, ..file })
    }
}

/// As `copy_file`, for a stream with erased values. The file is checked in a temporary folder, so that they never reach
/// raw, and so that it cannot change after the check.
pub(super) async fn copy_checked(
    (source, eraser): (&ListedFile, &RecordEraser),
    folder: &Folder,
    now: DateTime<Utc>,
    progress: &Progress,
    cancel: &Cancellation,
) -> Result<LandedFile> {
    let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
    let outside = Folder::temporary(&temporary)?;
    let landed = copy_file(source, &outside, now, progress, cancel, None).await?;
    let file = ErasedFile { eraser, landed: &landed, stored: outside.file(&landed.path)?, loaded_at: now, cancel };
    let found = file.with_content(|content| eraser.search(content, &mut |_, _| Ok(())))?;
    file.copy_without(&found, folder).await
}
