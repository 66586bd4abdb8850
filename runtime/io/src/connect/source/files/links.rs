//! Deals with symbolic links on a local disk or an SFTP server. In each function, `root` is the source's folder.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use object_store::path::Path;

use super::source_file::ListedFile;
use crate::base::{Context, Result};
use crate::storage::Folder;

/// The path on disk with every link resolved. `None` if the store is remote, or the path does not exist.
pub(super) fn real_path(root: &Folder, path: &Path) -> Option<PathBuf> {
    root.store.local_path(path)?.canonicalize().ok()
}

/// The real paths of the zones that wildcards must not enter, even through a link. A zone that contains the source
/// itself is left out.
pub(super) fn real_zones(root: &Folder, zones: &[Path]) -> Vec<PathBuf> {
    let source = real_path(root, &root.path).unwrap_or_default();
    zones.iter().filter_map(|zone| real_path(root, zone)).filter(|zone| !source.starts_with(zone)).collect()
}

/// Whether `folder` is a link, and its target `real` is one of the folders through which the listing has reached it.
pub(super) fn links_to_ancestor(root: &Folder, folder: &Path, real: &std::path::Path) -> bool {
    if !root.store.local_path(folder).is_some_and(|local| local.is_symlink()) {
        return false;
    }
    let ancestors = std::iter::successors(folder.parent(), Path::parent);
    let mut walked = ancestors.take_while(|ancestor| ancestor.prefix_matches(&root.path));
    walked.any(|ancestor| real_path(root, &ancestor).is_some_and(|resolved| resolved == real))
}

/// Where links give one file several names, keeps only one: the file's own name, or else that of the oldest link. So a
/// new link changes nothing.
pub(super) async fn without_aliases(root: &Folder, mut files: Vec<ListedFile>) -> Result<Vec<ListedFile>> {
    // Only files with equal versions can be the same file.
    let mut by_version = HashMap::<&str, usize>::new();
    files.iter().for_each(|file| *by_version.entry(&file.version).or_default() += 1);
    let candidates: Vec<&ListedFile> = files.iter().filter(|file| by_version[&*file.version] > 1).collect();
    let targets: Vec<_> = candidates.iter().map(|file| target_of(root, file)).collect();
    let mut by_target = HashMap::<Vec<u8>, Vec<&ListedFile>>::new();
    for (target, file) in try_join_all(targets).await?.into_iter().zip(candidates) {
        if let Some(target) = target {
            by_target.entry(target).or_default().push(file);
        }
    }
    let mut aliases = HashMap::<String, Vec<String>>::new();
    for same in by_target.into_values().filter(|same| same.len() > 1) {
        let mut names = Vec::new();
        for file in same {
            names.push((linked_at(root, file).await?, file.name.clone()));
        }
        names.sort();
        aliases.insert(names.remove(0).1, names.into_iter().map(|(_, name)| name).collect());
    }
    let dropped: HashSet<String> = aliases.values().flatten().cloned().collect();
    files.retain(|file| !dropped.contains(&file.name));
    files.iter_mut().for_each(|file| file.aliases = aliases.remove(&file.name).unwrap_or_default());
    Ok(files)
}

/// A file's path with every link resolved.
async fn target_of(root: &Folder, file: &ListedFile) -> Result<Option<Vec<u8>>> {
    let Some(server) = &root.store.sftp else {
        return Ok(real_path(root, &file.file.path).map(|path| path.into_os_string().into_encoded_bytes()));
    };
    Ok(server.real_path(&file.file.path).await.context(format_args!("cannot list {root}"))?.map(Vec::from))
}

/// When the newest link in a file's path was created. `None` if the path has no link.
async fn linked_at(root: &Folder, file: &ListedFile) -> Result<Option<SystemTime>> {
    let (path, depth) = (&file.file.path, file.name.split('/').count());
    if let Some(server) = &root.store.sftp {
        let seconds = server.linked_at(path, depth).await.context(format_args!("cannot list {root}"))?;
        return Ok(seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into())));
    }
    let local = root.store.local_path(path).unwrap_or_default();
    let links = local.ancestors().take(depth).filter_map(|part| part.symlink_metadata().ok());
    Ok(links.filter(|found| found.is_symlink()).filter_map(|link| link.modified().ok()).max())
}
