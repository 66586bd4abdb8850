//! A folder in a store.

use std::fmt;
use std::path::{Component, PathBuf};

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::disk;
use super::file::File;
use super::store::Store;
use crate::base::{Context, Result, TemporaryFolder};

#[derive(Clone, Debug)]
pub struct Folder {
    pub store: Store,
    pub path: Path,
}

impl Folder {
    pub fn new(store: Store, absolute: &std::path::Path) -> Result<Folder> {
        let mut normalised = PathBuf::new();
        for component in absolute.components() {
            match component {
                Component::ParentDir => drop(normalised.pop()),
                other => normalised.push(other),
            }
        }
        Ok(Folder {
            store,
            path: Path::from_absolute_path(&normalised).context(format_args!("cannot use {}", normalised.display()))?,
        })
    }

    pub fn temporary(folder: &TemporaryFolder) -> Result<Folder> {
        Folder::new(Store::disk(), &std::path::absolute(folder.path()).context("cannot find the temporary folder")?)
    }

    pub fn folder(&self, relative: &str) -> Result<Folder> {
        // `Path::join` would percent-encode the name on disk.
        let path =
            Path::parse(format!("{}/{relative}", self.path)).context(format_args!("cannot use {self}/{relative}"))?;
        Ok(Folder { store: self.store.clone(), path })
    }

    pub fn file(&self, relative: &str) -> Result<File> {
        self.folder(relative).map(|Folder { store, path }| File { store, path })
    }

    /// The files and folders directly in this folder.
    pub async fn listing(&self) -> Result<ListResult> {
        let listed = self.store.list_with_delimiter(Some(&self.path)).await;
        let ListResult { mut objects, common_prefixes } = listed.context(format_args!("cannot list {self}"))?;
        // Cloud consoles and Hadoop's connectors mark a folder with an empty object of the same name.
        let is_marker = |meta: &ObjectMeta| {
            meta.location == self.path || meta.size == 0 && common_prefixes.contains(&meta.location)
        };
        objects.retain(|meta| !is_marker(meta));
        Ok(ListResult { objects, common_prefixes })
    }

    pub async fn files(&self) -> Result<Vec<ObjectMeta>> {
        Ok(self.listing().await?.objects)
    }

    pub(crate) async fn folders(&self) -> Result<Vec<Folder>> {
        Ok(self.listing().await?.common_prefixes.into_iter().map(|path| Folder { path, ..self.clone() }).collect())
    }

    /// The path of a file under this folder, relative to this folder.
    pub fn path_to(&self, file: &ObjectMeta) -> String {
        file.location.as_ref()[self.path.as_ref().len()..].trim_start_matches('/').to_owned()
    }

    /// Lists the files at any depth, with their relative paths. With `after`, it lists only the paths that sort after
    /// that one.
    pub async fn tree(&self, after: Option<&str>) -> Result<Vec<(String, ObjectMeta)>> {
        let listing = match after {
            Some(name) => self.store.list_with_offset(Some(&self.path), &self.file(name)?.path),
            None => self.store.list(Some(&self.path)),
        };
        let named = |meta| (self.path_to(&meta), meta);
        let files = listing.try_filter(|meta| std::future::ready(meta.location != self.path));
        files.map_ok(named).try_collect().await.context(format_args!("cannot list {self}"))
    }

    /// Removes the half-written files that killed runs have left, which no listing shows. Returns the size of each.
    pub fn remove_drafts(&self, older_than: std::time::SystemTime) -> Vec<u64> {
        if self.store.is_remote() { Vec::new() } else { disk::remove_drafts(&self.path, older_than) }
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.store.root, self.path)
    }
}
