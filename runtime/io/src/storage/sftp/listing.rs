//! Lists a folder on the server, and describes its files.

use std::sync::Arc;

use chrono::DateTime;
use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::error::{Result, SftpError};
use super::operations::Handle;
use super::packet::{Attributes, FileKind, Reply, Request};
use super::paths::{ancestors, child, server_path};
use super::session::Session;

/// The ETag is the time and the size, since SFTP tells nothing else about a file's content.
pub(super) fn describe(location: Path, found: Attributes) -> Result<ObjectMeta> {
    let (size, modified) = found.size.zip(found.modified).ok_or(SftpError::NoAttributes)?;
    let last_modified = DateTime::from_timestamp(modified.into(), 0).unwrap_or_default();
    Ok(ObjectMeta { location, last_modified, size, e_tag: Some(format!("{modified:x}-{size:x}")), version: None })
}

/// Follows links, and skips pipes, sockets and devices. A folder that does not exist is empty.
pub(super) async fn list(session: &Arc<Session>, folder: &Path) -> Result<ListResult> {
    let entries = entries(session, folder).await?.into_iter();
    let followed: Vec<_> = entries.map(|(path, own)| follow(session, path, own)).collect();
    let mut listing = ListResult { common_prefixes: Vec::new(), objects: Vec::new() };
    for (path, found) in try_join_all(followed).await?.into_iter().flatten() {
        if found.kind == Some(FileKind::Folder) {
            listing.common_prefixes.push(path);
        } else if found.is_file() {
            listing.objects.push(describe(path, found)?);
        }
    }
    Ok(listing)
}

async fn entries(session: &Arc<Session>, folder: &Path) -> Result<Vec<(Path, Attributes)>> {
    let handle = match Handle::open(session, Request::OpenFolder(&server_path(folder))).await {
        Err(SftpError::NotFound) => return Ok(Vec::new()),
        opened => opened?,
    };
    let mut entries = Vec::new();
    loop {
        let names = match session.send(Request::ReadFolder(&handle.id)).await? {
            Reply::Names(names) if !names.is_empty() => names,
            Reply::Names(_) | Reply::End => return Ok(entries),
            _ => return Err(SftpError::Protocol),
        };
        for (name, found) in names {
            if !matches!(&name[..], b"" | b"." | b"..") {
                entries.push((child(folder, &name)?, found));
            }
        }
    }
}

/// What an entry leads to. `None` for a broken link, and for one that would make a walk of the folders endless.
async fn follow(session: &Session, path: Path, own: Attributes) -> Result<Option<(Path, Attributes)>> {
    let is_known = match own.kind {
        Some(FileKind::File) => own.size.is_some() && own.modified.is_some(),
        Some(FileKind::Folder | FileKind::Other) => true,
        Some(FileKind::Link) | None => false,
    };
    if is_known {
        return Ok(Some((path, own)));
    }
    let Some(found) = session.stat(&server_path(&path)).await? else { return Ok(None) };
    let is_loop = found.kind == Some(FileKind::Folder) && links_to_ancestor(session, &path).await?;
    Ok((!is_loop).then_some((path, found)))
}

async fn links_to_ancestor(session: &Session, link: &Path) -> Result<bool> {
    let paths: Vec<Vec<u8>> = ancestors(link).iter().map(server_path).collect();
    let requests: Vec<_> = paths.iter().map(|path| session.real_path(path)).collect();
    let real = try_join_all(requests).await?;
    Ok(real.split_first().is_some_and(|(target, above)| target.is_some() && above.contains(target)))
}

/// When the newest link among the last `depth` parts of a path was created, in seconds since 1970.
pub(super) async fn linked_at(session: &Session, path: &Path, depth: usize) -> Result<Option<u32>> {
    let mut newest = None;
    for part in ancestors(path).into_iter().take(depth) {
        let own = session.attributes(Request::StatLink(&server_path(&part))).await?;
        if own.kind == Some(FileKind::Link) {
            newest = newest.max(Some(own.modified.unwrap_or(0)));
        }
    }
    Ok(newest)
}
