//! Folders for temporary files that need a name. Any other temporary file has none, and disappears with its process.
//!
//! A process holds a lock in each of its folders. The system releases that however the process ends, so a folder whose
//! lock is free has been abandoned.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const PREFIX: &str = "elt-temporary-";
const LOCK: &str = "lock";
const FILES: &str = "files";

/// Only this user can open it. It is removed when it is dropped, or else by `remove_abandoned_folders`.
#[derive(Debug)]
pub struct TemporaryFolder {
    files: PathBuf,
    root: TempDir,
    _lock: File,
}

impl TemporaryFolder {
    pub fn new() -> io::Result<TemporaryFolder> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let root = builder.prefix(PREFIX).tempdir()?;
        // The file gets its name only once it is locked. Without locks it gets none, and no other process removes it.
        let unnamed = root.path().join("new");
        let lock = File::create_new(&unnamed)?;
        if lock.try_lock().is_ok() {
            fs::rename(unnamed, root.path().join(LOCK))?;
        }
        let files = root.path().join(FILES);
        fs::create_dir(&files)?;
        Ok(TemporaryFolder { files, root, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.files
    }

    /// What another program must delete to remove the folder.
    #[cfg_attr(not(unix), allow(dead_code))]
    pub(super) fn root(&self) -> &Path {
        self.root.path()
    }
}

impl Drop for TemporaryFolder {
    /// The lock goes last, so that the rest is still found if the process is killed meanwhile.
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.files);
    }
}

/// Removes the folders that this user's killed processes have left. One that cannot be removed stays for the next try.
pub fn remove_abandoned_folders() {
    for entry in fs::read_dir(tempfile::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && is_own(&found))
            && let Ok(lock) = File::options().write(true).open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path().join(FILES));
            let is_removed = fs::remove_dir_all(entry.path()).is_ok();
            tracing::debug!(is_removed, "found a temporary folder of a process that was killed");
        }
    }
}

/// A new file shows who this user is.
#[cfg(unix)]
fn is_own(folder: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    tempfile::tempfile().and_then(|file| file.metadata()).is_ok_and(|own| own.uid() == folder.uid())
}

/// Each user has a temporary folder of their own.
#[cfg(not(unix))]
fn is_own(_: &fs::Metadata) -> bool {
    true
}
