//! The files under a folder that match a glob.

use async_trait::async_trait;
use elt_compiler::internal::path_glob;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::{Source, SourceFile, version};
use crate::error::{Error, Result};
use crate::store::{File, Folder};

pub(super) struct Files {
    pub(super) folder: Folder,
    /// The glob, split at each `/`.
    pub(super) pattern: Vec<String>,
    /// Wildcards stay out of these, or a stream could land its own raw files again.
    pub(super) zones: Vec<Path>,
}

#[async_trait]
impl Source for Files {
    /// Walks a segment at a time, so that it enters only folders which can hold a match.
    async fn list(&self) -> Result<Vec<SourceFile>> {
        let mut found = Vec::new();
        let mut pending = vec![(self.folder.clone(), self.pattern.as_slice())];
        while let Some((folder, pattern)) = pending.pop() {
            let Some((segment, rest)) = pattern.split_first() else { continue };
            if !segment.contains(['*', '?', '[', '{']) {
                match rest {
                    [] => found.extend(folder.file(segment)?.head().await?.map(|meta| self.entry(meta))),
                    _ => pending.push((folder.folder(segment)?, rest)),
                }
                continue;
            }
            let glob = path_glob(segment).map_err(Error::new)?;
            // As in a shell, a wildcard passes over hidden files, such as an editor's or an upload's.
            let matches = |path: &Path| {
                let name = path.as_ref().rsplit('/').next().unwrap_or_default();
                name == segment || glob.is_match(name) && (segment.starts_with('.') || !name.starts_with('.'))
            };
            let listing = folder.listing().await?;
            if rest.is_empty() {
                found.extend(
                    listing.objects.into_iter().filter(|meta| matches(&meta.location)).map(|meta| self.entry(meta)),
                );
            }
            let may_enter = |path: &Path| matches(path) && !self.zones.contains(path);
            let below = if segment == "**" { pattern } else { rest };
            pending.extend(
                listing
                    .common_prefixes
                    .into_iter()
                    .filter(may_enter)
                    .map(|path| (Folder { path, ..folder.clone() }, below)),
            );
            if segment == "**" {
                pending.push((folder, rest));
            }
        }
        found.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        found.dedup_by(|left, right| left.name == right.name);
        Ok(found)
    }

    fn describe(&self) -> String {
        format!("`{}/{}`", self.folder, self.pattern.join("/"))
    }
}

impl Files {
    fn entry(&self, meta: ObjectMeta) -> SourceFile {
        let name = self.folder.path_to(&meta);
        let (size, version) = (meta.size, version(&meta));
        SourceFile { name, file: File { store: self.folder.store.clone(), path: meta.location }, size, version }
    }
}
