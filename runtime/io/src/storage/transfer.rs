//! Copies files between folders, and removes whole folders.

use std::io;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use tokio::io::AsyncWriteExt;

use super::copied_file::CopiedFile;
use super::disk_copy::{CopiedContent, CopyWatcher, DiskCopy};
use super::file::File;
use super::folder::Folder;
use super::parts::PART_SIZE;
use crate::base::{Context, Error, Result};

/// Whether a copy on the same disk may be a hard link, which takes no time and no space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    /// A link also sets the original's modification time to now.
    Allowed,
    Never,
}

impl File {
    /// The file must never change afterwards. The copy appears whole or not at all, and has the present as its time.
    pub async fn copy_to(&self, target: &File, linking: Linking) -> Result<()> {
        let meta = self.head().await?.ok_or_else(|| self.missing())?;
        let failed = || format!("cannot copy {self} to {target}");
        if self.store.is_remote() && self.store.key == target.store.key {
            return self.store.copy(&self.path, &target.path).await.context(failed());
        }
        if let (Linking::Allowed, Some(from), Some(to)) =
            (linking, self.store.local_path(&self.path), target.store.local_path(&target.path))
        {
            // It fails between two disks.
            match tokio::task::spawn_blocking(move || link(&from, &to)).await? {
                Ok(()) => return Ok(()),
                Err(error) => tracing::debug!(kind = ?error.kind(), "could not link a file, so it is copied"),
            }
        }
        let mut writer = target.writer();
        let copied = async {
            for start in (0..meta.size).step_by(PART_SIZE) {
                let range = start..meta.size.min(start + PART_SIZE as u64);
                writer.put(self.store.get_range(&self.path, range).await.context(failed())?).await.context(failed())?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = copied.await {
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.context(failed())
    }

    /// Copies and hashes a large file within one disk. Once it calls `on_readable`, `Content::stored` can read the
    /// target. This blocks.
    pub(crate) fn copy_within_disk(
        &self,
        target: &File,
        watcher: CopyWatcher,
        on_readable: impl FnOnce(CopiedContent),
    ) -> Result<DiskCopy> {
        let paths = self.store.local_path(&self.path).zip(target.store.local_path(&target.path));
        match (&self.store.copies, &target.store.copies, paths) {
            (Some(_), Some(copies), Some((from, to))) => copies.copy((&from, &to), watcher, on_readable),
            _ => Ok(DiskCopy::NotApplicable),
        }
    }

    /// A faster way to read a file that this command has made with `copy_within_disk`. If the source has gone, this
    /// blocks until the copy is complete.
    pub(crate) fn as_copied(&self) -> Option<CopiedFile> {
        self.store.copies.as_ref()?.open(&self.store.local_path(&self.path)?)
    }
}

fn link(from: &std::path::Path, to: &std::path::Path) -> io::Result<()> {
    let folder = to.parent().ok_or(io::ErrorKind::InvalidInput)?;
    super::disk::create_folder(folder)?;
    // A link keeps its owner, who could then change the file in the other folder too.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&from.metadata()?)
        != std::os::unix::fs::MetadataExt::uid(&folder.metadata()?)
    {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    // `maintain` removes an old file that no commit names, and the commit that names this one is still to come.
    std::fs::OpenOptions::new().write(true).open(from)?.set_modified(SystemTime::now())?;
    std::fs::hard_link(from, to)?;
    super::disk::sync_parent(to)
}

impl Folder {
    /// Removes the folder with all that is in it.
    pub async fn remove_all(&self) -> Result<()> {
        let locations = stream::iter(self.tree(None).await?).map(|(_, file)| Ok(file.location));
        let removed = self.store.delete_stream(locations.boxed()).map(|result| match result {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => result.map(drop),
        });
        removed.try_collect::<()>().await.context(format_args!("cannot remove {self}"))?;
        // A listing of a disk shows neither folders nor half-written files.
        match self.store.local_path(&self.path).map_or(Ok(()), std::fs::remove_dir_all) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.context(format_args!("cannot remove {self}")),
        }
    }

    /// On a disk, removes this folder and up to so many of its `parents`, as far as they are empty.
    pub(crate) fn remove_if_empty(&self, parents: usize) {
        let Some(folder) = self.store.local_path(&self.path) else { return };
        let _ = folder.ancestors().take(parents + 1).try_for_each(std::fs::remove_dir);
    }
}
