//! Reads a file, with many requests under way, so that a distant server is not slow.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;

use super::error::{Result, SftpError};
use super::listing::describe;
use super::operations::Handle;
use super::packet::{CHUNK_BYTES, Reply, Request};
use super::paths::server_path;
use super::session::Session;

/// Together they fill the 2 MiB that `ssh` lets a server send ahead.
const PARALLEL_READS: usize = 64;

/// The last chunk is an error if the file no longer fits `meta`. So no reader gets a whole range of mixed versions.
pub(super) async fn download(
    session: &Arc<Session>,
    meta: ObjectMeta,
    range: Range<u64>,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let file = Arc::new(Handle::open(session, Request::Open(&server_path(&meta.location))).await?);
    let (checked, end) = (Arc::clone(&file), range.end);
    let chunks = stream::iter(range.step_by(CHUNK_BYTES))
        .map(move |start| read(Arc::clone(&file), start..end.min(start.saturating_add(CHUNK_BYTES as u64))));
    let meta = Arc::new(meta);
    let check_last = move |(reached, bytes): (u64, Bytes)| {
        let (file, meta) = (Arc::clone(&checked), Arc::clone(&meta));
        async move { if reached == end { check_unchanged(&file, &meta).await.map(|()| bytes) } else { Ok(bytes) } }
    };
    Ok(chunks.buffered(PARALLEL_READS).and_then(check_last).boxed())
}

/// Returns the range's end with its bytes. A server may send fewer bytes than it was asked for.
async fn read(file: Arc<Handle>, range: Range<u64>) -> Result<(u64, Bytes)> {
    let mut start = Vec::new();
    loop {
        let offset = range.start + start.len() as u64;
        let length = (range.end - offset) as usize;
        match file.session.send(Request::Read { handle: &file.id, offset, length: length as u32 }).await? {
            Reply::Data(data) if data.len() == length => {
                return Ok((range.end, if start.is_empty() { data } else { [&start[..], &data[..]].concat().into() }));
            }
            Reply::Data(data) if (1..length).contains(&data.len()) => start.extend_from_slice(&data),
            Reply::End => return Err(SftpError::Changed),
            _ => return Err(SftpError::Protocol),
        }
    }
}

async fn check_unchanged(file: &Handle, meta: &ObjectMeta) -> Result<()> {
    let found = match file.session.attributes(Request::StatHandle(&file.id)).await {
        // Not every server describes an open file.
        Err(error) if error.is_refusal() => file.session.stat(&server_path(&meta.location)).await?,
        found => Some(found?),
    };
    let now = describe(meta.location.clone(), found.ok_or(SftpError::Changed)?)?;
    if now.e_tag == meta.e_tag { Ok(()) } else { Err(SftpError::Changed) }
}
