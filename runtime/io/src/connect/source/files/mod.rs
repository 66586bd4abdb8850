//! A source of files: those under a folder that match a glob.

mod links;
mod source_file;

use std::time::Instant;

use elt_plan::{Text, path_segments};
use links::{links_to_ancestor, real_path, real_zones, without_aliases};
use object_store::ObjectMeta;
use object_store::path::Path;
pub use source_file::{ListedFile, version};

use crate::base::{Cause, Result, elapsed_ms};
use crate::connect::wildcards::NamePattern;
use crate::lake::catalog::Catalog;
use crate::storage::{File, Folder};

#[derive(Debug, thiserror::Error)]
enum ListingError {
    #[error("no file matches {pattern}; put it there, or fix `path` or `location`")]
    NoMatch { pattern: String },
    #[error("{cause}")]
    InvalidGlob { cause: String },
}

impl Cause for ListingError {}

pub struct FileSource {
    folder: Folder,
    /// The glob, split at each `/`.
    pattern: Vec<String>,
    /// The zones in the same store. Wildcards do not enter them, or a stream could land its own raw files again.
    zones: Vec<Path>,
}

impl FileSource {
    pub(super) fn new(catalog: &Catalog, folder: Folder, path: &Text) -> Result<FileSource> {
        let segments = |path: &str| path_segments(path).map(|parts| parts.into_iter().map(str::to_owned).collect());
        // A zone that cannot be opened is skipped here. The nodes that use it report the error.
        let zones = catalog.pipeline.zones.keys().filter_map(|zone| catalog.zone(zone).ok());
        let zones = zones.chain(catalog.all_branch_roots().into_iter().flatten());
        let zones = zones.filter(|zone| zone.store.root == folder.store.root).map(|zone| zone.path).collect();
        let pattern: Vec<String> = catalog.settings.parse("`path`", path, segments)?;
        // The names of the matched files repeat the folders before the first wildcard.
        if let Text::Secret { .. } = path {
            let literal = pattern.iter().take_while(|segment| !segment.contains(['*', '?', '[', '{'])).count();
            catalog.settings.keep_secret(&pattern[..literal].join("/"));
        }
        Ok(FileSource { folder, zones, pattern })
    }

    /// As `list`, but finding no file is an error.
    pub async fn list_at_least_one(&self) -> Result<Vec<ListedFile>> {
        let files = self.list().await?;
        if files.is_empty() { Err(ListingError::NoMatch { pattern: self.describe() }.into()) } else { Ok(files) }
    }

    /// Returns the matching files in path order. It matches one segment of the glob at a time, so it enters only the
    /// folders that can hold a match.
    pub async fn list(&self) -> Result<Vec<ListedFile>> {
        tracing::debug!("listing the source");
        let (mut found, start) = (Vec::new(), Instant::now());
        let mut pending = vec![(self.folder.clone(), self.pattern.as_slice())];
        let real_zones = real_zones(&self.folder, &self.zones);
        while let Some((folder, pattern)) = pending.pop() {
            let Some((segment, rest)) = pattern.split_first() else { continue };
            if !segment.contains(['*', '?', '[', '{']) {
                match rest {
                    [] => found.extend(folder.file(segment)?.head().await?.map(|meta| self.source_file(meta))),
                    _ => pending.push((folder.folder(segment)?, rest)),
                }
                continue;
            }
            let names =
                NamePattern::new(segment).map_err(|cause| ListingError::InvalidGlob { cause: cause.to_string() })?;
            let listing = folder.listing().await?;
            if rest.is_empty() {
                let files = listing
                    .objects
                    .into_iter()
                    .filter(|meta| names.matches_file(meta.location.filename().unwrap_or_default()));
                found.extend(files.map(|meta| self.source_file(meta)));
            }
            let is_excluded = |path: &Path| {
                real_path(&self.folder, path).is_some_and(|real| {
                    // A link to a folder further up would make `**` endless.
                    real_zones.iter().any(|zone| real.starts_with(zone))
                        || segment == "**" && links_to_ancestor(&self.folder, path, &real)
                })
            };
            let may_enter = |path: &Path| {
                names.matches_folder(path.filename().unwrap_or_default())
                    && !self.zones.contains(path)
                    && !is_excluded(path)
            };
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
        let found = without_aliases(&self.folder, found).await?;
        tracing::debug!(files = found.len(), elapsed_ms = elapsed_ms(start), "source listed");
        Ok(found)
    }

    /// The folder and the glob, for messages.
    pub fn describe(&self) -> String {
        format!("`{}/{}`", self.folder, self.pattern.join("/"))
    }

    fn source_file(&self, meta: ObjectMeta) -> ListedFile {
        let name = self.folder.path_to(&meta);
        let (size, version) = (meta.size, self.folder.store.version_of(&meta));
        ListedFile {
            name,
            file: File { store: self.folder.store.clone(), path: meta.location },
            size,
            version,
            aliases: Vec::new(),
        }
    }
}
